"""Finds the fastest form of one function in a cache, and deals with a miss."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from autoptx import gpu, search
from autoptx.arrays.kernel_source import (
    OperatorSettings,
    cublas_is_faster,
    is_near_any,
    ranges_to_tune,
    refuse_in_capture,
)
from autoptx.arrays.kernel_store import KernelStore
from autoptx.arrays.prepared import CallableKernel
from autoptx.arrays.shelf import Shelf
from autoptx.errors import NoGpuError
from autoptx.lookup.errors import Miss
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.kernel import TunedKernel
from autoptx.options import lookup_arguments
from autoptx.problem.forms import Form, Stage, forms
from autoptx.problem.function import Function
from autoptx.problem.indices import Indices
from autoptx.problem.results import Ranges
from autoptx.search.forms import next_forms, timed_forms, typical_target, why_unfit

Pick = Callable[[Shelf, int], CallableKernel | None]
GetIndices = Callable[[], Indices] | None


class Choice(NamedTuple):
    """A form with a kernel for each stage. `times` has every form that could have been chosen."""

    form: Form
    kernels: list[CallableKernel]
    times: dict[Form, float]
    lost_to_cublas: list[TunedKernel]  # among the plain products of any form


@dataclass
class _Known:
    """What has been learnt on one device. Stages are known by their keys."""

    model: Gpu
    shelves: dict[tuple[str, str], Shelf] = field(default_factory=dict)
    missed: list[int] = field(default_factory=list)  # each n that was tuned, or was done without
    failures: dict[Form, str] = field(default_factory=dict)


class FormSource:
    """Threads may share it: while one tunes, the others wait."""

    def __init__(self, function: Function, store: KernelStore, settings: OperatorSettings) -> None:
        self.forms = forms(function)
        self._function, self._store, self._settings = function, store, settings
        self._known: dict[int, _Known] = {}
        self._lock = threading.Lock()

    def choose(
        self, device: int, n: int, capturing: bool = False, indices: GetIndices = None
    ) -> Choice | None:
        """None if the array library is to evaluate the function. Only a search needs `indices`."""
        on_miss = self._settings.on_miss
        with self._lock:
            if device not in self._known:
                self._known[device] = _Known(gpu.list_gpus()[device])
            known = self._known[device]
            if not self._is_served(known, n) and (
                on_miss in ("tune", "raise") or not is_near_any(n, known.missed)
            ):
                self._read_shelves(known, n)
                if not self._is_served(known, n):
                    self._miss(known, device, n, capturing, indices)
            choice = self._fastest(known, n, Shelf.serving)
            if on_miss == "nearest" or (on_miss == "tune" and capturing):
                return choice or self._fastest(known, n, Shelf.nearest)
            return choice

    def failures(self, device: int) -> dict[Form, str]:
        """Why the search of a form ended without a kernel."""
        return self._known[device].failures

    def _is_served(self, known: _Known, n: int) -> bool:
        """Plain products may be in the cache for other reasons, and must not prevent a search."""
        choice = self._fastest(known, n, Shelf.serving)
        if not choice or self._settings.on_miss != "tune":
            return bool(choice)
        for form in self.forms:
            if form in choice.times:
                break
            if not (form in known.failures or why_unfit(form, typical_target(known.model))):
                return False
        return True

    def _miss(
        self, known: _Known, device: int, n: int, capturing: bool, indices: GetIndices
    ) -> None:
        on_miss = self._settings.on_miss
        cannot_tune = on_miss == "tune" and capturing
        if self._settings.spool or on_miss == "raise" or cannot_tune:
            try:
                self._store.find(self._function, {}, known.model, n)
                self._read_shelves(known, n)  # another process has just tuned it
            except Miss as miss:
                if on_miss == "raise":
                    raise
                if cannot_tune and not self._fastest(known, n, Shelf.nearest):
                    refuse_in_capture(miss, "call the function")
        if not cannot_tune:
            known.missed.append(n)
            if on_miss == "tune":
                ranges = ranges_to_tune(self._settings.n, known.missed)
                self._tune(known, device, n, ranges, indices() if indices else None)

    def _tune(
        self, known: _Known, device: int, n: int, ranges: Ranges, indices: Indices | None
    ) -> None:
        settings, target, searched = self._settings, typical_target(known.model), set[Form]()

        def winner(stage: Stage, size: int) -> TunedKernel | None:
            launcher = known.shelves[stage.key].nearest(size, reach=1)
            return launcher.kernel if launcher else None

        while wanted := next_forms(
            [form for form in self.forms if form not in known.failures], target, winner, ranges
        ):
            if searched.issuperset(wanted):  # their kernels do not reach the end of a range
                break
            searched.update(wanted)
            stages = {stage.key: stage for form in wanted for stage in form.stages}
            jobs = [
                search.Job(
                    stage.problem,
                    ranges,
                    budget_seconds=settings.budget_seconds,
                    label=settings.label,
                    indices=indices and indices.for_stage(stage),
                )
                for stage in stages.values()
            ]
            names = " and ".join(form.name for form in wanted)
            what = f"{settings.label}, {names}, for {self._function.dtype.name}"
            errors = dict(zip(stages, self._store.tune(jobs, device, what), strict=True))
            self._read_shelves(known, n)
            for form in wanted:
                if error := next(filter(None, (errors[x.key] for x in form.stages)), None):
                    if isinstance(error, NoGpuError):
                        raise error
                    known.failures[form] = str(error)
                    message = f"{settings.label} cannot run {form.name}, so it may be slow: {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _read_shelves(self, known: _Known, n: int) -> None:
        problems = {stage.key: stage.problem for form in self.forms for stage in form.stages}
        known.shelves = {
            key: self._store.shelf(*lookup_arguments(problem), known.model, n)
            for key, problem in problems.items()
        }

    def _fastest(self, known: _Known, n: int, pick: Pick) -> Choice | None:
        found = {key: kernel for key, shelf in known.shelves.items() if (kernel := pick(shelf, n))}
        winners = {key: each.kernel for key, each in found.items()}
        if not (times := timed_forms(self.forms, lambda stage, _: winners.get(stage.key), n)):
            return None
        form = min(times, key=times.__getitem__)
        lost = [kernel for kernel in winners.values() if cublas_is_faster(kernel, n)]
        return Choice(form, [found[stage.key] for stage in form.stages], times, lost)
