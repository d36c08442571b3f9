"""A matrix as the list of entries that a coordinate file gives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.matrix.checks import Sparse, is_small


class Entries(NamedTuple):
    """`values` at `places`, which increase. Row i, column j is the place `i * k + j`."""

    shape: tuple[int, int]
    places: NDArray[np.int64]
    values: Matrix

    @classmethod
    def summed(cls, shape: tuple[int, int], places: NDArray[np.int64], values: Matrix) -> "Entries":
        """From entries in any order. Repeated ones add up, in the order given."""
        order = np.argsort(places, kind="stable")
        places, values = places[order], values[order]
        is_first = np.diff(places, prepend=-1) > 0
        sums = np.zeros(np.count_nonzero(is_first))
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(sums, np.cumsum(is_first) - 1, values)
        return cls(shape, places[is_first], sums)

    def matrix(self) -> Matrix | Sparse:
        """A dense array, or a CSR array if a side is over 4096."""
        m, k = self.shape
        if is_small(self.shape):
            a = np.zeros(m * k)
            a[self.places] = self.values
            return a.reshape(m, k)
        from scipy.sparse import csr_array

        starts = np.searchsorted(self.places, np.arange(m + 1) * k).astype(np.int32)
        return csr_array((self.values, (self.places % k).astype(np.int32), starts), self.shape)
