"""Hands out the jobs that the cache cannot answer, and stores their results as they come."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from queue import SimpleQueue
from typing import Literal, Protocol

from autoptx.cache.reader import MAX_N, Gpu
from autoptx.cache.store import Store
from autoptx.errors import UsageError
from autoptx.gpu import list_gpus
from autoptx.options import parse_sizes
from autoptx.results import Breadth, Winner
from autoptx.search.job import Event, Finished, Job, OnEvent, Outcome
from autoptx.search.local import LocalExecutor
from autoptx.search.run_job import Assignment
from autoptx.search.workers.machine import Parts

Devices = Sequence[int] | Literal["all"] | None


class Executor(Protocol):
    """Runs assignments in the background, and emits `Finished` once for each."""

    gpus: list[Gpu]  # the models that it has

    def start(self, assignments: Sequence[Assignment]) -> None: ...

    def close(self) -> None: ...


def tune_jobs(
    jobs: Sequence[Job],
    *,
    cache: str | os.PathLike[str] | None = None,
    devices: Devices = None,
    scheduler: str | None = None,
    on_event: OnEvent | None = None,
    parts: Parts | None = None,
) -> list[Outcome]:
    """Tune every job on each model of GPU among `devices`, or among a Dask scheduler's workers.

    Returns an outcome for each job and model, in the order of `jobs`; an event's `index` is a
    place in that list. A job that fails has the error in its outcome. `on_event` is called in
    the caller's thread, and `Finished` comes only once the result is in the cache.
    """
    events: SimpleQueue[Event] = SimpleQueue()
    notify = on_event or (lambda _: None)
    with (
        Store(cache) as store,
        closing(_make_executor(parts or Parts(), devices, scheduler, events.put)) as executor,
    ):
        pairs = [(job, gpu) for job in jobs for gpu in executor.gpus]
        assignments = [_assign(store, index, *pair) for index, pair in enumerate(pairs)]
        needed = [
            assignment for assignment in assignments if assignment.ranges or assignment.stored
        ]
        if any(assignment.ranges and assignment.job.store for assignment in needed):
            store.check_writable()
        for assignment in assignments:
            if not (assignment.ranges or assignment.stored):
                events.put(Finished(assignment.index, Outcome(assignment.job, assignment.gpu)))
        if needed:
            executor.start(needed)
        return _gather(store, assignments, events, notify)


def _make_executor(
    parts: Parts, devices: Devices, scheduler: str | None, emit: OnEvent
) -> Executor:
    if scheduler:
        from autoptx.search.cluster import DaskExecutor

        return DaskExecutor(parts, scheduler, emit)
    if isinstance(devices, str):
        devices = range(len(list_gpus()))
    if devices is not None and not devices:
        raise UsageError("no device was given")
    return LocalExecutor(parts, list(dict.fromkeys(devices or [0])), emit)


def _assign(store: Store, index: int, job: Job, gpu: Gpu) -> Assignment:
    if not job.store:
        return Assignment(index, job, gpu, job.ranges)
    key, ranges = (job.problem, gpu, job.align), job.ranges
    if job.problem.single_kernel:  # one kernel must also serve the n that were tuned before
        before = store.winners(*key, ((1, MAX_N),))
        ranges = parse_sizes([*ranges, *(entry.n_range for entry in before)])
    if not (job.force or job.candidates):
        breadth = Breadth(job.families, job.budget_seconds, job.exhaustive)
        ranges = store.uncovered(*key, ranges, breadth)
    stored = [
        Winner(*entry.n_range, *store.code(entry), entry.timed_n, entry.seconds, entry.error)
        for entry in (store.winners(*key, job.ranges) if job.compare else ())
    ]
    return Assignment(index, job, gpu, ranges, tuple(stored))


def _gather(
    store: Store, assignments: list[Assignment], events: SimpleQueue[Event], notify: OnEvent
) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}

    def keep(event: Finished) -> Finished:
        # An outcome from another machine holds a copy of the job.
        outcome = replace(event.outcome, job=assignments[event.index].job)
        if outcome.tuning and outcome.job.store:
            store.save(outcome.tuning, outcome.job.label)
        outcomes[event.index] = outcome
        return Finished(event.index, outcome)

    event = None
    try:
        while len(outcomes) < len(assignments):
            event = events.get()
            notify(keep(event) if isinstance(event, Finished) else event)
    except (KeyboardInterrupt, SystemExit):
        for late in [event, *(events.get() for _ in range(events.qsize()))]:
            if isinstance(late, Finished) and late.index not in outcomes:
                keep(late)
        raise
    return [outcomes[assignment.index] for assignment in assignments]
