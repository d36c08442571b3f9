"""Carries out one job on one GPU, from its ladder of sizes to its winners."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from autoptx.cache.reader import Gpu
from autoptx.errors import AutoptxError
from autoptx.gpu.cublas import CublasError
from autoptx.kernel import VECTOR_BYTES, PtxKernel
from autoptx.plan import ALGORITHMS
from autoptx.problem import Problem
from autoptx.ptxas import lost_families, ptxas_advice
from autoptx.results import Breadth, Ranges, Trial, Tuning, Winner
from autoptx.search.job import Comparison, Job, Notice, OnEvent, Outcome, Progress, Started
from autoptx.search.sizes import Rung, make_ladder
from autoptx.search.strategy import Strategy, search
from autoptx.search.trials import GPU_FAILURES, GpuLab
from autoptx.search.workers.build_pool import Task
from autoptx.search.workers.machine import GpuWorker, Rig
from autoptx.search.workers.process import Stopped
from autoptx.tables import BareKernel, Table

_QUERY_SECONDS = 120


@dataclass(frozen=True)
class Order:
    """What is left to do of a job: tune `ranges`. The `stored` winners are only compared."""

    index: int
    job: Job
    gpu: Gpu
    ranges: Ranges
    stored: tuple[Winner, ...] = ()


def carry_out(order: Order, rig: Rig, worker: GpuWorker, emit: OnEvent) -> Outcome:
    """Whatever goes wrong ends this order alone, with an error in its outcome."""
    run = _Run(order, rig, worker, emit)
    try:
        outcome = run.tune()
    except Stopped:
        raise
    except AutoptxError as error:
        outcome = Outcome(order.job, worker.card.gpu, error=error)
    except Exception as error:
        failure = AutoptxError(f"the search failed: {error!r}")
        failure.__cause__ = error
        outcome = Outcome(order.job, worker.card.gpu, error=failure)
    return replace(outcome, seconds=time.monotonic() - run.started)


class _Run:
    def __init__(self, order: Order, rig: Rig, worker: GpuWorker, emit: OnEvent) -> None:
        self.order, self.job, self.rig, self.worker, self.emit = order, order.job, rig, worker, emit
        self.started = time.monotonic()
        self.done = self.total = 0

    def tune(self) -> Outcome:
        job, card, pool = self.job, self.worker.card, self.rig.start()
        aligned = job.align >= VECTOR_BYTES
        lost = lost_families(card.driver_version, card.arch)
        builder = self.rig.parts.builder(
            card.target,
            card.arch,
            self.worker.ptxas,
            job.families,
            job.candidates,
            aligned,
            lost,
            (*ALGORITHMS, *job.algorithms),
        )
        # The candidates are listed while the GPU's worker starts.
        ends = [end for span in job.ranges for end in span]
        counting = pool.submit(Task(builder.count, job.problem, ends, planning=True))
        largest = self.largest_n()
        rungs = make_ladder(self.order.ranges, largest)
        reach = {rung.n: rung.high for rung in rungs}
        sizes = sorted(reach)
        self.emit(Started(self.order.index, job, card.gpu, tuple(sizes)))

        exhaustive = job.exhaustive or bool(job.candidates)
        strategy = Strategy.default(exhaustive=exhaustive, single_kernel=job.problem.single_kernel)
        if job.candidates:  # they are there to be compared, so they are timed alike
            strategy = replace(strategy, final_margin=math.inf)
        screened = counting.result()
        if (
            lost
            and rungs
            and pool.submit(Task(builder.count_lost, job.problem, ends, planning=True)).result()
        ):
            self.report_old_assembler(fatal=not screened)
        if not exhaustive:
            screened = min(screened, strategy.shortlist + sum(strategy.refinements))
        self.total = len(sizes) * (screened + strategy.finalists)

        lab = GpuLab(job, builder, pool, self.worker, reach, self.started, self.report)
        outcome = Outcome(job, card.gpu)
        if rungs:
            outcome = self.conclude(lab, rungs, search(lab, sizes, strategy))
        if job.compare and not outcome.error:
            winners = (*(outcome.tuning.winners if outcome.tuning else ()), *self.order.stored)
            comparisons = self.compare(lab, make_ladder(job.ranges, largest), winners)
            outcome = replace(outcome, comparisons=tuple(comparisons))
        return outcome

    def largest_n(self) -> int:
        job, station = self.job, self.worker.station
        wanted = max(high for _, high in (*job.ranges, *self.order.ranges))
        args = job.problem, wanted, job.align
        largest = self.worker.call(station.largest_n, *args, timeout=_QUERY_SECONDS)
        if warning := self.worker.take_warning():
            self.emit(Notice(warning))
        if not largest:
            raise AutoptxError(f"{self.worker} has too little free memory to tune on")
        if largest < wanted:
            self.report(
                Notice(f"n above {largest} does not fit the GPU, and is timed at that size")
            )
        return largest

    def report_old_assembler(self, fatal: bool) -> None:
        advice = ptxas_advice(self.worker.card.driver_version, self.worker.card.arch)
        if fatal:
            raise AutoptxError(f"no candidate can be assembled. {advice}")
        if self.rig.is_news(advice):
            self.emit(Notice(f"{advice} (then tune again with --force)"))

    def conclude(self, lab: GpuLab, rungs: list[Rung], chosen: dict[int, Trial]) -> Outcome:
        job, worker = self.job, self.worker
        budget = job.budget_seconds if lab.ran_out_of_time else None
        tuning = Tuning(
            problem=job.problem,
            gpu=worker.card.gpu,
            align=job.align,
            # A caller's own list must not pass for a search.
            breadth=Breadth(job.families, 0.0 if job.candidates else budget, job.exhaustive),
            winners=_merge(job.problem, lab, [rung for rung in rungs if rung.n in chosen], chosen),
            trials=tuple(lab.trials.values()),
            copy_bytes_per_second=worker.copy_bytes_per_second,
            driver=worker.card.driver,
            assembler=str(worker.ptxas or "driver"),
        )
        missing = [rung.n for rung in rungs if rung.n not in chosen]
        error = _explain(missing[0], tuning.trials) if missing else None
        return Outcome(job, worker.card.gpu, tuning, error)

    def compare(
        self, lab: GpuLab, rungs: list[Rung], winners: Sequence[Winner]
    ) -> Iterator[Comparison]:
        for n, high in {rung.n: rung.high for rung in rungs}.items():
            winner = next(each for each in winners if each.n_low <= high <= each.n_high)
            try:
                code = BareKernel(replace(winner.kernel, ptx=""), parts=(winner.cubin,))
                yield lab.on_gpu(self.worker.station.compare, code, n, 4)
            except (CublasError, *GPU_FAILURES) as error:
                self.report(Notice(f"no comparison with cuBLAS at n = {n}: {error}"))
                return

    def report(self, news: Notice | Trial) -> None:
        if isinstance(news, Trial):
            self.done += 1
            self.emit(Progress(self.order.index, self.done, max(self.done, self.total), news.n))
        else:
            prefix = f"{self.job.label}: " if self.job.label else ""
            self.emit(replace(news, message=prefix + news.message))


def _merge(
    problem: Problem, lab: GpuLab, rungs: list[Rung], chosen: dict[int, Trial]
) -> tuple[Winner, ...]:
    """One winner for each run of touching rungs with the same kernel, timed at the largest."""
    winners: list[Winner] = []
    complete: dict[str, tuple[PtxKernel, bytes]] = {}
    content = cache(Table.content)
    for rung in rungs:
        trial = chosen[rung.n]
        assert trial.seconds is not None and trial.error is not None
        if trial.candidate not in complete:
            bare = lab.built[trial.candidate]
            complete[trial.candidate] = (
                bare.complete(problem, content),
                bare.cubin(problem, content),
            )
        kernel, cubin = complete[trial.candidate]
        low, error = rung.low, trial.error
        last = winners[-1] if winners and winners[-1].kernel is kernel else None
        if last and last.n_high + 1 == low and last.shrunk == rung.shrunk:
            low, error = winners.pop().n_low, max(error, last.error)
        winners.append(
            Winner(low, rung.high, kernel, cubin, rung.n, trial.seconds, error, rung.shrunk)
        )
    return tuple(winners)


def _explain(n: int, trials: Sequence[Trial]) -> AutoptxError:
    failed = [trial for trial in trials if trial.seconds is None]
    failed = [trial for trial in failed if trial.n == n] or failed
    counts = ", ".join(
        f"{count} {status}" for status, count in Counter(t.status for t in failed).items()
    )
    example = f"; {failed[0].candidate}: {failed[0].detail}" if failed else ""
    return AutoptxError(f"no kernel works at n = {n} ({counts}{example})")
