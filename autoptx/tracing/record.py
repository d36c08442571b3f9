"""Calls a function on stand-ins, and collects what it returns as a graph."""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from autoptx.dtypes import DTYPES, DType
from autoptx.problem.function import Array, Function, number_name
from autoptx.problem.graph import argument, named
from autoptx.tracing.builder import Builder, check_size
from autoptx.tracing.errors import TraceError, naming_the_line
from autoptx.tracing.merge import merge_products
from autoptx.tracing.pointwise import builder_of
from autoptx.tracing.values import Traced, Uniform

Shape = tuple[int, ...]
# An array's shape without its columns; a number on the host; or one in an array with no axes.
Parameter = Shape | Literal["number", "scalar"]

MAX_ARRAYS, MAX_NUMBERS = 64, 64


class Trace(NamedTuple):
    """`shapes` are those of the results without their columns, and so may be empty, unlike an
    `Array`'s. `pack` makes what the Python function returns from a list of its results."""

    function: Function
    shapes: tuple[Shape, ...]
    pack: Callable[[list[Any]], Any]


def trace(
    function: Callable[..., Any],
    *shapes: Sequence[int] | type[float],
    dtype: str = "f64",
    layout: str = "row",
    columns: int = -1,
) -> Function:
    """The graph of a function, for arguments with these shapes beside their columns.

    `float` stands for a number that is given at run time.
    """
    parameters: list[Parameter] = [
        "number" if isinstance(shape, type) else tuple(shape) for shape in shapes
    ]
    return record(function, parameters, DTYPES[dtype], columns).function.with_layout(layout)


def record(
    function: Callable[..., Any], parameters: Sequence[Parameter], dtype: DType, columns: int
) -> Trace:
    """Every array of the trace is row-major. `columns` is the user's axis for them: 0 or -1."""
    builder, given, arguments, numbers = Builder(dtype), list[Any](), list[Array](), 0
    for parameter in parameters:
        if parameter == "number":
            given.append(Uniform.number(builder, named(number_name(numbers))))
            numbers += 1
        elif parameter == "scalar":
            given.append(Uniform.number(builder, argument(len(arguments), 0, 1)))
            arguments.append(Array.of((1,), "row"))
        else:
            given.append(_stand_in(builder, len(arguments), parameter, columns))
            arguments.append(Array.of(parameter or (1,), "row"))
    with naming_the_line():
        returned = function(*given)
    results, pack = _unpack(returned)
    if len(arguments) + len(results) > MAX_ARRAYS or numbers > MAX_NUMBERS:
        raise TraceError(
            f"a fused function has at most {MAX_ARRAYS} arrays, with its results, and "
            f"{MAX_NUMBERS} numbers: stack some of the arrays as components"
        )
    shapes = tuple(_result_shape(result, columns) for result in results)
    builder_of([*given, *results])
    arrays = tuple(Array.of(shape or (1,), "row") for shape in shapes)
    lines = (x.entries.reshape(-1, array.rows) for x, array in zip(results, arrays, strict=True))
    nodes = iter(merge_products([builder.node(line) for each in lines for line in each], dtype))
    outputs = tuple(tuple(islice(nodes, array.components)) for array in arrays)
    traced = Function(dtype, tuple(arguments), arrays, outputs, numbers)
    check_size(len(traced.nodes))
    return Trace(traced, shapes, pack)


def _stand_in(builder: Builder, index: int, shape: Shape, columns: int) -> Traced:
    if 0 in shape:
        raise TraceError(f"only the columns of an argument may be empty, but it has {shape} rows")
    components, rows = math.prod(shape[:-1]), shape[-1] if shape else 1
    check_size(components)
    nodes = [argument(index, component, rows) for component in range(components)]
    entries = np.expand_dims(builder.entries(nodes, rows).reshape(shape), columns)
    entries.flags.writeable = False
    return Traced(builder, entries, columns % entries.ndim)


def _only(results: list[Any]) -> Any:
    return results[0]


def _unpack(returned: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    if not (isinstance(returned, tuple | list) and returned):
        return [returned], _only
    return list(returned), getattr(type(returned), "_make", type(returned))


def _result_shape(result: Any, columns: int) -> Shape:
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
