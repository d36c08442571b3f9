"""The kernels that a cache had for one problem and GPU, held so that a new n needs no lookup."""

import math
from collections.abc import Iterable

from autoptx.arrays.prepared import CallableKernel
from autoptx.lookup.choice import REACH
from autoptx.lookup.kernel import TunedKernel


class Shelf:
    """`kernels` come as `find_all` gives them, with those of the preferred alignment first."""

    def __init__(self, kernels: Iterable[TunedKernel] = ()) -> None:
        self._rows = [(*kernel.n_range, kernel, CallableKernel(kernel)) for kernel in kernels]

    def serving(self, n: int) -> CallableKernel | None:
        """The kernel that `find` gives for n."""
        launcher = self.nearest(n, REACH)
        return None if launcher and launcher.kernel.similar else launcher

    def nearest(self, n: int, reach: float = math.inf) -> CallableKernel | None:
        """The kernel whose range is nearest to n, if that is within a factor of `reach`."""
        best: CallableKernel | None = None
        least = math.inf
        for low, high, kernel, launcher in self._rows:
            if best and least <= REACH and kernel.align != best.kernel.align:
                break
            distance = low / n if n < low else n / high  # at most 1 inside the range
            if distance < least and n <= kernel.max_n:
                best, least = launcher, distance
        return best if least <= reach else None
