"""What every A must be, wherever it comes from."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError
from autoptx.lookup.hashing import MAX_DENSE_SIDE, MAX_NONZEROS, MAX_SPARSE_SIDE

Sparse = Any  # a `scipy.sparse.csr_array`. SciPy is slow to import, and has no annotations.

MAX_DENSE_ENTRIES = 2**28  # of an array or a file that spells out its zeros: 2 GiB of doubles
REAL_FORM = (
    "it has an imaginary part, and A must be real; for a complex A = X + iY, use the real "
    "2m x 2k matrix [[X, -Y], [Y, X]], with the real parts of B and C above their imaginary parts"
)


def check_shape(shape: Sequence[int], dense: bool = False) -> tuple[int, int]:
    if len(shape) != 2:
        raise MatrixError(f"A must have two dimensions, but its shape is {tuple(shape)}")
    m, k = map(int, shape)
    if min(m, k) < 1:
        raise MatrixError(f"A is {m} x {k}, but needs at least one row and one column")
    if max(m, k) > MAX_SPARSE_SIDE:
        raise MatrixError(
            f"A is {m} x {k}, larger than the limit of {MAX_SPARSE_SIDE:,} rows or columns"
        )
    if dense and m * k > MAX_DENSE_ENTRIES:
        raise MatrixError(
            f"A is {m} x {k}, past the limit of {MAX_DENSE_ENTRIES:,} entries for a dense array; "
            "give it in a sparse form"
        )
    return m, k


def check_nonzeros(count: int) -> None:
    if count > MAX_NONZEROS:
        raise MatrixError(f"A has {count:,} nonzeros, more than the limit of {MAX_NONZEROS:,}")


def check_element_type(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise MatrixError("A must hold numbers, not Python objects (a pickle is never loaded)")
    # The kind of ml_dtypes's numbers, such as bf16, is that of raw bytes.
    if dtype.kind not in "biufc" and not np.can_cast(dtype, np.float64):
        raise MatrixError(f"A must hold numbers, not values of type {dtype}")


def describe_entry(row: int, column: int, value: object) -> str:
    """Name an entry, counting from 1 as matrix files do."""
    return f"the entry in row {row + 1}, column {column + 1} of A is {value!s}"


def describe_first(a: NDArray[Any] | Sparse, chosen: NDArray[np.bool_]) -> str:
    """Name the first chosen entry. For a sparse A, `chosen` runs over the stored values."""
    index = int(np.argmax(chosen))
    if isinstance(a, np.ndarray):
        row, column = divmod(index, a.shape[1])
        return describe_entry(row, column, a.flat[index])
    row = int(np.searchsorted(a.indptr, index, side="right")) - 1
    return describe_entry(row, a.indices[index], a.data[index])


def is_small(shape: Sequence[int]) -> bool:
    """Whether a matrix of this shape is held and hashed as a dense array."""
    return max(shape) <= MAX_DENSE_SIDE


def as_matrix(values: Any) -> Matrix | Sparse:
    """A checked copy, in doubles, of an array, nested lists or a SciPy sparse matrix.

    It is a row-major array, unless a sparse matrix has a side over 4096: that stays sparse.
    Masked entries count as zero, and repeated ones add up as doubles.
    """
    if hasattr(values, "toarray"):
        from scipy.sparse import issparse

        small = is_small(check_shape(values.shape))
        if issparse(values):
            values = _as_wide_coo(values)
        elif not small:
            raise MatrixError(f"A must be in host memory, not a {type(values).__module__} matrix")
        if not small:
            return _as_csr(values)
        values = values.toarray()
    array = _as_numbers(values)
    if math.prod(check_shape(array.shape, dense=True)) > MAX_NONZEROS:
        check_nonzeros(int(np.count_nonzero(array)))
    return _real_doubles(array, array)


def _as_numbers(values: Any) -> NDArray[Any]:
    try:
        array = np.ma.array(values)
    except (TypeError, ValueError) as error:
        raise MatrixError(f"A must be a rectangular array in host memory: {error}") from None
    check_element_type(array.dtype)
    return np.asarray(array.filled(0))


def _as_wide_coo(given: Any) -> Any:
    """The entries in doubles, in a new object that believes nothing about their order."""
    from scipy.sparse import coo_array

    a = given.tocoo() if given.format in ("lil", "dok") else copy.copy(given)
    # SciPy's conversions, `astype` among them, may add repeated entries in their narrow type.
    data = _as_numbers(a.data)
    with np.errstate(over="ignore"):
        a.data = data.astype(complex if data.dtype.kind == "c" else float, copy=False)
    try:
        # SciPy converts without checking the indices, and would write outside its arrays.
        if hasattr(a, "check_format"):
            a.check_format()
            if (a.indptr[1:] < a.indptr[:-1]).any():  # which it skips if the last is zero
                raise ValueError("indptr must be a non-decreasing sequence")
        a = a.tocoo()
        return coo_array((a.data, (a.row, a.col)), a.shape)
    except ValueError as error:
        raise MatrixError(f"the sparse matrix is damaged: {error}") from None


def _as_csr(entries: Any) -> Sparse:
    a = entries.tocsr()
    a.data = _real_doubles(a, a.data)
    a.eliminate_zeros()
    check_nonzeros(a.nnz)
    return a


def _real_doubles(a: NDArray[Any] | Sparse, values: NDArray[Any]) -> Matrix:
    """A copy of `values`, which are those that `a` stores."""
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype.kind == "c" and (imaginary := values.imag != 0).any():
            raise MatrixError(f"{describe_first(a, imaginary)}: {REAL_FORM}")
        doubles = np.array(values.real, dtype=np.float64, order="C")
    if not np.isfinite(doubles).all():
        entry = describe_first(a, ~np.isfinite(doubles))
        raise MatrixError(f"{entry}, which is not a finite double")
    return doubles
