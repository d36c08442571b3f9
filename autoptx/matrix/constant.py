"""The constant matrix A, as all that comes after the readers sees it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError
from autoptx.lookup.hashing import MAX_DENSE_SIDE, csr_hash, csr_pattern, matrix_hash
from autoptx.matrix.checks import Sparse, describe_first, is_small

Indices = NDArray[np.int64]
Selection = ArrayLike | Sequence[int]


class Csr(NamedTuple):
    """Row i has `values[starts[i]:starts[i + 1]]`, in those `columns`, which increase."""

    starts: Indices
    columns: Indices
    values: Matrix


class ConstantMatrix:
    """A real matrix of finite doubles that never changes, from what `as_matrix` returns.

    The shape alone chooses its form, so a matrix has one hash however it was given: dense up to
    4096 x 4096, and CSR beyond. In CSR, the time and memory of each method follow the nonzeros.
    """

    entries: Matrix | Sparse  # as a lookup takes them. Nothing may write to them.

    def __new__(cls, entries: Matrix | Sparse) -> "ConstantMatrix":
        return super().__new__(_Dense if is_small(entries.shape) else _Sparse)

    def __reduce__(self) -> tuple[Any, ...]:
        return ConstantMatrix, (self.entries,)  # what has been worked out is not sent along

    @property
    def shape(self) -> tuple[int, int]:
        m, k = self.entries.shape
        return int(m), int(k)

    @property
    def nnz(self) -> int:
        return int(self.row_lengths.sum())

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest entry."""
        return float(self.entries.min()), float(self.entries.max())

    @property
    def largest(self) -> float:
        """The greatest magnitude."""
        return max(map(abs, self.extremes))

    def transposed(self) -> "ConstantMatrix":
        return ConstantMatrix(self.entries.T)

    def chopped(self, tolerance: float) -> "ConstantMatrix":
        """With zero for each entry of up to `tolerance` times the largest."""
        limit = tolerance * self.largest
        return self.map(lambda values: np.where(np.abs(values) <= limit, 0.0, values))

    def __matmul__(self, b: Matrix) -> Matrix:
        return np.asarray(self.entries @ b)

    # What each form does in its own way.

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        raise NotImplementedError

    @cached_property
    def hash(self) -> str:
        """What the cache knows it by."""
        raise NotImplementedError

    @cached_property
    def row_lengths(self) -> Indices:
        """The nonzeros in each row."""
        raise NotImplementedError

    @cached_property
    def used_columns(self) -> Indices:
        """The columns that have a nonzero."""
        raise NotImplementedError

    def pattern(self) -> bytes:
        """Where the nonzeros lie, as the cache stores it."""
        raise NotImplementedError

    def nonzeros(self) -> Matrix:
        """Row by row. The array must not be written to."""
        raise NotImplementedError

    def csr(self) -> Csr:
        raise NotImplementedError

    def dense(self) -> Matrix:
        """Every entry, of a matrix up to 4096 x 4096. The array must not be written to."""
        raise NotImplementedError

    def tile(self, rows: Selection, columns: Selection) -> Matrix:
        """The entries in some rows and columns. A negative index stands for zeros."""
        raise NotImplementedError

    def map(self, function: Callable[[Matrix], Matrix]) -> "ConstantMatrix":
        """Apply an elementwise function that leaves zero as it is."""
        raise NotImplementedError

    def describe_first(self, test: Callable[[Matrix], NDArray[np.bool_]]) -> str:
        """Name the first entry that passes an elementwise test which zero fails, or give ""."""
        raise NotImplementedError


