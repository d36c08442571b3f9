"""What every A must be, wherever it comes from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError

MAX_SIDE = 4096
MAX_ENTRIES = MAX_SIDE * MAX_SIDE


def check_shape(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) != 2:
        raise MatrixError(f"A must have two dimensions, but its shape is {tuple(shape)}")
    m, k = map(int, shape)
    if min(m, k) < 1:
        raise MatrixError(f"A is {m} x {k}, but needs at least one row and one column")
    if max(m, k) > MAX_SIDE:
        raise MatrixError(f"A is {m} x {k}, larger than the limit of {MAX_SIDE} x {MAX_SIDE}")
    return m, k


def check_element_type(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise MatrixError("A must hold numbers, not Python objects (a pickle is never loaded)")
    # The kind of ml_dtypes's numbers, such as bf16, is that of raw bytes.
    if dtype.kind not in "biufc" and not np.can_cast(dtype, np.float64):
        raise MatrixError(f"A must hold numbers, not values of type {dtype}")


def describe_entry(a: NDArray[Any], chosen: NDArray[np.bool_]) -> str:
    """Name the first chosen entry, counting from 1 as matrix files do."""
    row, column = np.unravel_index(np.argmax(chosen), a.shape)
    return f"the entry in row {row + 1}, column {column + 1} of A is {a[row, column]!s}"


def as_matrix(values: Any) -> Matrix:
    """A row-major float64 copy of an array, nested lists or a SciPy sparse matrix."""
    if hasattr(values, "toarray"):
        check_shape(values.shape)
        values = values.toarray()
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise MatrixError(f"A must be a rectangular array in host memory: {error}") from None
    check_element_type(array.dtype)
    check_shape(array.shape)
    if array.dtype.kind == "c":
        with np.errstate(invalid="ignore"):
            imaginary = array.imag != 0
        if imaginary.any():
            entry = describe_entry(array, imaginary)
            raise MatrixError(f"{entry}: it has an imaginary part, and A must be real")
        array = array.real
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = np.array(array, dtype=np.float64, order="C")
    if not np.isfinite(matrix).all():
        entry = describe_entry(array, ~np.isfinite(matrix))
        raise MatrixError(f"{entry}, which is not a finite double")
    return matrix
