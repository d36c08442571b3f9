"""Finds the kernels of one matrix in a cache, and deals with a miss."""

import sys
import threading
import warnings
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from autoptx import gpu, search
from autoptx.arrays.prepared import CallableKernel
from autoptx.arrays.shelf import Shelf
from autoptx.lookup.baselines import nearest_baseline
from autoptx.lookup.choice import REACH
from autoptx.lookup.errors import CacheError, Damage, Miss
from autoptx.lookup.find import Cache
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.key import MAX_N
from autoptx.lookup.paths import FilePath
from autoptx.lookup.words import format_ranges
from autoptx.matrix.constant import ConstantMatrix
from autoptx.options import make_problem, parse_sizes
from autoptx.problem.results import Ranges

# How far past the sizes that missed the second search goes, and a later one. With no margin, an n
# that keeps growing would start a search each time it doubled.
_MARGIN, _WIDE_MARGIN = 4, 32
_WIDE_MARGIN_LIMIT = 2**21  # more columns than this take long to time, and much memory


@dataclass(frozen=True)
class OperatorSettings:
    """The arguments of `Operator`, checked."""

    cache: str | bytes | None  # None is the default cache of the machine that loads a pickle
    on_miss: str
    budget_seconds: float | None
    label: str
    n: Ranges = ()
    spool: str | None = None


@dataclass
class _Known:
    """What has been learnt about one set of options on one device."""

    shelf: Shelf = field(default_factory=Shelf)
    missed: list[int] = field(default_factory=list)  # each n that was tuned, or was done without

    def has_missed_near(self, n: int) -> bool:
        return any(other <= REACH * n and n <= REACH * other for other in self.missed)


class KernelSource:
    """The kernels of one matrix. Threads may share it: while one tunes, others that miss wait."""

    def __init__(self, matrix: ConstantMatrix, cache: Cache, settings: OperatorSettings) -> None:
        self._matrix, self._settings = matrix, settings
        # After the user's own come the results that could not be written to it.
        self._caches = [cache]
        self._known: dict[Hashable, _Known] = {}
        self._lock = threading.Lock()

    def launcher(
        self, device: int, n: int, options: dict[str, Any], capturing: bool = False
    ) -> CallableKernel | None:
        """The kernel for n on a device, or None if the array library is to multiply.

        While a graph is being captured nothing is tuned, and a kernel for any n will do.
        """
        key, on_miss = (device, *options.items()), self._settings.on_miss
        known = self._known.get(key) or self._known.setdefault(key, _Known())
        if launcher := known.shelf.serving(n):
            return launcher
        if on_miss in ("tune", "raise") or not known.has_missed_near(n):
            with self._lock:
                if launcher := self._look_up(known, device, n, options, capturing):
                    return launcher
        return known.shelf.nearest(n) if on_miss == "nearest" else None

    def _look_up(
        self, known: _Known, device: int, n: int, options: dict[str, Any], capturing: bool
    ) -> CallableKernel | None:
        """Read the cache, which another process may have added to, and do as `on_miss` says."""
        model, on_miss = gpu.list_gpus()[device], self._settings.on_miss
        known.shelf = self._read_shelf(model, n, options)
        if launcher := known.shelf.serving(n):
            return launcher
        cannot_tune = on_miss == "tune" and capturing
        if self._settings.spool or on_miss == "raise" or cannot_tune:
            try:  # only a lookup of n itself tells the spool, and gives the command to run
                return CallableKernel(self._find(self._caches[0], model, n, options))
            except Miss as miss:
                if on_miss == "raise":
                    raise
                if cannot_tune:
                    return known.shelf.nearest(n) or _refuse_in_capture(miss)
        if on_miss == "tune":
            self._tune(device, _ranges_to_tune(self._settings.n, [*known.missed, n]), options)
            known.shelf = self._read_shelf(model, n, options)
            launcher = known.shelf.serving(n)
            launcher = launcher or CallableKernel(self._find(self._caches[-1], model, n, options))
        known.missed.append(n)
        return launcher

    def _read_shelf(self, model: Gpu, n: int, options: dict[str, Any]) -> Shelf:
        kernels, similar = [], self._settings.on_miss == "nearest"
        for cache in self._caches:
            with suppress(Miss):
                try:
                    a = self._matrix.entries
                    kernels += cache.find_all(a, gpu=model, similar=similar, **options)
                except Damage:  # it may be in the kernel of another range
                    kernels.append(self._find(cache, model, n, options))
        return Shelf(kernels)

    def _find(self, cache: Cache, model: Gpu, n: int, options: dict[str, Any]) -> TunedKernel:
        label = self._settings.label or "MATRIX"
        return cache.find(self._matrix.entries, n, gpu=model, label=label, **options)

    def _tune(self, device: int, ranges: Ranges, options: dict[str, Any]) -> None:
        settings, (m, k) = self._settings, self._matrix.shape
        problem = make_problem(self._matrix, **options)
        job = search.Job(
            problem, ranges, budget_seconds=settings.budget_seconds, label=settings.label
        )
        what = f"a {m} x {k} matrix for {options['dtype']} and n = {format_ranges(ranges)}"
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


def _ranges_to_tune(declared: Ranges, missed: Sequence[int]) -> Ranges:
    """What to search after these misses, of which the last is the one to mend."""
    low, high = min(missed), max(missed)
    if len(missed) == 1:
        return parse_sizes([*declared, low])
    if len(missed) == 2:
        return ((max(1, low // _MARGIN), min(_MARGIN * high, MAX_N)),)
    top = max(_MARGIN * high, min(_WIDE_MARGIN * high, _WIDE_MARGIN_LIMIT))
    return ((1, min(top, MAX_N)),)


def _refuse_in_capture(miss: Miss) -> NoReturn:
    advice = "nothing is tuned during a graph capture, so multiply once before it"
    raise Miss(f"{miss.reason}, and {advice}", miss.command) from None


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
