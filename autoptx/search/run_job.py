"""Runs one job on one GPU, from choosing its sizes to its winners."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from autoptx.cache.reader import Gpu
from autoptx.errors import AutoptxError
from autoptx.kernel import VECTOR_BYTES, PtxKernel
from autoptx.measure.cublas import CublasError
from autoptx.plan import ALGORITHMS
from autoptx.problem import Problem
from autoptx.ptxas import lost_families, ptxas_advice
from autoptx.results import Breadth, Ranges, Trial, Tuning, Winner
from autoptx.search.budget import Budget
from autoptx.search.builds import Builds
from autoptx.search.failures import GPU_FAILURES
from autoptx.search.job import Comparison, Job, Notice, OnEvent, Outcome, Progress, Started
from autoptx.search.sizes import Span, split_ranges
from autoptx.search.strategy import Strategy, search
from autoptx.search.trials import GpuTrials
from autoptx.search.workers.build_pool import Task
from autoptx.search.workers.machine import GpuWorker, Machine
from autoptx.search.workers.process import Stopped
from autoptx.tables import BareKernel, Table

_QUERY_SECONDS = 120  # ample for sending the largest A to the GPU's worker


@dataclass(frozen=True)
class Assignment:
    """The part of job number `index` that the cache cannot answer for one model of GPU.

    `ranges` are to be tuned. The `stored` winners are only timed beside the libraries.
    """

    index: int
    job: Job
    gpu: Gpu
    ranges: Ranges
    stored: tuple[Winner, ...] = ()


def run_job(assignment: Assignment, machine: Machine, worker: GpuWorker, emit: OnEvent) -> Outcome:
    """Whatever goes wrong ends this assignment alone, with an error in its outcome."""
    run = _Run(assignment, machine, worker, emit)
    try:
        outcome = run.tune()
    except Stopped:
        raise
    except AutoptxError as error:
        outcome = Outcome(assignment.job, worker.card.gpu, error=error)
    except Exception as error:
        failure = AutoptxError(f"the search failed: {error!r}")
        failure.__cause__ = error
        outcome = Outcome(assignment.job, worker.card.gpu, error=failure)
    return replace(outcome, seconds=run.budget.elapsed)


class _Run:
    def __init__(
        self, assignment: Assignment, machine: Machine, worker: GpuWorker, emit: OnEvent
    ) -> None:
        self.assignment, self.job, self.machine, self.worker, self.emit = (
            assignment,
            assignment.job,
            machine,
            worker,
            emit,
        )
        self.budget = Budget(self.job.budget_seconds)
        self.done = self.total = 0

    def tune(self) -> Outcome:
        job, card, pool = self.job, self.worker.card, self.machine.start()
        aligned = job.align >= VECTOR_BYTES
        lost = lost_families(card.driver_version, card.arch)
        builder = self.machine.parts.builder(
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
        ends = [end for pair in job.ranges for end in pair]
        counting = pool.submit(Task(builder.count, job.problem, ends, planning=True))
        largest = self.largest_n()
        spans = split_ranges(self.assignment.ranges, largest)
        reach = {span.n: span.high for span in spans}
        sizes = sorted(reach)
        self.emit(Started(self.assignment.index, job, card.gpu, tuple(sizes)))

        exhaustive = job.exhaustive or bool(job.candidates)
        strategy = Strategy.default(exhaustive=exhaustive, single_kernel=job.problem.single_kernel)
        if job.candidates:  # they are there to be compared, so they are timed alike
            strategy = replace(strategy, final_margin=math.inf)
        screened = counting.result()
        if (
            lost
            and spans
            and pool.submit(Task(builder.count_lost, job.problem, ends, planning=True)).result()
        ):
            self.report_old_assembler(fatal=not screened)
        if not exhaustive:
            screened = min(screened, strategy.shortlist + sum(strategy.refinements))
        self.total = len(sizes) * (screened + strategy.finalists)

        builds = Builds(job, builder, pool, self.worker, self.report)
        runner = GpuTrials(job, builds, self.worker, reach, self.budget, self.report)
        outcome = Outcome(job, card.gpu)
        if spans:
            outcome = self.conclude(runner, builds, spans, search(runner, sizes, strategy))
        if job.compare and not outcome.error:
            winners = (*(outcome.tuning.winners if outcome.tuning else ()), *self.assignment.stored)
            comparisons = self.compare(runner, split_ranges(job.ranges, largest), winners)
            outcome = replace(outcome, comparisons=tuple(comparisons))
        return outcome

    def largest_n(self) -> int:
        job, tasks = self.job, self.worker.tasks
        wanted = max(high for _, high in (*job.ranges, *self.assignment.ranges))
        args = job.problem, wanted, job.align
        largest = self.worker.call(tasks.largest_n, *args, timeout=_QUERY_SECONDS)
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
        if self.machine.is_news(advice):
            self.emit(Notice(f"{advice} (then tune again with --force)"))

    def conclude(
        self, runner: GpuTrials, builds: Builds, spans: list[Span], chosen: dict[int, Trial]
    ) -> Outcome:
        job, worker = self.job, self.worker
        budget = job.budget_seconds if runner.ran_out_of_time else None
        tuning = Tuning(
            problem=job.problem,
            gpu=worker.card.gpu,
            align=job.align,
            # A caller's own list must not pass for a search.
            breadth=Breadth(job.families, 0.0 if job.candidates else budget, job.exhaustive),
            winners=_merge(
                job.problem, builds, [span for span in spans if span.n in chosen], chosen
            ),
            trials=tuple(runner.trials.values()),
            copy_bytes_per_second=worker.copy_bytes_per_second,
            driver=worker.card.driver,
            assembler=str(worker.ptxas or "driver"),
        )
        missing = [span.n for span in spans if span.n not in chosen]
        error = _explain(missing[0], tuning.trials) if missing else None
        return Outcome(job, worker.card.gpu, tuning, error)

    def compare(
        self, runner: GpuTrials, spans: list[Span], winners: Sequence[Winner]
    ) -> Iterator[Comparison]:
        for n, high in {span.n: span.high for span in spans}.items():
            winner = next(each for each in winners if each.n_low <= high <= each.n_high)
            try:
                code = BareKernel(replace(winner.kernel, ptx=""), parts=(winner.cubin,))
                yield runner.on_gpu(self.worker.tasks.compare, code, n, 4)
            except (CublasError, *GPU_FAILURES) as error:
                self.report(Notice(f"no comparison with cuBLAS at n = {n}: {error}"))
                return

    def report(self, news: Notice | Trial) -> None:
        if isinstance(news, Trial):
            self.done += 1
            self.emit(
                Progress(self.assignment.index, self.done, max(self.done, self.total), news.n)
            )
        else:
            prefix = f"{self.job.label}: " if self.job.label else ""
            self.emit(replace(news, message=prefix + news.message))


def _merge(
    problem: Problem, builds: Builds, spans: list[Span], chosen: dict[int, Trial]
) -> tuple[Winner, ...]:
    """One winner for each run of touching spans with the same kernel, timed at the largest."""
    winners: list[Winner] = []
    complete: dict[str, tuple[PtxKernel, bytes]] = {}
    content = cache(Table.content)
    for span in spans:
        trial = chosen[span.n]
        assert trial.seconds is not None and trial.error is not None
        if trial.candidate not in complete:
            bare = builds.built[trial.candidate]
            complete[trial.candidate] = (
                bare.complete(problem, content),
                bare.cubin(problem, content),
            )
        kernel, cubin = complete[trial.candidate]
        low, error = span.low, trial.error
        last = winners[-1] if winners and winners[-1].kernel is kernel else None
        if last and last.n_high + 1 == low and last.shrunk == span.shrunk:
            low, error = winners.pop().n_low, max(error, last.error)
        winners.append(
            Winner(low, span.high, kernel, cubin, span.n, trial.seconds, error, span.shrunk)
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
