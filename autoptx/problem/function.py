"""A fused function: products and pointwise work on arrays whose columns are independent."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from autoptx.dtypes import ELEMENTS, DType, Element
from autoptx.integers import ceil_div
from autoptx.lookup.key import options_key
from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem.graph import Node, in_order
from autoptx.problem.operands import Operand, Side, Signature

Kind = Literal["real", "s32", "s64", "flat"]


class Step(NamedTuple):
    """A distance in memory: so many leading dimensions, and so many elements."""

    lds: int = 0
    elements: int = 0

    def at(self, ld: int) -> int:
        return self.lds * ld + self.elements


@dataclass(frozen=True)
class Array:
    """An argument or a result. Its axes are those of `shape`, which ends in the rows, and then the
    columns. `order` lists the axes as they lie in memory, the slowest first.

    A launch gives one leading dimension for each array. It is the step of the columns if they are
    the slowest axis, and otherwise of the axis just outside them. All else is packed.

    With a `run`, which is a power of two, so many columns are neighbours in memory. The columns'
    axis then counts runs, as in PyFR, where a row holds 32 elements of each variable in turn.

    The kinds s32 and s64 are indices. A flat array, which is `FLAT`, has no columns: it is reached
    by indices, and a launch gives its length in place of a leading dimension.
    """

    shape: tuple[int, ...]
    order: tuple[int, ...]
    kind: Kind = "real"
    run: int = 1

    @staticmethod
    def of(shape: Sequence[int], layout: str, kind: Kind = "real") -> "Array":
        """With the columns as the fastest axis for the layout row, and the slowest for col."""
        axes, columns = range(len(shape)), len(shape)
        return Array(tuple(shape), (*axes, columns) if layout == "row" else (columns, *axes), kind)

    @property
    def is_flat(self) -> bool:
        return self.kind == "flat"

    @property
    def is_index(self) -> bool:
        return self.kind in ELEMENTS

    def element(self, dtype: DType) -> Element:
        return ELEMENTS.get(self.kind, dtype.b)

    @property
    def rows(self) -> int:
        return self.shape[-1]

    @property
    def components(self) -> int:
        """They are numbered in the order of their indices, however they lie."""
        return math.prod(self.shape[:-1])

    @property
    def size(self) -> int:
        """The elements in one column."""
        return math.prod(self.shape)

    @property
    def layout(self) -> str:
        return "row" if self.order[-1] == len(self.shape) or self.run > 1 else "col"

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The step of each axis, that of the columns, or of their runs, last."""
        columns, steps, step = len(self.shape), {}, Step(0, self.run)
        for axis in reversed(self.order):
            if axis == columns:
                steps[axis], step = Step(1, 0) if axis == self.order[0] else step, Step(1, 0)
            else:
                steps[axis], extent = step, self.shape[axis]
                step = Step(step.lds * extent, step.elements * extent)
        return tuple(steps[axis] for axis in range(columns + 1))

    def place(self, component: int, row: int = 0) -> Step:
        """Where an entry of column 0 lies."""
        indices = (*map(int, np.unravel_index(component, self.shape[:-1] or 1)),)
        pairs = [*zip(indices, self.steps[:-2], strict=False), (row, self.steps[-2])]
        return Step(*(sum(index * step[part] for index, step in pairs) for part in (0, 1)))

    def describe(self) -> str:
        """Its shape in the order of memory, such as `(6, 27, n)`, and its axes if they differ."""
        if self.is_flat:
            return "one run, whose length is its ld"
        sides = ", ".join(map(str, ((*self.shape, "n")[axis] for axis in self.order)))
        text = f"({sides})" + f" {self.kind} indices" * self.is_index
        text += f" in runs of {self.run} columns" * (self.run > 1)
        if sorted(self.order) == list(self.order):
            return text
        return f"{text}, the axes {', '.join(map(str, self.order))}"

    def least_ld(self, n: int) -> int:
        """The leading dimension of a packed array."""
        runs = ceil_div(n, self.run)
        return self.size * self.run if self.steps[-1].lds else runs * self.steps[-1].elements


FLAT = Array((0,), (0, 1), "flat")