class _Dense(ConstantMatrix):
    entries: Matrix

    def __init__(self, entries: Matrix | Sparse) -> None:
        array = entries if isinstance(entries, np.ndarray) else entries.toarray()
        self.entries = np.ascontiguousarray(array)

    @property
    def nbytes(self) -> int:
        return self.entries.nbytes

    @cached_property
    def hash(self) -> str:
        # Adding zero clears the sign of a zero. A row at a time, that needs no copy of A.
        rows = ((row + 0.0).astype("<f8", copy=False).tobytes() for row in self.entries)
        return matrix_hash(self.shape, rows)

    @cached_property
    def row_lengths(self) -> Indices:
        return np.asarray(np.count_nonzero(self.entries, axis=1), dtype=np.int64)

    @cached_property
    def used_columns(self) -> Indices:
        return np.flatnonzero(self.entries.any(axis=0))

    def pattern(self) -> bytes:
        return bytes((self.entries != 0).tobytes())

    def nonzeros(self) -> Matrix:
        if self.nnz == self.entries.size:
            return self.entries.ravel()
        return np.asarray(self.entries[self.entries != 0])

    def csr(self) -> Csr:
        starts = np.concatenate([[0], np.cumsum(self.row_lengths)])
        return Csr(starts, np.nonzero(self.entries)[1], self.nonzeros())

    def dense(self) -> Matrix:
        return self.entries

    def tile(self, rows: Selection, columns: Selection) -> Matrix:
        down, across = np.asarray(rows)[:, None], np.asarray(columns)
        return np.where((down < 0) | (across < 0), 0.0, self.entries[down, across])

    def map(self, function: Callable[[Matrix], Matrix]) -> ConstantMatrix:
        return ConstantMatrix(function(self.entries))

    def describe_first(self, test: Callable[[Matrix], NDArray[np.bool_]]) -> str:
        chosen = test(self.entries)
        return describe_first(self.entries, chosen) if chosen.any() else ""


class _Sparse(ConstantMatrix):
    entries: Sparse  # with columns in order, and with no zero or repeated entry

    def __init__(self, entries: Matrix | Sparse) -> None:
        from scipy.sparse import csr_array

        self.entries = csr_array(entries)
        if not (self.entries.has_canonical_format and self.entries.data.all()):
            self.entries = self.entries.copy()
            self.entries.sum_duplicates()
            self.entries.eliminate_zeros()

    @property
    def nbytes(self) -> int:
        a = self.entries
        return int(a.indptr.nbytes + a.indices.nbytes + a.data.nbytes)

    @cached_property
    def hash(self) -> str:
        return csr_hash(self.pattern(), self.nonzeros().astype("<f8", copy=False).tobytes())

    @cached_property
    def row_lengths(self) -> Indices:
        return np.asarray(np.diff(self.entries.indptr), np.int64)

    @cached_property
    def used_columns(self) -> Indices:
        return np.flatnonzero(np.bincount(self.entries.indices))

    def pattern(self) -> bytes:
        indices = self.entries.indptr, self.entries.indices
        return csr_pattern(self.shape, *(each.astype("<u4").tobytes() for each in indices))

    def nonzeros(self) -> Matrix:
        return np.asarray(self.entries.data)

    def csr(self) -> Csr:
        a = self.entries
        return Csr(a.indptr.astype(np.int64), a.indices.astype(np.int64), a.data)

    def dense(self) -> Matrix:
        m, k = self.shape
        raise MatrixError(
            f"A is {m} x {k}, and has a dense form only up to {MAX_DENSE_SIDE} x {MAX_DENSE_SIDE}"
        )

    def tile(self, rows: Selection, columns: Selection) -> Matrix:
        down, across = np.asarray(rows, np.int64), np.asarray(columns, np.int64)
        tile: Matrix = self.entries[down.clip(0)][:, across.clip(0)].toarray()
        tile[down < 0] = tile[:, across < 0] = 0
        return tile

    def map(self, function: Callable[[Matrix], Matrix]) -> ConstantMatrix:
        a = self.entries
        return ConstantMatrix(type(a)((function(a.data), a.indices, a.indptr), a.shape))

    def describe_first(self, test: Callable[[Matrix], NDArray[np.bool_]]) -> str:
        chosen = test(self.entries.data)
        return describe_first(self.entries, chosen) if chosen.any() else ""
