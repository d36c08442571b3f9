"""Calls a function on stand-ins, and collects what it returns as a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from autoptx.dtypes import DTYPES, DType
from autoptx.problem.function import FLAT, Array, Function, Kind, number_name
from autoptx.problem.graph import Node, argument, named
from autoptx.tracing.builder import Builder, check_size
from autoptx.tracing.errors import TraceError, naming_the_line
from autoptx.tracing.indexed import Scatter
from autoptx.tracing.merge import merge_products, rewritten
from autoptx.tracing.pointwise import check_builder
from autoptx.tracing.usage import IndexUse, Size, Usage
from autoptx.tracing.values import Traced, Uniform

Shape = tuple[int, ...]

MAX_ARRAYS, MAX_NUMBERS = 64, 64


@dataclass(frozen=True)
class Index:
    """An argument of integers, by its shape without its columns."""

    shape: Shape
    kind: Kind = "s32"


# An array's shape without its columns; a number on the host; or one in an array with no axes.
Parameter = Shape | Index | Literal["number", "scalar"]


class Source(NamedTuple):
    """Which of the Python function's arrays an argument of the graph is. A flat argument is one
    `line` of that array, counted through all axes but that of its length."""

    array: int
    line: int | None = None


class Trace(NamedTuple):
    """`shapes` are those of the results without their columns, and so may be empty, unlike an
    `Array`'s. `sizes` are empty for each result but a flat one, for which all must be equal.
    `pack` makes what the Python function returns from a list of its results."""

    function: Function
    sources: tuple[Source, ...]
    shapes: tuple[Shape, ...]
    sizes: tuple[tuple[Size, ...], ...]
    index_uses: tuple[IndexUse, ...]
    measured: tuple[int, ...]  # the arrays whose lengths it depends on
    pack: Callable[[list[Any]], Any]


def trace(
    function: Callable[..., Any],
    *shapes: Sequence[int] | Index | type[float],
    dtype: str = "f64",
    layout: str = "row",
    columns: int = -1,
) -> Function:
    """The graph of a function, for arguments with these shapes beside their columns.

    `float` stands for a number that is given at run time. An array that is gathered from has its
    length in place of columns, so the shape of a flat one is `()`.
    """
    parameters: list[Parameter] = [
        "number" if isinstance(x, type) else x if isinstance(x, Index) else tuple(x) for x in shapes
    ]
    return record(function, parameters, DTYPES[dtype], columns).function.with_layout(layout)


def record(
    function: Callable[..., Any],
    parameters: Sequence[Parameter],
    dtype: DType,
    columns: int,
    lengths: Sequence[int] = (),
) -> Trace:
    """Every array of the trace is row-major. `columns` is the user's axis for them, 0 or -1, and
    `lengths` are those of the arrays along it."""
    arrays = [_array(each) for each in parameters if each != "number"]
    indices = [number for number, array in enumerate(arrays) if array.is_index]
    builder = Builder(dtype, Usage(indices, dict(enumerate(lengths)) if indices else None))
    given, numbers = list[Any](), 0
    for parameter in parameters:
        if parameter == "number":
            given.append(Uniform.number(builder, named(number_name(numbers))))
            numbers += 1
        else:
            given.append(_stand_in(builder, len(given) - numbers, parameter, columns))
    with naming_the_line():
        returned = function(*given)
    results, pack = _unpack(returned)
    shapes = tuple(_result_shape(result, columns) for result in results)
    nodes = [_outputs(builder, *pair) for pair in zip(results, shapes, strict=True)]
    sources, usage = _sources(arrays, builder.usage), builder.usage
    if len(sources) + len(results) > MAX_ARRAYS or numbers > MAX_NUMBERS:
        raise TraceError(
            f"a fused function has at most {MAX_ARRAYS} arrays, with its results, and "
            f"{MAX_NUMBERS} numbers: stack some of the arrays as components"
        )
    renumbered = _renumbered([node for each in nodes for node in each], sources)
    merged = iter(merge_products(renumbered, dtype))
    sizes = tuple(tuple(x.sizes) if isinstance(x, Scatter) else () for x in results)
    traced = Function(
        dtype,
        tuple(arrays[array] if line is None else FLAT for array, line in sources),
        tuple(FLAT if x else _array(shape) for shape, x in zip(shapes, sizes, strict=True)),
        tuple(tuple(islice(merged, len(each))) for each in nodes),
        numbers,
    )
    check_size(len(traced.nodes))
    return Trace(traced, sources, shapes, sizes, usage.index_uses(), tuple(usage.measured), pack)


def _array(parameter: Parameter) -> Array:
    if isinstance(parameter, Index):
        return Array.of(parameter.shape or (1,), "row", parameter.kind)
    return Array.of((1,) if isinstance(parameter, str) else parameter or (1,), "row")


def _stand_in(builder: Builder, number: int, parameter: Parameter, columns: int) -> Any:
    if isinstance(parameter, str):
        builder.usage.with_columns.add(number)
        return Uniform.number(builder, argument(number, 0, 1))
    shape, array = parameter.shape if isinstance(parameter, Index) else parameter, _array(parameter)
    if 0 in shape:
        raise TraceError(f"only the columns of an argument may be empty, but it has {shape} rows")
    check_size(array.components)
    nodes = [argument(number, component, array.rows) for component in range(array.components)]
    entries = np.expand_dims(builder.entries(nodes, array.rows).reshape(shape), columns)
    entries.flags.writeable = False
    return Traced(builder, entries, columns % entries.ndim, origin=number)


def _only(results: list[Any]) -> Any:
    return results[0]


def _unpack(returned: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    if not (isinstance(returned, tuple | list) and returned):
        return [returned], _only
    return list(returned), getattr(type(returned), "_make", type(returned))


def _result_shape(result: Any, columns: int) -> Shape:
    if isinstance(result, Scatter):
        return ()
    if not isinstance(result, Traced):
        kind = "a value with no columns" if hasattr(result, "shape") else type(result).__name__
        raise TraceError(
            f"the function returns {kind}, but must return an array that is made from its array "
            "arguments, or a tuple of those. Write a constant result as np.full_like(u, value)"
        )
    if result.axis != columns % result.ndim or not result.entries.size:
        raise TraceError(
            f"the function returns an array of shape {result.shape}, but a result must have rows, "
            f"and must have the columns as its {'last' if columns else 'first'} axis, where "
            "np.moveaxis can put them"
        )
    return result.entries.squeeze(result.axis).shape


def _outputs(builder: Builder, result: Traced | Scatter, shape: Shape) -> list[Node]:
    array = result.terms[0][0] if isinstance(result, Scatter) else result
    check_builder(array, builder)
    if isinstance(result, Scatter):
        return result.nodes()
    return [builder.node(line) for line in result.entries.reshape(-1, _array(shape).rows)]


def _sources(arrays: Sequence[Array], usage: Usage) -> tuple[Source, ...]:
    """Beside indices, an array that is not used is left out, since it may have any length."""
    if usage.measured & usage.with_columns:
        raise TraceError("n, the number of columns, is used as a value, by len() of an array")
    if usage.indices and not usage.index_uses():
        raise TraceError("an argument holds integers, but is not used as indices: convert it")
    sources = []
    for number, array in enumerate(arrays):
        if number in usage.with_columns or not usage.indices:
            sources.append(Source(number))
        if number in usage.gathered:
            sources += [Source(number, line) for line in range(array.size)]
    return tuple(sources)


def _renumbered(outputs: list[Node], sources: Sequence[Source]) -> list[Node]:
    """From the numbers of the Python function's arrays to those of the graph's arguments."""
    numbers = {source: number for number, source in enumerate(sources)}

    def renumber(node: Node, new: Callable[[Node], Node]) -> Node | None:
        if node.kind == "argument":
            return argument(numbers[Source(node.value[0])], node.value[1], node.rows)
        if node.kind == "gather":
            return replace(node, operands=(new(node.operands[0]),), value=numbers[node.value])
        return None

    return rewritten(outputs, renumber)
