"""The constant matrix A, as all that comes after the readers sees it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from autoptx.cache.reader import matrix_hash
from autoptx.dtypes import Matrix

Indices = NDArray[np.int64]


class Csr(NamedTuple):
    """Row i has `values[starts[i]:starts[i + 1]]`, in those `columns`, which increase."""

    starts: Indices
    columns: Indices
    values: Matrix


class ConstantMatrix:
    """A real matrix of finite doubles that never changes."""

    def __init__(self, entries: Matrix) -> None:
        self._entries = entries

    def __reduce__(self) -> tuple[type["ConstantMatrix"], tuple[Matrix]]:
        return type(self), (self._entries,)  # what has been worked out is not sent along

    @property
    def shape(self) -> tuple[int, int]:
        m, k = self._entries.shape
        return m, k

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._entries.nbytes

    @cached_property
    def hash(self) -> str:
        """What the cache knows it by."""
        return matrix_hash(self.shape, (self._entries + 0.0).astype("<f8", copy=False).tobytes())

    @cached_property
    def row_lengths(self) -> Indices:
        """The nonzeros in each row."""
        return np.asarray(np.count_nonzero(self._entries, axis=1), dtype=np.int64)

    @property
    def nnz(self) -> int:
        return int(self.row_lengths.sum())

    @cached_property
    def used_columns(self) -> Indices:
        """The columns that have a nonzero."""
        return np.flatnonzero(self._entries.any(axis=0))

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest entry."""
        return float(self._entries.min()), float(self._entries.max())

    @property
    def largest(self) -> float:
        """The greatest magnitude."""
        return max(map(abs, self.extremes))

    def nonzeros(self) -> Matrix:
        """Row by row."""
        return np.asarray(self._entries[self._entries != 0])

    def csr(self) -> Csr:
        starts = np.concatenate([[0], np.cumsum(self.row_lengths)])
        return Csr(starts, np.nonzero(self._entries)[1], self.nonzeros())

    def dense(self) -> Matrix:
        """Every entry. The array must not be written to."""
        return self._entries

    def tile(self, rows: ArrayLike | Sequence[int], columns: ArrayLike | Sequence[int]) -> Matrix:
        """The entries in some rows and columns. A negative index stands for zeros."""
        down, across = np.asarray(rows)[:, None], np.asarray(columns)
        return np.where((down < 0) | (across < 0), 0.0, self._entries[down, across])

    def map(self, function: Callable[[Matrix], Matrix]) -> "ConstantMatrix":
        """Apply an elementwise function that leaves zero as it is."""
        return ConstantMatrix(function(self._entries))

    def __matmul__(self, b: Matrix) -> Matrix:
        return self._entries @ b
