"""Sees an array as a matrix: one axis has the rows, and all the others make up the columns."""

import math
from typing import NamedTuple

from autoptx.arrays.views import View, leading_dimension
from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError

_REAL_PARTS = {"complex128": "float64", "complex64": "float32"}
_KERNEL_TYPES = {dtype.b.numpy_name: name for name, dtype in DTYPES.items() if name != "tf32"}


class Matrices(NamedTuple):
    """b and c with two axes each, and the layout that they share."""

    b: View
    c: View
    layout: str


def is_complex(type_name: str) -> bool:
    return type_name in _REAL_PARTS


def kernel_type(type_name: str) -> str:
    """The `dtype` of the kernel for a b of this type."""
    if dtype := _KERNEL_TYPES.get(_REAL_PARTS.get(type_name, type_name)):
        return dtype
    known = ", ".join([*_KERNEL_TYPES, *_REAL_PARTS])
    raise UsageError(f"b holds {type_name}, but must hold one of {known}")


def result_of(a_shape: tuple[int, int], b: View, axis: int) -> View:
    """A new array for A*b along an axis, with no gaps, and its axes in the order of b's."""
    m, k = a_shape
    if b.shape[axis] != k:
        raise UsageError(f"b has shape {b.shape}, but A is {m} x {k} and needs {k} on axis {axis}")
    type_name = "int32" if kernel_type(b.type_name) in ("s8", "u8") else b.type_name
    shape = (*b.shape[:axis], m, *b.shape[axis + 1 :])
    return packed(b._replace(shape=shape, type_name=type_name), memory_order(b))


def packed(view: View, order: list[int]) -> View:
    """A new array of the same shape with no gaps. The first axis of `order` varies fastest."""
    strides, step = [1] * len(order), 1
    for axis in order:
        strides[axis], step = step, step * view.shape[axis]
    return view._replace(address=0, strides=tuple(strides), read_only=False)


def memory_order(view: View) -> list[int]:
    """The axes from the least stride to the greatest.

    An axis of one element, or a broadcast one, tells nothing and keeps its row-major place.
    """
    axes, strides = range(len(view.shape) - 1, -1, -1), view.strides
    telling = [axis for axis in axes if view.shape[axis] != 1 and strides[axis] != 0]
    ordered = iter(sorted(telling, key=lambda axis: abs(strides[axis])))
    return [next(ordered) if axis in telling else axis for axis in axes]


def check_output(given: View, wanted: View) -> None:
    if given.shape != wanted.shape or given.type_name != wanted.type_name:
        raise UsageError(
            f"out is {given.type_name} with shape {given.shape}, but the product is "
            f"{wanted.type_name} with shape {wanted.shape}"
        )


def as_matrices(b: View, c: View, axis: int) -> Matrices | None:
    """b and c, which are not empty, as matrices with no copy; or None if their strides forbid."""
    axes = [each for each in memory_order(b) if each != axis and b.shape[each] != 1]
    for layout in ("row",) if is_complex(b.type_name) else ("row", "col"):
        first, second = (_as_matrix(each, axis, axes, layout) for each in (b, c))
        if first and second:
            return Matrices(first, second, layout)
    return None


def arrangements(b: View, c: View, axis: int) -> list[tuple[View, View]]:
    """b and c as they lie, then with one or both replaced by a copy. The last suits any kernel."""
    order = memory_order(b)
    rows_last = [*(each for each in order if each != axis), axis]
    return [
        (b, c),
        (b, packed(c, order)),
        (packed(b, memory_order(c)), c),
        (packed(b, rows_last), packed(c, rows_last)),
    ]


def as_real(matrix: View) -> View:
    """A complex row-major matrix as a real one of twice the columns. A real one is unchanged."""
    if not is_complex(matrix.type_name):
        return matrix
    (rows, n), ld, part = matrix.shape, matrix.strides[0], _REAL_PARTS[matrix.type_name]
    return matrix._replace(shape=(rows, 2 * n), strides=(2 * ld, 1), type_name=part)


def _as_matrix(view: View, axis: int, column_axes: list[int], layout: str) -> View | None:
    """`column_axes` must continue each other in memory, so that one stride serves for them all."""
    across = step = view.strides[column_axes[0]] if column_axes else 1
    for each in column_axes:
        if view.strides[each] != step:
            return None
        step *= view.shape[each]
    shape = view.shape[axis], math.prod(view.shape) // view.shape[axis]
    ld = leading_dimension(shape, (view.strides[axis], across), layout)
    if ld is None:
        return None
    return view._replace(shape=shape, strides=(ld, 1) if layout == "row" else (1, ld))
