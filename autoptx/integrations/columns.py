"""Sees an array of shape (rows, ...) as a matrix, whose columns are all its trailing axes."""

import math
from typing import NamedTuple

from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError
from autoptx.gpu.arrays.library import Shape, View
from autoptx.gpu.launcher import check_integer_factor

_REAL_PARTS = {"complex128": "float64", "complex64": "float32"}
_KERNEL_TYPES = {dtype.b.numpy_name: name for name, dtype in DTYPES.items() if name != "tf32"}
_COPY = "`.contiguous()` in PyTorch, `cupy.ascontiguousarray` in CuPy"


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


def result_of(a_shape: tuple[int, int], b: View) -> View:
    """A new array for A*b, with no gaps, and with its axes in the order of b's in memory."""
    m, k = a_shape
    if not b.shape or b.shape[0] != k:
        raise UsageError(f"b has shape {b.shape}, but A is {m} x {k} and needs ({k}, ...)")
    type_name = "int32" if kernel_type(b.type_name) in ("s8", "u8") else b.type_name
    shape, axes = (m, *b.shape[1:]), _column_axes(b)
    by_column = axes and (k == 1 or b.strides[0] == 1) and b.strides[axes[0]] != 1
    strides, step = [1] * len(shape), 1
    for axis in [0, *axes] if by_column else [*axes, 0]:
        strides[axis], step = step, step * shape[axis]
    return b._replace(
        address=0, shape=shape, strides=tuple(strides), type_name=type_name, read_only=False
    )


def check_output(given: View, wanted: View) -> None:
    if given.shape != wanted.shape or given.type_name != wanted.type_name:
        raise UsageError(
            f"out is {given.type_name} with shape {given.shape}, but the product is "
            f"{wanted.type_name} with shape {wanted.shape}"
        )


def whole_factors(alpha: float, beta: float) -> tuple[int, int]:
    """alpha and beta for a product of integers."""
    check_integer_factor("alpha", alpha)
    check_integer_factor("beta", beta)
    return int(alpha), int(beta)


def as_matrices(b: View, c: View) -> Matrices:
    """b and c, which are not empty and have the same trailing shape, with no copy."""
    axes, layouts = _column_axes(b), ("row",) if is_complex(b.type_name) else ("row", "col")
    for layout in layouts:
        if (first := _as_matrix(b, axes, layout)) and (second := _as_matrix(c, axes, layout)):
            return Matrices(first, second, layout)
    if any(_as_matrix(b, axes, layout) for layout in layouts):
        raise UsageError(
            f"out has strides {c.strides} in elements, and b has {b.strides}, but they must be "
            "stored in the same order: pass an array like the one that `op @ b` returns"
        )
    which = "its rows" if is_complex(b.type_name) else "either its rows or its columns"
    raise UsageError(
        f"b has shape {b.shape} and strides {b.strides} in elements, so it is not a matrix with "
        f"{which} contiguous. Nothing is copied silently: pass a copy ({_COPY})"
    )


def as_real(matrix: View) -> View:
    """A complex row-major matrix as a real one of twice the columns. A real one is unchanged."""
    if not is_complex(matrix.type_name):
        return matrix
    (rows, n), ld, part = matrix.shape, matrix.strides[0], _REAL_PARTS[matrix.type_name]
    return matrix._replace(shape=(rows, 2 * n), strides=(2 * ld, 1), type_name=part)


def _column_axes(view: View) -> list[int]:
    """The trailing axes that have more than one element, from the least stride to the greatest."""
    axes = [axis for axis in range(len(view.shape) - 1, 0, -1) if view.shape[axis] != 1]
    return sorted(axes, key=lambda axis: view.strides[axis])


def _as_matrix(view: View, axes: list[int], layout: str) -> View | None:
    rows, n = view.shape[0], math.prod(view.shape[1:])
    # An axis of one element may have any stride, so it gets the one that suits the layout.
    down = view.strides[0] if rows > 1 else n if layout == "row" else 1
    across = view.strides[axes[0]] if axes else 1 if layout == "row" else rows
    strides: Shape = down, across
    for axis in axes:
        if view.strides[axis] != across:
            return None
        across *= view.shape[axis]
    (ld, step), length = (strides, n) if layout == "row" else (strides[::-1], rows)
    return view._replace(shape=(rows, n), strides=strides) if step == 1 and ld >= length else None
