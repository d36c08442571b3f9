"""A matrix as the list of entries that a sparse file gives."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoptx.matrix.checks import Sparse, is_small


class Entries(NamedTuple):
    """`values` at `places`, which increase. Row i, column j is the place `i * k + j`."""

    shape: tuple[int, int]
    places: NDArray[np.int64]
    values: NDArray[Any]

    @classmethod
    def summed(
        cls, shape: tuple[int, int], places: NDArray[np.int64], values: NDArray[Any]
    ) -> "Entries":
        """From entries in any order. Repeated ones add up, in the order given."""
        order = np.argsort(places, kind="stable")
        places, values = places[order], values[order]
        is_first = np.diff(places, prepend=-1) > 0
        # True + True is True, as in SciPy; other sums must not wrap in a narrow type.
        wide = bool if values.dtype == bool else np.result_type(values, np.float64)
        sums = np.zeros(np.count_nonzero(is_first), wide)
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(sums, np.cumsum(is_first) - 1, values)
        return cls(shape, places[is_first], sums)

    def matrix(self) -> NDArray[Any] | Sparse:
        """A dense array, or a CSR array if a side is over 4096."""
        m, k = self.shape
        if is_small(self.shape):
            a = np.zeros(m * k, self.values.dtype)
            a[self.places] = self.values
            return a.reshape(m, k)
        from scipy.sparse import csr_array

        starts = np.searchsorted(self.places, np.arange(m + 1) * k).astype(np.int32)
        return csr_array((self.values, (self.places % k).astype(np.int32), starts), self.shape)
