"""Finds the kernels of one matrix in a cache, and deals with a miss."""

import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from autoptx import gpu, search
from autoptx.api import Cache, Kernel
from autoptx.lookup.baselines import nearest_baseline
from autoptx.lookup.errors import CacheError, Miss
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.key import options_key
from autoptx.lookup.paths import FilePath
from autoptx.matrix.constant import ConstantMatrix
from autoptx.options import make_problem


@dataclass(frozen=True)
class OperatorSettings:
    """The arguments of `Operator`, checked."""

    cache: FilePath | bytes | None
    on_miss: str
    budget_seconds: float | None
    label: str


class KernelSource:
    """The kernels of one matrix. Threads may share it: while one tunes, the others wait."""

    def __init__(self, matrix: Callable[[], ConstantMatrix], settings: OperatorSettings) -> None:
        self._matrix, self._settings = matrix, settings
        # After the user's own come the results that could not be written to it.
        self._caches = [Cache(settings.cache)]
        self._found: dict[tuple[Gpu, str], list[Kernel]] = defaultdict(list)
        self._lock = threading.Lock()

    def kernel(
        self, device: int, n: int, options: dict[str, Any], capturing: bool = False
    ) -> Kernel | None:
        """The kernel for n on a device, or None if the array library is to multiply.

        While a graph is being captured nothing is tuned, and a kernel for any n will do.
        """
        model, on_miss = gpu.list_gpus()[device], self._settings.on_miss
        with self._lock:
            try:
                kernel = self._find(model, n, options, nearest=capturing and on_miss == "tune")
                if capturing or not (kernel.inaccurate and on_miss == "tune"):
                    return kernel
            except Miss as miss:
                if on_miss == "library":
                    return None
                if on_miss == "raise":
                    raise
                if capturing:
                    advice = "nothing is tuned during a graph capture, so multiply once before it"
                    raise Miss(f"{miss.reason}, and {advice}", miss.command) from None
            self._tune(device, n, options)
            return self._find(model, n, options, nearest=False)

    def _find(self, model: Gpu, n: int, options: dict[str, Any], nearest: bool) -> Kernel:
        found = self._found[model, options_key(**options)]
        for kernel in found:
            if kernel.n_range[0] <= n <= kernel.n_range[1]:
                return kernel
        request = {"gpu": model, "nearest": nearest, "label": self._settings.label or "MATRIX"}

        def look_in(cache: Cache) -> Kernel:
            kernel = cache.find(self._matrix().entries, n, **request, **options)
            if kernel.in_range and not kernel.inaccurate:
                found.append(kernel)
            return kernel

        for cache in self._caches[:0:-1]:
            with suppress(Miss):
                return look_in(cache)
        return look_in(self._caches[0])

    def _tune(self, device: int, n: int, options: dict[str, Any]) -> None:
        settings, (m, k) = self._settings, self._matrix().shape
        problem = make_problem(self._matrix(), **options)
        job = search.Job(
            problem, ((n, n),), budget_seconds=settings.budget_seconds, label=settings.label
        )
        what = f"a {m} x {k} matrix for {options['dtype']} and n = {n:,}"
        print(f"autoptx: tuning {what}, which takes some seconds", file=sys.stderr, flush=True)
        if path := self._caches[0].path:
            try:
                return _run(job, path, device)
            except CacheError as error:
                warnings.warn(f"the kernel is kept in memory only: {error}", RuntimeWarning, 2)
        with TemporaryDirectory() as folder:
            scratch = Path(folder, "cache.sqlite")
            _run(job, scratch, device)
            self._caches.append(Cache(scratch.read_bytes()))


def _run(job: search.Job, path: FilePath, device: int) -> None:
    def report(event: search.Event) -> None:
        # The other notices are mostly that the GPU is in use, which it is by the caller.
        if isinstance(event, search.Notice) and event.alarm:
            warnings.warn(event.message, RuntimeWarning, stacklevel=1)

    (outcome,) = search.tune_jobs([job], cache=path, devices=[device], on_event=report)
    if outcome.error:
        raise outcome.error


def cublas_is_faster(kernel: Kernel, n: int) -> bool:
    """Whether cuBLAS, which is an array library's dense product, beat the kernel near this n."""
    baseline = nearest_baseline((one for one in kernel.baselines if one.library == "cuBLAS"), n)
    return bool(baseline and baseline.library_wins)
