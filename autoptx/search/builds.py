"""Has the pool list and assemble one job's candidates, and keeps what comes of each."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from statistics import median

from autoptx.assembler.ptxas import AssemblerError
from autoptx.errors import NoGpuError
from autoptx.problem.results import Status
from autoptx.problem.tables import BareKernel
from autoptx.search.failures import GPU_FAILURES, name_failure
from autoptx.search.job import Job, Notice
from autoptx.search.limits import limit
from autoptx.search.strategy import Ask
from autoptx.search.workers.build_pool import Pool, Task
from autoptx.search.workers.build_tasks import Builder, Pick
from autoptx.search.workers.machine import GpuWorker

_POLL_SECONDS = 0.05  # how soon a slow assembly or the end of the budget is noticed


class Builds:
    """Candidates by name. One that has been started ends up in `built` or in `failed`."""

    def __init__(
        self,
        job: Job,
        builder: Builder,
        pool: Pool,
        worker: GpuWorker,
        report: Callable[[Notice], None],
    ) -> None:
        self._job, self._builder, self._pool, self._worker = job, builder, pool, worker
        self._report = report
        self.picks: dict[str, Pick] = {}
        self.built: dict[str, BareKernel] = {}
        self.failed: dict[str, tuple[Status, str]] = {}
        self.running: dict[Task[BareKernel], str] = {}
        self._build_seconds: list[float] = []

    def propose(self, asks: Sequence[Ask], should_stop: Callable[[], bool]) -> list[list[str]]:
        """Names for each ask, or none if `should_stop` says so before the planning has ended."""
        task = Task(self._builder.propose, self._job.problem, asks, planning=True)
        self._pool.submit(task)
        while not wait([task], _POLL_SECONDS).done:
            if should_stop():
                self._pool.abandon(task)
                return [[] for _ in asks]
        proposals = task.result()
        self.picks |= {pick.candidate.name: pick for picks in proposals for pick in picks}
        return [[pick.candidate.name for pick in picks] for picks in proposals]

    def has_ended(self, name: str) -> bool:
        return name in self.built or name in self.failed

    def start(self, name: str) -> None:
        candidate, memory = self.picks[name]
        problem, timeout = self._job.problem, limit("assembly_seconds")
        task = Task(self._builder.build, problem, candidate, memory=memory, timeout=timeout)
        self.running[self._pool.submit(task)] = name

    def is_waiting(self) -> bool:
        """Whether `collect` would have to wait."""
        return not any(task.done() for task in self.running)

    def abandon_running(self) -> None:
        for task in self.running:
            self._pool.abandon(task)
        self.running.clear()

    def collect(self, *, may_give_up: bool) -> list[str]:
        """Wait a moment, and name at most one build that has ended or has been given up as slow."""
        wait(self.running, _POLL_SECONDS, FIRST_COMPLETED)
        patience = self._patience() if may_give_up else math.inf
        for task, name in self.running.items():
            if task.done():
                self._accept(name, task)
            elif task.seconds > patience:
                self._pool.abandon(task)
                self.failed[name] = Status.ASSEMBLER_FAILED, f"given up after {patience:.0f} s"
            else:
                continue
            return [self.running.pop(task)]
        return []

    def _patience(self) -> float:
        if self._job.exhaustive or self._job.candidates:
            return math.inf
        usual = median(self._build_seconds)
        return max(limit("straggler_seconds"), limit("straggler_ratio") * usual)

    def _accept(self, name: str, task: Task[BareKernel]) -> None:
        try:
            built = task.result()
            if not built.parts:
                assemble, timeout = self._worker.tasks.assemble, limit("assembly_seconds")
                cubin = self._worker.call(assemble, built.kernel.ptx, timeout=timeout)
                built = built.with_cubin(cubin)
        except NoGpuError:
            raise
        except Exception as error:
            self._reject(name, error)
        else:
            self.built[name] = built
            self._build_seconds.append(task.seconds)

    def _reject(self, name: str, error: Exception) -> None:
        status, detail = name_failure(error)
        if status is not Status.OUT_OF_MEMORY:
            status = Status.ASSEMBLER_FAILED
        if not isinstance(error, (AssemblerError, *GPU_FAILURES)):
            detail = f"the generator raised {error!r}"
            self._report(Notice(f"{name} was left out: {detail}"))
        self.failed[name] = status, detail
