"""Launches a kernel on arrays that have been checked."""

import threading
from collections.abc import Callable, Iterable

from autoptx.arrays.views import OverlapCheck, check_aligned
from autoptx.gpu.code import PackedArguments
from autoptx.gpu.contexts import KernelCode, context_on
from autoptx.gpu.streams import ordered_stream
from autoptx.lookup.kernel import TunedKernel
from autoptx.problem.operands import signature_of

Factors = tuple[float, ...]  # those of alpha and beta that a kernel takes at run time


class CallableKernel:
    """What all calls of one kernel share, whatever their shapes."""

    def __init__(self, kernel: TunedKernel) -> None:
        self.kernel, self.code = kernel, KernelCode(kernel)
        self.signature = signature = signature_of(kernel.shape, kernel.options)
        self.element_sizes = signature.b[0].element.size, signature.c[0].element.size


class PreparedCall:
    """A launch on arrays of fixed shapes, strides and types. Only b's and c's addresses vary.

    `sizes` are the integers that follow those, from n on. A c that is new needs no `apart`.
    """

    def __init__(
        self,
        kernel: CallableKernel,
        device: int,
        sizes: tuple[int, ...],
        items: int,
        apart: OverlapCheck | None,
    ) -> None:
        self._launch, self.device, self._sizes = kernel.code.launch, device, sizes
        self._grid, self._apart = kernel.kernel.launch.grid(sizes[0], items), apart
        self._limits = kernel.element_sizes + ((apart.below, apart.above) if apart else (0, 0))
        self._arguments = PackedArguments((0, 0, *sizes), (0,) * len(kernel.signature.factors))
        self._arguments_lock = threading.Lock()

    def launch(self, b: int, c: int, stream: int, factors: Factors = ()) -> None:
        """Launch on the arrays at the addresses `b` and `c`."""
        b_size, c_size, below, above = self._limits
        if b % b_size or c % c_size or below < c - b < above:  # the quick form of this check
            self._check_addresses(b, c)
        arguments = self._arguments
        with self._arguments_lock:
            arguments.integers[0], arguments.integers[1] = b, c
            if factors:
                for place, factor in enumerate(factors):
                    arguments.doubles[place] = factor
            self._launch(self.device, self._grid, stream, arguments.address)

    def launch_in_order(
        self, b: int, c: int, requested: int | None, named: Iterable[int | None], factors: Factors
    ) -> None:
        """The same, for arrays that each name a stream of their own."""
        with context_on(self.device), ordered_stream(requested, named) as stream:
            self.launch(b, c, stream, factors)

    def bind(
        self, b: int, c: int, stream: Callable[[], int], factors: Factors
    ) -> Callable[[], None]:
        """A function that does what `launch` does, with no checks, on whatever `stream` returns."""
        self._check_addresses(b, c)
        arguments = PackedArguments((b, c, *self._sizes), factors)
        launch, device, grid = self._launch, self.device, self._grid
        return lambda: launch(device, grid, stream(), arguments.address)

    def _check_addresses(self, b: int, c: int) -> None:
        for name, address, size in zip("bc", (b, c), self._limits[:2], strict=True):
            check_aligned(name, address, size)
        if self._apart:
            self._apart(b, c)
