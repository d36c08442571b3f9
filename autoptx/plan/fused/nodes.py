"""The nodes that take the place of a function's products and results in a fused kernel.

| kind | value | It is |
|---|---|---|
| sweep | a `Sweep` | a sum of sparse matrices times its operands |
| take | `Numbers` | those rows of its operand, read from memory |
| table | `Numbers` | a constant for each row |
| spread | | its operand of one row, in every row |
| store | the number of a result, and a component | its operand, written there |

A store with a second operand adds the first to a flat result, at those indices.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.matrix.constant import Indices
from autoptx.problem.graph import Node, as_node

# What a thread reads from memory or from the code, and does not compute.
LEAVES = frozenset({"argument", "take", "table", "constant", "input"})


def _digest(*arrays: NDArray[Any]) -> str:
    return hashlib.sha256(b"|".join(array.tobytes() for array in arrays)).hexdigest()


@dataclass(frozen=True, eq=False, repr=False)
class Numbers:
    """A number for each row. A node's digest is made from the `repr` of its value."""

    array: NDArray[Any]

    def __repr__(self) -> str:
        return _digest(self.array)


@dataclass(frozen=True, eq=False, repr=False)
class Entries:
    """The nonzeros of a matrix, row by row."""

    rows: Indices
    columns: Indices
    values: Matrix

    @staticmethod
    def along(factor: Matrix, outer: int, inner: int) -> "Entries":
        """Of the Kronecker product of an identity of side `outer`, the factor, and another."""
        (height, width), (i, j) = factor.shape, np.nonzero(factor)
        before, entry, after = np.indices((outer, len(i), inner)).reshape(3, -1)
        rows = (before * height + i[entry]) * inner + after
        columns = (before * width + j[entry]) * inner + after
        order = np.argsort(rows, kind="stable")
        return Entries(rows[order], columns[order], factor[i, j][entry][order])

    @staticmethod
    def moving(count: int, source: int = 0, destination: int = 0) -> "Entries":
        """Those that copy a run of rows."""
        rows = np.arange(count)
        return Entries(rows + destination, rows + source, np.ones(count))

    @cached_property
    def places(self) -> Indices:
        """How many entries come before each in its row."""
        return np.arange(len(self.rows)) - np.searchsorted(self.rows, self.rows)

    @cached_property
    def longest_row(self) -> int:
        return int(self.places.max()) + 1

    @cached_property
    def digest(self) -> str:
        return _digest(self.rows, self.columns, self.values)

    def __repr__(self) -> str:
        return self.digest


class Position(NamedTuple):
    """When a sweep runs: by how many products lead up to it, and then within its product."""

    level: int
    turn: int


class Sweep(NamedTuple):
    """`shape` is that of the box of points which its rows are, as far as that is known."""

    terms: tuple[Entries, ...]
    position: Position
    shape: tuple[int, ...]


def table(values: Matrix) -> Node:
    if (values == values[0]).all():
        return as_node(values[0])
    return Node("table", value=Numbers(values), rows=len(values))


def source_of(node: Node) -> Node:
    """The node whose memory a leaf reads."""
    return node.operands[0] if node.kind == "take" else node


def is_scatter(node: Node) -> bool:
    return node.kind == "store" and len(node.operands) > 1


def with_operands(node: Node, operands: Sequence[Node]) -> Node:
    """The same pointwise work, or gather, on other operands."""
    return Node(node.kind, tuple(operands), node.value, max(each.rows for each in operands))
