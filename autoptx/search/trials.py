"""Builds and tries the candidates that the strategy asks for, and names every way they fail."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, TypeVar

from autoptx.config import read_config
from autoptx.gpu import CudaError
from autoptx.gpu.buffers import BATCH, Case
from autoptx.ptxas import AssemblerError
from autoptx.results import Status, Trial
from autoptx.search.job import Job, Notice
from autoptx.search.strategy import UNSAFE, Ask, Request
from autoptx.search.workers.build_pool import Pool, Task
from autoptx.search.workers.build_tasks import Builder, Pick
from autoptx.search.workers.machine import GpuWorker
from autoptx.search.workers.process import ProcessDied, ProcessHung, Stopped
from autoptx.tables import BareKernel

T = TypeVar("T")

GPU_FAILURES = (CudaError, ProcessDied, ProcessHung, MemoryError)

_REPORTED = {Status.WRONG: "gave a wrong answer", Status.FAULT: "faulted", Status.HANG: "hung"}

_POLL_SECONDS = 0.05
_SCREENING_SHARE = 0.85  # of a budget; the rest is for the finalists
# What a trial's time limit allows for: a card with little FP64 that multiplies every zero too.
_SLOWEST_FLOPS = 2e11
_SLOWEST_BYTES_PER_SECOND = 2e10
_LAUNCHES_PER_TRIAL = 16


@dataclass(frozen=True)
class Limits:
    """`configs/search.toml` explains each."""

    cut_ratio: float
    cut_seconds: float
    straggler_seconds: float
    straggler_ratio: float
    assembly_seconds: float
    hang_seconds: float


class GpuLab:
    """One job on one GPU. `reach` gives, for each timed size, the largest n that it stands for."""

    def __init__(
        self,
        job: Job,
        builder: Builder,
        pool: Pool,
        worker: GpuWorker,
        reach: dict[int, int],
        started: float,
        report: Callable[[Notice | Trial], None],
    ) -> None:
        self._job, self._builder, self._pool, self._worker = job, builder, pool, worker
        self._reach, self._started, self._report = reach, started, report
        self._limits = Limits(**read_config("search")["limits"])
        self.picks: dict[str, Pick] = {}
        self.built: dict[str, BareKernel] = {}
        self.trials: dict[Request, Trial] = {}
        self.ran_out_of_time = False
        self._unbuilt: dict[str, tuple[Status, str]] = {}
        self._originals: dict[object, str] = {}
        self._verified: set[str] = set()
        self._unsafe: set[str] = set()
        self._best: dict[int, float] = {}
        self._build_seconds: list[float] = []

    def propose(self, asks: Sequence[Ask]) -> list[list[str]]:
        if self._should_stop():
            return [[] for _ in asks]
        task = Task(self._builder.propose, self._job.problem, asks, planning=True)
        proposals = self._pool.submit(task).result()
        self.picks |= {pick.candidate.name: pick for picks in proposals for pick in picks}
        return [[pick.candidate.name for pick in picks] for picks in proposals]

    def screen(self, requests: Sequence[Request], *, needed: bool = False) -> list[Trial]:
        before = set(self.trials)
        sizes: dict[str, list[int]] = {}
        for name, n in requests:
            sizes.setdefault(name, []).append(n)
        ready = [name for name in sizes if name in self.built or name in self._unbuilt]
        building = {self._submit(name): name for name in sizes if name not in ready}
        try:
            while (ready or building) and (needed or not self._should_stop()):
                if not ready:
                    ready = self._collect(building)
                elif not sizes[ready[0]]:
                    del ready[0]
                else:
                    self._try(ready[0], sizes[ready[0]].pop(0))
        finally:
            for task in building:
                self._pool.abandon(task)
        return [trial for request, trial in self.trials.items() if request not in before]

    def final(self, names: Sequence[str], n: int) -> list[Trial]:
        if self._should_stop(share=1):
            return []
        try:
            trials = self.on_gpu(
                self._worker.station.final, [*map(self._code, names)], n, len(names)
            )
        except GPU_FAILURES as error:
            if len(names) > 1:  # one at a time, to learn which of them it was
                return [trial for name in names for trial in self.final([name], n)]
            trials = [self._trial(names[0], n, *_name_failure(error))]
        for index, trial in enumerate(trials):
            if trial.error is not None:
                first = self.trials[trial.candidate, n].error or 0.0
                trials[index] = replace(trial, error=max(trial.error, first))
            self._record(trials[index])
        return trials

    def on_gpu(self, method: Callable[..., T], code: Any, n: int, kernels: int, *args: Any) -> T:
        """Call a station's method, with a time limit that suits so many kernels at `n`."""
        problem = self._job.problem
        column = 2 * problem.m * problem.k / _SLOWEST_FLOPS
        column += 8 * (problem.m + problem.k) / _SLOWEST_BYTES_PER_SECOND
        # Few columns take as long as many, and the awkward cases have many.
        launch = column * max(n, 4096) * (BATCH if problem.batch else 1)
        timeout = self._limits.hang_seconds + kernels * _LAUNCHES_PER_TRIAL * launch
        case = Case(n, self._job.align)
        return self._worker.call(method, problem, code, case, *args, timeout=timeout)

    def _should_stop(self, share: float = _SCREENING_SHARE) -> bool:
        """The budget ends a search only once there is a kernel to store."""
        budget = self._job.budget_seconds
        late = budget is not None and time.monotonic() - self._started > share * budget
        stop = late and bool(self._verified - self._unsafe)
        self.ran_out_of_time |= stop
        return stop

    def _submit(self, name: str) -> Task[BareKernel]:
        candidate, memory = self.picks[name]
        timeout = self._limits.assembly_seconds
        return self._pool.submit(
            Task(self._builder.build, self._job.problem, candidate, memory=memory, timeout=timeout)
        )

    def _collect(self, building: dict[Task[BareKernel], str]) -> list[str]:
        """Wait a moment, then take from `building` one that has ended or takes too long."""
        wait(building, _POLL_SECONDS, FIRST_COMPLETED)
        patience = self._patience()
        for task, name in building.items():
            if task.done():
                self._accept(name, task)
            elif task.seconds > patience:
                self._pool.abandon(task)
                self._unbuilt[name] = Status.ASSEMBLER_FAILED, f"given up after {patience:.0f} s"
            else:
                continue
            return [building.pop(task)]
        return []

    def _patience(self) -> float:
        limits = self._limits
        if self._job.exhaustive or self._job.candidates or not self._verified - self._unsafe:
            return math.inf
        return max(limits.straggler_seconds, limits.straggler_ratio * median(self._build_seconds))

    def _accept(self, name: str, task: Task[BareKernel]) -> None:
        try:
            built = task.result()
        except Stopped:
            raise
        except Exception as error:
            self._reject(name, error)
            return
        if not built.parts:
            try:
                assemble, timeout = self._worker.station.assemble, self._limits.assembly_seconds
                cubin = self._worker.call(assemble, built.kernel.ptx, timeout=timeout)
            except GPU_FAILURES as error:
                self._reject(name, error)
                return
            built = built.with_cubin(cubin)
        self.built[name] = built
        self._build_seconds.append(task.seconds)

    def _reject(self, name: str, error: Exception) -> None:
        status, detail = _name_failure(error)
        if status is not Status.OUT_OF_MEMORY:
            status = Status.ASSEMBLER_FAILED
        if not isinstance(error, (AssemblerError, *GPU_FAILURES)):
            detail = f"the generator raised {error!r}"
            self._report(Notice(f"{name} was left out: {detail}"))
        self._unbuilt[name] = status, detail

    def _try(self, name: str, n: int) -> None:
        if name in self._unsafe or (name, n) in self.trials:
            return
        if name in self._unbuilt:
            self._record(self._trial(name, n, *self._unbuilt[name]))
            return
        launch = self.built[name].kernel.launch
        original = self._originals.setdefault((self.built[name].parts, launch), name)
        max_n = launch.max_n
        if original != name:
            self._record(self._trial(name, n, Status.DUPLICATE, f"the same binary as {original}"))
            self._try(original, n)
        elif max_n < self._reach[n]:
            self._record(self._trial(name, n, Status.LAUNCH_FAILED, f"n is limited to {max_n}"))
        else:
            self._record(self._screen_one(name, n))

    def _screen_one(self, name: str, n: int) -> Trial:
        give_up = self._limits.cut_ratio * self._best.get(n, math.inf) + self._limits.cut_seconds
        first_time = name not in self._verified
        try:
            screen = self._worker.station.screen
            trial = self.on_gpu(screen, self._code(name), n, 1, first_time, give_up)
        except GPU_FAILURES as error:
            return self._trial(name, n, *_name_failure(error))
        if trial.seconds is not None:
            self._verified.add(name)
            self._best[n] = min(trial.seconds, self._best.get(n, math.inf))
        return trial

    def _code(self, name: str) -> BareKernel:
        built = self.built[name]
        return replace(built, kernel=replace(built.kernel, ptx=""))  # the worker needs no text

    def _trial(self, name: str, n: int, status: Status, detail: str) -> Trial:
        return Trial(name, self.picks[name].candidate.families, n, status, detail=detail)

    def _record(self, trial: Trial) -> None:
        name = trial.candidate
        self.trials[name, trial.n] = trial
        self._report(trial)
        if trial.status in UNSAFE:
            self._unsafe.add(name)
        if what := _REPORTED.get(trial.status):
            message = f"{name} {what} and was dropped: {trial.detail}"
            self._report(Notice(message, alarm=trial.status is Status.WRONG))


def _name_failure(error: Exception) -> tuple[Status, str]:
    match error:
        case MemoryError() | CudaError(out_of_memory=True) | ProcessDied(killed=True):
            status = Status.OUT_OF_MEMORY
        case ProcessHung():
            status = Status.HANG
        case CudaError(sticky=False):
            status = Status.LAUNCH_FAILED
        case _:
            status = Status.FAULT
    return status, str(error)
