"""Sees an array as a kernel does: one axis has the rows, and all the others make up the columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from autoptx.arrays.views import REAL_PARTS, View, leading_dimension, outer_stride
from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError
from autoptx.lookup.key import MAX_INNER
from autoptx.lookup.launch import MAX_BATCH

LONG_INNER = 128  # about a tile's columns
_KERNEL_TYPES = {dtype.b.numpy_name: name for name, dtype in DTYPES.items() if name != "tf32"}


class Matrices(NamedTuple):
    """b and c as a kernel takes them, its n, and the options of its key that say how they lie."""

    b: View
    c: View
    n: int
    options: dict[str, Any]


def kernel_type(type_name: str) -> str:
    """The `dtype` of the kernel for a b of this type."""
    if dtype := _KERNEL_TYPES.get(REAL_PARTS.get(type_name, type_name)):
        return dtype
    known = ", ".join([*_KERNEL_TYPES, *REAL_PARTS])
    raise UsageError(f"b holds {type_name}, but must hold one of {known}")


def result_of(a_shape: tuple[int, int], b: View, axis: int) -> View:
    """A new array for A*b along an axis, with no gaps, and its axes in the order of b's."""
    m, k = a_shape
    if b.shape[axis] != k:
        raise UsageError(f"b has shape {b.shape}, but A is {m} x {k} and needs {k} on axis {axis}")
    type_name = "int32" if kernel_type(b.type_name) in ("s8", "u8") else b.type_name
    shape = (*b.shape[:axis], m, *b.shape[axis + 1 :])
    return packed(View(0, shape, b.strides, type_name, *b[4:]), memory_order(b))


def packed(view: View, order: list[int]) -> View:
    """A new array of the same shape with no gaps. The first axis of `order` varies fastest."""
    strides, step = [1] * len(order), 1
    for axis in order:
        strides[axis], step = step, step * view.shape[axis]
    return View(
        0, view.shape, tuple(strides), view.type_name, view.on_gpu, view.device, view.stream
    )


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


def arrangements(b: View, c: View, axis: int) -> Iterator[tuple[View, View]]:
    """b and c as they lie, then with one or both replaced by a copy. The last are matrices."""
    yield b, c
    order = memory_order(b)
    yield b, packed(c, order)
    yield packed(b, memory_order(c)), c
    yield packed(b, order), packed(c, order)
    rows_last = [*(each for each in order if each != axis), axis]
    yield packed(b, rows_last), packed(c, rows_last)


def as_slabs(b: View, c: View, axis: int) -> tuple[View, View] | None:
    """b and c, which are not empty, as (outer, rows, inner), or None if their strides forbid it."""
    lengths = b.shape
    axes = [each for each in memory_order(b) if each != axis and lengths[each] != 1]
    inner = outer = 1
    while axes and b.strides[axes[0]] == c.strides[axes[0]] == inner:
        inner *= lengths[axes.pop(0)]
    b_step, c_step = (b.strides[axes[0]], c.strides[axes[0]]) if axes else (0, 0)
    for each in axes:
        if b.strides[each] != outer * b_step or c.strides[each] != outer * c_step:
            return None
        outer *= lengths[each]
    return (
        b.reshaped((outer, lengths[axis], inner), (b_step, b.strides[axis], 1)),
        c.reshaped((outer, c.shape[axis], inner), (c_step, c.strides[axis], 1)),
    )


def as_matrices(b: View, c: View) -> Matrices | None:
    """From `as_slabs`, if they are plain matrices with contiguous rows or contiguous columns."""
    outer, _, inner = b.shape
    if outer > 1 and inner > 1:
        return None
    layout, n = "row" if outer == 1 else "col", outer * inner
    matrices = []
    for view in b, c:
        shape, strides = (view.shape[1], n), (view.strides[1], 1 if outer == 1 else view.strides[0])
        if (ld := leading_dimension(shape, strides, layout)) is None:
            return None
        matrices.append(view.reshaped(shape, (ld, 1) if outer == 1 else (1, ld)))
    return Matrices(matrices[0], matrices[1], n, {"layout": layout})


def with_inner(b: View, c: View) -> Matrices | None:
    """From `as_slabs`, if the rows of each outer index have no gaps."""
    outer, _, inner = b.shape
    if not 1 < inner <= MAX_INNER or None in (outer_stride(x.shape, x.strides) for x in (b, c)):
        return None
    return Matrices(b, c, outer * inner, {"inner": inner})


def as_batch(b: View, c: View) -> Matrices | None:
    """From `as_slabs`, if each outer index is a matrix with rows long enough to fill tiles."""
    outer, _, inner = b.shape
    pitches = (leading_dimension(x.shape[1:], x.strides[1:], "row") for x in (b, c))
    if (
        inner < LONG_INNER
        or outer > MAX_BATCH
        or None in pitches
        or min(b.strides[0], c.strides[0]) < 0
    ):
        return None
    return Matrices(b, c, inner, {"batch": True})


def with_parts(view: View) -> View:
    """A complex array as a real one with a last axis of two. A real one is unchanged."""
    if view.type_name not in REAL_PARTS:
        return view
    real = view._replace(type_name=REAL_PARTS[view.type_name])
    return real.reshaped((*view.shape, 2), (*(2 * stride for stride in view.strides), 1))


def for_real_form(matrices: Matrices) -> Matrices:
    """Complex operands, for a kernel whose A has a row and a column for each of the two parts."""
    if matrices.options.get("layout") != "col":
        return matrices._replace(options=matrices.options | {"pairs": True})
    b, c = (
        with_parts(view).reshaped((2 * view.shape[0], matrices.n), (1, 2 * view.strides[1]))
        for view in (matrices.b, matrices.c)
    )
    return matrices._replace(b=b, c=c)
