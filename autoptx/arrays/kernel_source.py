"""Finds the kernels of one matrix in a cache, and deals with a miss."""

import sys
import threading
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from autoptx import gpu, search
from autoptx.arrays.launcher import ArrayLauncher
from autoptx.lookup.baselines import nearest_baseline
from autoptx.lookup.errors import CacheError, Miss
from autoptx.lookup.find import Cache
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.key import options_key
from autoptx.lookup.paths import FilePath
from autoptx.matrix.constant import ConstantMatrix
from autoptx.options import make_problem


@dataclass(frozen=True)
class OperatorSettings:
    """The arguments of `Operator`, checked."""

    cache: str | bytes | None  # None is the default cache of the machine that loads a pickle
    on_miss: str
    budget_seconds: float | None
    label: str


class KernelSource:
    """The kernels of one matrix. Threads may share it: while one tunes, the others wait."""

    def __init__(self, matrix: ConstantMatrix, cache: Cache, settings: OperatorSettings) -> None:
        self._matrix, self._settings = matrix, settings
        # After the user's own come the results that could not be written to it.
        self._caches = [cache]
        self._found: dict[tuple[Gpu, str], list[ArrayLauncher]] = defaultdict(list)
        self._lock = threading.Lock()

    def launcher(
        self, device: int, n: int, options: dict[str, Any], capturing: bool = False
    ) -> ArrayLauncher | None:
        """The kernel for n on a device, or None if the array library is to multiply.

        While a graph is being captured nothing is tuned, and a kernel for any n will do.
        """
        model, on_miss = gpu.list_gpus()[device], self._settings.on_miss
        with self._lock:
            try:
                return self._find(model, n, options, nearest=capturing and on_miss == "tune")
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

    def _find(self, model: Gpu, n: int, options: dict[str, Any], nearest: bool) -> ArrayLauncher:
        found = self._found[model, options_key(**options)]
        for launcher in found:
            if launcher.kernel.n_range[0] <= n <= launcher.kernel.n_range[1]:
                return launcher
        label = self._settings.label or "MATRIX"
        request: dict[str, Any] = options | {"gpu": model, "nearest": nearest, "label": label}

        def look_in(cache: Cache) -> ArrayLauncher:
            launcher = ArrayLauncher(cache.find(self._matrix.entries, n, **request))
            if launcher.kernel.in_range:
                found.append(launcher)
            return launcher

        for cache in self._caches[:0:-1]:
            with suppress(Miss):
                return look_in(cache)
        return look_in(self._caches[0])

    def _tune(self, device: int, n: int, options: dict[str, Any]) -> None:
        settings, (m, k) = self._settings, self._matrix.shape
        problem = make_problem(self._matrix, **options)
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


def cublas_is_faster(kernel: TunedKernel, n: int) -> bool:
    """Whether cuBLAS, which is an array library's dense product, beat the kernel near this n."""
    baseline = nearest_baseline((one for one in kernel.baselines if one.library == "cuBLAS"), n)
    return bool(baseline and baseline.library_wins)
