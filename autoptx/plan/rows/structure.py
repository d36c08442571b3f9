"""What the rows algorithm needs to know of A. Each fact is worked out once, when first needed.

A *band* is what one sum runs over: one row for FMA, or eight rows in a run for tensor cores.
Its *entries* are the columns in which any of its rows has a nonzero.
"""

from functools import cache, cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.integers import ceil_div
from autoptx.matrix.constant import Csr, Indices
from autoptx.problem.product import Problem

_SAMPLED_NONZEROS = 1 << 16
_MOST_CODES = 256  # a code is one byte
_FEWEST_CODED_NONZEROS = 1 << 17  # a smaller table is read in less time than a look-up takes
# Rows are local if this many in a run use each of their columns this often.
_LOCAL_ROWS, _LOCAL_REUSE = 64, 1.25


class Bands(NamedTuple):
    """Band i has the entries `columns[starts[i]:starts[i + 1]]`, which increase."""

    starts: Indices
    columns: Indices


class Histogram(NamedTuple):
    """About `counts[i]` bands have `lengths[i]` entries. The lengths increase."""

    lengths: Indices
    counts: Matrix

    @property
    def entries(self) -> float:
        return float(self.lengths @ self.counts)

    @property
    def longest(self) -> int:
        return int(self.lengths[-1])


class Structure:
    def __init__(self, csr: Csr, shape: tuple[int, int]) -> None:
        self.csr, (self.m, self.k) = csr, shape
        self.bands, self.histogram = cache(self._bands), cache(self._histogram)

    @property
    def nnz(self) -> int:
        return len(self.csr.columns)

    def _bands(self, height: int) -> Bands:
        if height == 1:
            return Bands(self.csr.starts, self.csr.columns)
        return self._merge(np.arange(ceil_div(self.m, height)), height)

    def reuse(self, height: int) -> float:
        """How many of a band's rows use each of its entries, on average."""
        return max(1.0, self.nnz / max(1.0, self.histogram(height).entries))

    @property
    def is_local(self) -> bool:
        """Whether neighbouring rows share enough of B that they should stay together."""
        return self.reuse(_LOCAL_ROWS) >= _LOCAL_REUSE

    @cached_property
    def reordered_rows(self) -> Indices:
        """The place of each row, if rows are sorted by the most used of their columns.

        On graphs, this shares as much of B as reverse Cuthill-McKee does, and A may have any shape.
        """
        starts, columns, _ = self.csr
        ranks = _ranks(-np.bincount(columns, minlength=self.k))
        filled, keys = np.flatnonzero(np.diff(starts)), np.full(self.m, self.k)
        keys[filled] = np.minimum.reduceat(ranks[columns], starts[filled])
        return _ranks(keys)

    @cached_property
    def few_values(self) -> Matrix | None:
        """The distinct nonzeros in order, if there are so few that a byte should stand for each."""
        values = self.csr.values
        if self.nnz < _FEWEST_CODED_NONZEROS:
            return None
        if len(np.unique(values[:: self.nnz // (8 * _MOST_CODES)])) > _MOST_CODES:
            return None
        distinct = np.unique(values)
        return distinct if len(distinct) <= _MOST_CODES else None

    def _histogram(self, height: int) -> Histogram:
        """Exact for single rows, and from a sample for the taller bands of a large matrix."""
        if height == 1:
            lengths, counts = np.unique(np.diff(self.csr.starts), return_counts=True)
            return Histogram(lengths, counts.astype(np.float64))
        nonzeros = np.diff(self._band_starts(height))
        # Bands are drawn in proportion to their nonzeros, so that a few long ones are not missed.
        wanted = max(8, len(nonzeros) * _SAMPLED_NONZEROS // max(1, self.nnz))
        chances = np.minimum(1, wanted * (nonzeros + 1) / (self.nnz + len(nonzeros)))
        if wanted >= len(nonzeros):
            chances[:] = 1
        drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
        lengths, which = np.unique(np.diff(self._merge(drawn, height).starts), return_inverse=True)
        return Histogram(lengths, np.asarray(np.bincount(which, 1 / chances[drawn]), np.float64))

    def _band_starts(self, height: int) -> Indices:
        return np.append(self.csr.starts[:-1:height], self.nnz)

    def _merge(self, bands: Indices, height: int) -> Bands:
        """The entries of some bands."""
        starts = self._band_starts(height)
        sizes = starts[bands + 1] - starts[bands]
        columns = self.csr.columns[np.repeat(starts[bands], sizes) + positions(sizes)]
        firsts = np.arange(len(bands) + 1) * self.k
        keys = np.sort(np.repeat(firsts[:-1], sizes) + columns)
        keys = keys[np.diff(keys, prepend=-1) != 0]
        return Bands(np.searchsorted(keys, firsts), keys % self.k)


_structures: WeakKeyDictionary[Problem, Structure] = WeakKeyDictionary()


def structure_of(problem: Problem) -> Structure:
    if problem not in _structures:
        _structures[problem] = Structure(problem.rounded.csr(), problem.a.shape)
    return _structures[problem]


def _ranks(keys: Indices) -> Indices:
    """Where each key comes, once they are sorted."""
    ranks = np.empty_like(keys)
    ranks[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return ranks


def positions(sizes: Indices) -> Indices:
    """Counts from zero within each of some runs: sizes 2 and 3 give 0, 1, 0, 1, 2."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes))
