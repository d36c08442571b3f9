"""The nodes of a trace, and the entries by which its arrays refer to them.

An *entry* is an integer that names one row of one node. A traced array is a NumPy array of entries,
so NumPy itself does all indexing, reshaping and stacking, and none of that makes a node.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import DType, Matrix
from autoptx.matrix.checks import Sparse, check_shape
from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem import graph
from autoptx.problem.graph import Node
from autoptx.tracing.algebra import ZERO, is_constant, operate
from autoptx.tracing.errors import TraceError
from autoptx.tracing.usage import Usage

Entries = NDArray[np.int64]

MAX_NODES = 5000
MAX_MATRIX_BYTES = 2 << 30
_ROW_BITS = 32


def node_numbers(entries: Entries) -> Entries:
    return entries >> _ROW_BITS


def row_numbers(entries: Entries) -> Entries:
    return entries & ((1 << _ROW_BITS) - 1)


def check_size(nodes: int, matrix_bytes: int = 0) -> None:
    if nodes > MAX_NODES or matrix_bytes > MAX_MATRIX_BYTES:
        limit = f"{MAX_NODES:,} operations"
        if nodes <= MAX_NODES:
            limit = f"{MAX_MATRIX_BYTES >> 30} GiB of matrices"
        raise TraceError(
            f"the function is too large: the limit is {limit}, counting each component and each "
            "trip of a loop. Fuse a part of it, such as one step, and call that in a loop"
        )


def selection(rows: NDArray[Any], sources: NDArray[Any], shape: tuple[int, int]) -> Sparse:
    """The matrix that puts each of the `sources` in one of the `rows`."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows)), (rows, sources)), shape)


class Builder:
    def __init__(self, dtype: DType, usage: Usage) -> None:
        self.dtype, self.usage = dtype, usage
        self._nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}
        self._gathered: dict[bytes, Node] = {}
        self._matrices: dict[str, ConstantMatrix] = {}
        self._matrix_bytes = 0

    def number(self, node: Node) -> int:
        if node not in self._numbers:
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
            check_size(len(self._nodes))
        return self._numbers[node]

    def entries(self, nodes: Sequence[Node], rows: int) -> Entries:
        """A line of `rows` entries for each node."""
        numbers = np.array([self.number(node) for node in nodes], np.int64)
        steps = np.array([node.rows > 1 for node in nodes], np.int64)
        return (numbers[:, None] << _ROW_BITS) + steps[:, None] * np.arange(rows)

    def node(self, line: Entries) -> Node:
        """The node whose rows are these entries. It has one row if they are all the same."""
        if (line == line[0]).all():
            line = line[:1]
        if self._is_whole(line):
            return self._as_value(line[0])
        if (key := line.tobytes()) not in self._gathered:
            rows = np.arange(len(line))
            self._gathered[key] = self.product(selection(rows, rows, (len(line),) * 2), line)
        return self._gathered[key]

    def constant(self, values: Matrix) -> Node:
        """The node that has these values in its rows."""
        if (values == values[0]).all() or np.isnan(values).all():
            return graph.as_node(values[0])
        return graph.row_values(self._kept(ConstantMatrix(np.array(values[:, None]))))

    def product(self, a: ConstantMatrix | Sparse, line: Entries) -> Node:
        """`a` times these entries. Whatever has moved their rows is folded into the matrix."""
        from scipy.sparse import csr_array

        numbers, terms, offset = node_numbers(line), [], np.zeros(a.shape[0])
        given = a.entries if isinstance(a, ConstantMatrix) else a
        for first in np.sort(np.unique(numbers, return_index=True)[1]):
            node, places = self._as_value(line[first]), np.flatnonzero(numbers == numbers[first])
            if isinstance(a, ConstantMatrix) and self._is_whole(line):
                part = a
            else:
                moves = selection(places, row_numbers(line[places]), (len(line), node.rows))
                part = ConstantMatrix(csr_array(given) @ moves)
            if is_constant(node) and np.isfinite(node.value):
                offset += part @ np.array([node.value])
            elif node.kind == "row_values":
                offset += part @ node.value.tile(range(node.rows), [0])[:, 0]
            elif part.nnz:
                terms.append((self._kept(part), node))
        total = graph.product(terms) if terms else ZERO
        return operate("add", total, self.constant(offset))

    def node_of(self, entry: np.int64) -> Node:
        return self._nodes[entry >> _ROW_BITS]

    def are_indices(self, entries: Entries) -> bool:
        nodes = (self._nodes[number] for number in np.unique(node_numbers(entries)))
        return bool(entries.size) and all(
            node.kind == "argument" and node.value[0] in self.usage.indices for node in nodes
        )

    def _as_value(self, entry: np.int64) -> Node:
        node = self.node_of(entry)
        if node.kind == "argument":
            if node.value[0] in self.usage.indices:
                raise TraceError(
                    "an argument of integers serves only as indices, in u[index] or scatter_add: "
                    "do arithmetic on it, or convert it, outside the function"
                )
            self.usage.with_columns.add(node.value[0])
        return node

    def _is_whole(self, line: Entries) -> bool:
        """Whether the entries are all the rows of one node, in order."""
        return (
            len(line) == self.node_of(line[0]).rows
            and row_numbers(line[:1])[0] == 0
            and bool((np.diff(line) == 1).all())
        )

    def _kept(self, matrix: ConstantMatrix) -> ConstantMatrix:
        """One checked copy of each matrix."""
        if matrix.hash not in self._matrices:
            check_shape(matrix.shape)
            if not np.isfinite(self.dtype.b.round(np.array(matrix.extremes))).all():
                raise TraceError(
                    f"a constant array has an entry that is not finite in {self.dtype.name}: "
                    "scale it, or write an infinity as a single number in np.where"
                )
            self._matrices[matrix.hash] = matrix
            self._matrix_bytes += matrix.nbytes
            check_size(0, self._matrix_bytes)
        return self._matrices[matrix.hash]
