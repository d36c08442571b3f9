"""Hands out the jobs that the cache cannot answer, and stores their results as they come."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from queue import SimpleQueue
from typing import Literal, Protocol

from autoptx.cache.reader import Gpu
from autoptx.cache.store import Store
from autoptx.errors import UsageError
from autoptx.gpu import list_gpus
from autoptx.options import MAX_N, parse_sizes
from autoptx.results import Breadth, Winner
from autoptx.search.job import Event, Finished, Job, OnEvent, Outcome
from autoptx.search.local import LocalCrew
from autoptx.search.run_job import Order
from autoptx.search.workers.machine import Parts

Devices = Sequence[int] | Literal["all"] | None


class Crew(Protocol):
    """Carries out orders in the background, and emits `Finished` once for each."""

    gpus: list[Gpu]  # the models that it has

    def start(self, orders: Sequence[Order]) -> None: ...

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
        closing(_hire(parts or Parts(), devices, scheduler, events.put)) as crew,
    ):
        pairs = [(job, gpu) for job in jobs for gpu in crew.gpus]
        orders = [_make_order(store, index, *pair) for index, pair in enumerate(pairs)]
        needed = [order for order in orders if order.ranges or order.stored]
        if any(order.ranges for order in needed):
            store.check_writable()
        for order in orders:
            if not (order.ranges or order.stored):
                events.put(Finished(order.index, Outcome(order.job, order.gpu)))
        if needed:
            crew.start(needed)
        return _gather(store, orders, events, notify)


def _hire(parts: Parts, devices: Devices, scheduler: str | None, emit: OnEvent) -> Crew:
    if scheduler:
        from autoptx.search.cluster import DaskCrew

        return DaskCrew(parts, scheduler, emit)
    if isinstance(devices, str):
        devices = range(len(list_gpus()))
    if devices is not None and not devices:
        raise UsageError("no device was given")
    return LocalCrew(parts, list(dict.fromkeys(devices or [0])), emit)


def _make_order(store: Store, index: int, job: Job, gpu: Gpu) -> Order:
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
    return Order(index, job, gpu, ranges, tuple(stored))


def _gather(
    store: Store, orders: list[Order], events: SimpleQueue[Event], notify: OnEvent
) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}

    def keep(event: Finished) -> Finished:
        # An outcome from another machine holds a copy of the job.
        outcome = replace(event.outcome, job=orders[event.index].job)
        if outcome.tuning:
            store.save(outcome.tuning, outcome.job.label)
        outcomes[event.index] = outcome
        return Finished(event.index, outcome)

    event = None
    try:
        while len(outcomes) < len(orders):
            event = events.get()
            notify(keep(event) if isinstance(event, Finished) else event)
    except (KeyboardInterrupt, SystemExit):
        for late in [event, *(events.get() for _ in range(events.qsize()))]:
            if isinstance(late, Finished) and late.index not in outcomes:
                keep(late)
        raise
    return [outcomes[order.index] for order in orders]
