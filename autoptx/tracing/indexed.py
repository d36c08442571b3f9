"""Gathers and scatters, whose indices are an argument.

An argument that is gathered from is traced as any other is. It is only its use that shows its last
axis to be a length of its own, and each of its lines along that axis to be a flat array.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from autoptx.problem import graph
from autoptx.problem.graph import Node
from autoptx.tracing.builder import Entries, node_numbers, row_numbers, selection
from autoptx.tracing.errors import TraceError
from autoptx.tracing.pointwise import as_operand, builder_of, spread
from autoptx.tracing.usage import Size
from autoptx.tracing.values import ColumnCount, Traced, Uniform


def is_index(value: Any) -> bool:
    return isinstance(value, Traced) and value.builder.are_indices(value.entries)


def gather(x: Traced, index: Traced, before: int) -> Traced:
    """x, with the axes of `index` in place of its columns, which are after `before` other axes."""
    builder, lines = builder_of([x, index]), x.entries.reshape(-1, 1)
    entries = np.empty((len(lines), *index.entries.shape), np.int64)
    for line, gathered in zip(lines, entries, strict=True):
        source = builder.node_of(line[0])
        if source.kind != "argument" or builder.are_indices(line):
            raise TraceError(
                "only a floating-point argument can be gathered from: gather first and then "
                "compute, as in a[index] * b[index]"
            )
        array, component = source.value
        flat = array, component * source.rows + int(row_numbers(line)[0])
        builder.usage.gathered.add(array)
        for node, places, rows in _parts(index, Size("length", array)):
            number = builder.entries([Node("gather", (node,), flat, node.rows)], node.rows)
            gathered.reshape(-1)[places] = number[0, rows]
    others = x.entries.shape[:before], x.entries.shape[before + 1 :]
    entries = entries.reshape(*others[0], *others[1], *index.entries.shape)
    moved = range(-index.ndim, 0), range(before, before + index.ndim)
    return Traced(builder, np.moveaxis(entries, *map(tuple, moved)), before + index.axis)


def _parts(index: Traced, size: Size) -> list[tuple[Node, Entries, Entries]]:
    """Each component of an argument that is in `index`, where it is, and its rows there."""
    builder, entries, parts = index.builder, index.entries.ravel(), []
    numbers = node_numbers(entries)
    for first in np.unique(numbers, return_index=True)[1]:
        node, places = builder.node_of(entries[first]), np.flatnonzero(numbers == numbers[first])
        rows = row_numbers(entries[places])
        array, component = node.value
        builder.usage.note_indices(array, component, rows.tolist(), size)
        parts.append((node, places, rows))
    return parts


class Scatter:
    """A sum of scatters to one flat result. `terms` are pairs of values and their indices."""

    __array_ufunc__ = None  # so that arrays leave their operators to this

    def __init__(self, terms: list[tuple[Traced, Traced]], sizes: list[Size]) -> None:
        self.terms, self.sizes = terms, list(dict.fromkeys(sizes))

    @staticmethod
    def of(values: Any, index: Any, size: Any) -> "Scatter":
        if not is_index(index):
            raise TraceError(
                "the index of scatter_add must be an integer array among the arguments"
            )
        if index.builder.dtype.b.size < 4:
            raise TraceError("a scatter needs float32 or float64, as 16-bit sums would lose terms")
        values = as_operand(values)
        try:
            entries = spread(values, index)
        except ValueError:
            raise TraceError(
                f"the values have shape {values.shape}, which does not broadcast to that of the "
                f"indices, {index.shape}: scatter each component to a result of its own"
            ) from None
        return Scatter([(Traced(index.builder, entries.copy(), index.axis), index)], [_size(size)])

    def nodes(self) -> list[Node]:
        nodes = []
        for values, index in self.terms:
            builder, entries = builder_of([values, index]), values.entries.ravel()
            for node, places, rows in _parts(index, self.sizes[0]):
                if np.array_equal(rows, np.arange(node.rows)):
                    added = builder.node(entries[places])
                else:  # the other rows add zero
                    moves = selection(rows, np.arange(len(rows)), (node.rows, len(rows)))
                    added = builder.product(moves, entries[places])
                nodes.append(graph.scatter(added, node))
        return nodes

    def _scaled(self, factor: Any, scale: Callable[[Any, Any], Any] = np.multiply) -> "Scatter":
        if isinstance(factor, Scatter) or np.ndim(factor):
            self._refuse()
        return Scatter([(scale(x, factor), index) for x, index in self.terms], self.sizes)

    def __add__(self, other: Any) -> "Scatter":
        if isinstance(other, Scatter):
            return Scatter(self.terms + other.terms, self.sizes + other.sizes)
        return self if isinstance(other, int | float) and other == 0 else self._refuse()

    def __sub__(self, other: Any) -> "Scatter":
        return self.__add__(-other)

    def __neg__(self) -> "Scatter":
        return self._scaled(-1)

    def __truediv__(self, divisor: Any) -> "Scatter":
        return self._scaled(divisor, np.divide)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(
            "the sums of scatter_add are complete only when the kernel has ended. They may be "
            "returned, multiplied by a number, or added to another scatter: do other work on the "
            "values before, or outside the function, and return a tuple in place of a stack"
        )

    __radd__, __mul__, __rmul__ = __add__, _scaled, _scaled
    __array__ = __getitem__ = __setitem__ = __bool__ = __rsub__ = __rmatmul__ = _refuse


def _size(size: Any) -> Size:
    if isinstance(size, Integral) and int(size) >= 0:
        return Size("fixed", int(size))
    if isinstance(size, ColumnCount) and size.array is not None:
        return Size("length", size.array)
    if isinstance(size, Uniform) and not size.operands and size.rule().kind == "input":
        return Size("number", int(size.rule().value[1:]))
    raise TraceError(
        "the size of a scatter must be a constant that is whole and not negative, the length of "
        "an argument, or a Python integer among the arguments (a static one under jax.jit)"
    )