@dataclass(frozen=True, eq=False)
class Function:
    """`outputs` has a node for each component of each of the `results`.

    For a flat result it has one or more scatters. Their sum is the result, and a kernel adds it to
    memory that the caller has zeroed. An index out of range gathers 0, and scatters nothing.

    Its nodes read `arguments`, and `numbers` run-time numbers, which `number_name` names.
    Each pair in `overwrites` is a result and an argument, of equal `Array`s, that may be the same
    memory. No other result overlaps anything.
    """

    dtype: DType
    arguments: tuple[Array, ...]
    results: tuple[Array, ...]
    outputs: tuple[tuple[Node, ...], ...]
    numbers: int = 0
    overwrites: tuple[tuple[int, int], ...] = ()

    single_kernel = False  # each range of n may have its own

    def __reduce__(self) -> tuple[Any, ...]:
        # Operands come first, or pickle would recurse as deep as the graph goes.
        fields = self.dtype, self.arguments, self.results, self.outputs, self.numbers
        return _unpickle, (self.nodes, *fields, self.overwrites)

    @cached_property
    def nodes(self) -> list[Node]:
        """All of them, each after its operands."""
        return list(in_order(node for result in self.outputs for node in result))

    @property
    def products(self) -> list[Node]:
        return [node for node in self.nodes if node.kind == "product"]

    @cached_property
    def hash(self) -> str:
        """What the cache knows it by. It covers everything, the type and the layouts too."""
        arrays = [[astuple(x) for x in side] for side in (self.arguments, self.results)]
        digests = [[node.digest for node in result] for result in self.outputs]
        parts = "function 1", self.dtype.name, arrays, digests, self.numbers, self.overwrites
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def options(self) -> dict[str, Any]:
        """The fields of the cache key. The hash covers all the rest."""
        return {"dtype": self.dtype.name}

    @property
    def key(self) -> str:
        return options_key(**self.options)

    @cached_property
    def matrices(self) -> list[ConstantMatrix]:
        """The distinct constants of its products and of its values for each row."""
        return list({a.hash: a for node in self.nodes for a in node.matrices}.values())

    def saved_bytes(self) -> bytes:
        """The content of its file. A lookup, which can import nothing, records a miss with it."""
        from autoptx.problem.function_file import function_bytes

        return function_bytes(self)

    @cached_property
    def signature(self) -> Signature:
        """The arguments are b, b2... and the results c, c2..., as for a product of several."""
        numbers = tuple(map(number_name, range(self.numbers)))
        b, c = self._operands("b", self.arguments), self._operands("c", self.results)
        return Signature(b, c, False, numbers)

    def _operands(self, side: Side, arrays: Sequence[Array]) -> tuple[Operand, ...]:
        return tuple(
            Operand(
                f"{side}{index + 1}" if index else side,
                side,
                array.element(self.dtype),
                0,
                array.size,
            )
            for index, array in enumerate(arrays)
        )

    @property
    def args(self) -> tuple[str, ...]:
        return self.signature.args

    @cached_property
    def bytes_per_column(self) -> int:
        """The least traffic to memory: each result, and each component that is read, once.

        How often indices repeat is not known here, so each counts for half an entry.
        """
        elements = [array.element(self.dtype) for array in self.arguments]
        read = sum(x.rows * elements[x.value[0]].size for x in self.nodes if x.kind == "argument")
        indexed = sum(x.rows for x in self.nodes if x.kind in ("gather", "scatter")) // 2
        return read + (indexed + sum(result.size for result in self.results)) * self.dtype.b.size

    @property
    def has_indices(self) -> bool:
        return any(array.is_index for array in self.arguments)

    def with_layout(self, layout: str) -> "Function":
        def lay_out(arrays: Sequence[Array]) -> tuple[Array, ...]:
            return tuple(x if x.is_flat else Array.of(x.shape, layout, x.kind) for x in arrays)

        return replace(self, arguments=lay_out(self.arguments), results=lay_out(self.results))


def number_name(index: int) -> str:
    return f"x{index}"


def _unpickle(_: list[Node], *fields: Any) -> Function:
    return Function(*fields)
