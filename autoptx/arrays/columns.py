"""Sees an array as a kernel does: one axis has the rows, and all the others make up the columns."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from autoptx.arrays.views import REAL_PARTS, Shape, View, pitch, slab_pitch
from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError
from autoptx.lookup.key import MAX_INNER
from autoptx.lookup.launch import MAX_BATCH

LONG_INNER = 128  # about a tile's columns
_KERNEL_TYPES = {dtype.b.numpy_name: name for name, dtype in DTYPES.items() if name != "tf32"}


# Plain tuples, as each new n of a call waits for them to be made.
Side = tuple[int, int, int]  # of b or c: its rows, and the strides of the outer axis and the rows
Slabs = tuple[int, int, tuple[Side, Side]]  # the lengths of the outer and the inner axis, and those


class Matrices(NamedTuple):
    """b and c as a kernel takes them. `options` are those of its key that say how they lie."""

    n: int
    steps: tuple[int, ...]  # ldb and ldc, and for a batch stride_b and stride_c
    options: dict[str, Any]
    items: int = 1


@cache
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
    return packed(b, memory_order(b), (*b.shape[:axis], m, *b.shape[axis + 1 :]), type_name)


def packed(like: View, order: Sequence[int], shape: Shape = (), type_name: str = "") -> View:
    """A new array with no gaps. The first axis of `order` varies fastest."""
    shape, strides, step = shape or like.shape, [1] * len(order), 1
    for axis in order:
        strides[axis], step = step, step * shape[axis]
    type_name = type_name or like.type_name
    return View(0, shape, tuple(strides), type_name, like.on_gpu, like.device, like.stream)


def memory_order(view: View) -> Sequence[int]:
    """The axes from the least stride to the greatest.

    An axis of one element, or a broadcast one, tells nothing and keeps its row-major place.
    """
    axes, strides = range(len(view.shape) - 1, -1, -1), view.strides
    if 1 not in view.shape and min(strides) > 0:
        return sorted(axes, key=strides.__getitem__)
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


def as_slabs(b: View, c: View, axis: int) -> Slabs | None:
    """b and c, which are not empty, as (outer, rows, inner), or None if their strides forbid it."""
    lengths, b_strides, c_strides = b.shape, b.strides, c.strides
    inner = outer = 1
    b_step = c_step = 0
    for each in memory_order(b):
        if each == axis or lengths[each] == 1:
            continue
        if outer == 1:
            if b_strides[each] == c_strides[each] == inner:
                inner *= lengths[each]
                continue
            b_step, c_step = b_strides[each], c_strides[each]
        elif b_strides[each] != outer * b_step or c_strides[each] != outer * c_step:
            return None
        outer *= lengths[each]
    sides = (lengths[axis], b_step, b_strides[axis]), (c.shape[axis], c_step, c_strides[axis])
    return outer, inner, sides


def as_matrices(slabs: Slabs) -> Matrices | None:
    """If they are plain matrices, with contiguous rows or contiguous columns."""
    outer, inner, sides = slabs
    if outer > 1:
        pitches = inner == 1 and _outer_pitches(slabs)
        return Matrices(outer, pitches, {"layout": "col"}) if pitches else None
    pitches = _row_pitches(inner, sides)
    return pitches and Matrices(inner, pitches, {"layout": "row"})


def with_inner(slabs: Slabs) -> Matrices | None:
    """If the rows of each outer index have no gaps."""
    outer, inner, _ = slabs
    pitches = 1 < inner <= MAX_INNER and _outer_pitches(slabs)
    return Matrices(outer * inner, pitches, {"inner": inner}) if pitches else None


def as_batch(slabs: Slabs) -> Matrices | None:
    """If each outer index is a matrix with rows long enough to fill tiles."""
    outer, inner, sides = slabs
    steps = sides[0][1], sides[1][1]
    if inner < LONG_INNER or outer > MAX_BATCH or min(steps) < 0:
        return None
    pitches = _row_pitches(inner, sides)
    return pitches and Matrices(inner, pitches + steps, {"batch": True}, outer)


def _row_pitches(inner: int, sides: tuple[Side, Side]) -> tuple[int, int] | None:
    (k, _, b_step), (m, _, c_step) = sides
    ldb, ldc = pitch(k, b_step, inner), pitch(m, c_step, inner)
    return (ldb, ldc) if ldb and ldc else None


def _outer_pitches(slabs: Slabs) -> tuple[int, int] | None:
    outer, inner, ((k, b_step, b_row_step), (m, c_step, c_row_step)) = slabs
    ldb = slab_pitch((outer, k, inner), b_step, b_row_step)
    ldc = slab_pitch((outer, m, inner), c_step, c_row_step)
    return (ldb, ldc) if ldb and ldc else None


def with_parts(view: View) -> View:
    """A complex array as a real one with a last axis of two."""
    real = view._replace(type_name=REAL_PARTS[view.type_name])
    return real.reshaped((*view.shape, 2), (*(2 * stride for stride in view.strides), 1))


def for_real_form(matrices: Matrices) -> Matrices:
    """Complex operands, for a kernel whose A has a row and a column for each of the two parts."""
    n, steps, options, items = matrices
    pairs = {} if options.get("layout") == "col" else {"pairs": True}
    return Matrices(n, tuple(2 * step for step in steps), options | pairs, items)
