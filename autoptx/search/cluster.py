"""Runs jobs on a Dask cluster that has one worker for each GPU. Only the client has the cache."""

import atexit
import threading
import uuid
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from autoptx.errors import AutoptxError, NoGpuError, UsageError
from autoptx.lookup.gpu import Gpu
from autoptx.search.job import Event, Finished, Notice, OnEvent, Outcome
from autoptx.search.run_job import Assignment, run_job
from autoptx.search.workers.machine import Machine, Parts
from autoptx.version import __version__

try:
    import distributed
except ImportError as error:
    raise UsageError("--scheduler needs Dask; `pip install distributed` gets it") from error

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 300  # a batch system may start the workers after the client

_starting = threading.Lock()


class DaskExecutor:
    """Dask gives a lost worker's jobs to another, so an outcome names the GPU that it ran on."""

    def __init__(self, parts: Parts, address: str, emit: OnEvent) -> None:
        self._parts, self._emit = parts, emit
        self._topic = f"autoptx-{uuid.uuid4().hex}"
        self._futures: list[Any] = []
        try:
            self._client: Any = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        try:
            self._workers = self._survey(address)
        except BaseException:
            self.close()
            raise
        self.gpus = list(dict.fromkeys(self._workers.values()))

    def start(self, assignments: Sequence[Assignment]) -> None:
        # Where all workers are alike, those that join later may take assignments too.
        restricted = len(self.gpus) > 1 or len(self._workers) < len(self._client.nthreads())
        for assignment in assignments:
            alike = [address for address, gpu in self._workers.items() if gpu == assignment.gpu]
            future = self._client.submit(
                partial(_run_job, self._parts, assignment),
                key=f"{self._topic}-{assignment.index}",
                priority=-assignment.index,
                **({"workers": alike, "allow_other_workers": True} if restricted else {}),
            )
            future.add_done_callback(partial(self._finish, assignment))
            self._futures.append(future)

    def cut_short(self) -> None:
        """A worker reports nothing until its search has ended, so none is waited for."""

    def close(self) -> None:
        self._client.close()

    def _survey(self, address: str) -> dict[str, Gpu]:
        try:
            self._client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise NoGpuError(f"the Dask scheduler at {address} has no workers") from None
        answers = self._client.run(_identify, self._parts, __version__, on_error="return")
        usable = {worker: gpu for worker, gpu in answers.items() if isinstance(gpu, Gpu)}
        for worker in answers.keys() - usable.keys():
            problem = f"the Dask worker at {worker} cannot tune: {answers[worker]}"
            if not usable:
                raise NoGpuError(problem)
            self._emit(Notice(problem))
        return usable

    def _finish(self, assignment: Assignment, future: Any) -> None:
        try:
            outcome, notices = future.result()
        except BaseException as error:  # a cancelled future too must end its assignment
            why = "its scheduler was lost or cancelled it" if future.cancelled() else repr(error)
            failure = AutoptxError(f"the cluster could not finish this job: {why}")
            outcome, notices = Outcome(assignment.job, assignment.gpu, error=failure), []
        future.release()
        if outcome.gpu != assignment.gpu:
            notices.append(
                Notice(f"a job meant for {assignment.gpu.name} ran on {outcome.gpu.name}")
            )
        for notice in notices:
            self._emit(notice)
        self._emit(Finished(assignment.index, outcome))


def _identify(parts: Parts, version: str) -> Gpu:
    if version != __version__:
        raise UsageError(f"it has autoptx {__version__}, and the client {version}")
    return parts.gpu_tasks(0).describe().gpu


def _run_job(parts: Parts, assignment: Assignment) -> tuple[Outcome, list[Notice]]:
    events: list[Event] = []
    with _starting:
        machine = _machine(parts)
    outcome = run_job(assignment, machine, machine.workers[0], events.append)
    return outcome, [event for event in events if isinstance(event, Notice)]


@cache
def _machine(parts: Parts) -> Machine:
    """The processes of this Dask worker, which serve all its assignments and end with it."""
    machine = Machine(parts, [0])
    machine.start()
    atexit.register(machine.close)
    return machine
