"""Finds kernels for a solver's products and functions, tunes those that miss, and keeps count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from autoptx import search
from autoptx.dtypes import Matrix
from autoptx.errors import AutoptxError
from autoptx.gpu import is_exclusive, list_gpus
from autoptx.lookup.errors import Miss
from autoptx.lookup.find import Cache
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.paths import FilePath
from autoptx.options import make_problem
from autoptx.problem.function import Function
from autoptx.pyfr.ranks import RankCache

_EXCLUSIVE_ADVICE = (
    "device {} is in exclusive-process mode, so nothing can be tuned while PyFR holds it; use "
    "`autoptx pyfr run --record-misses DIR`, and afterwards `autoptx tune --pending DIR`"
)


@dataclass(eq=False)
class Need:
    """One distinct product or function. Once it `is_settled`, it has its kernel or will get none.

    `failure` says why a search for a function found nothing. No other search is then made.
    """

    label: str
    a: Matrix | Function
    n: int
    options: dict[str, Any]
    kernel: TunedKernel | None = None
    is_settled: bool = False
    failure: str = ""

    @property
    def falls_back(self) -> bool:
        """Whether PyFR's kernel serves it. The parts of a sum or a function may have kernels."""
        return not (self.kernel or "b_rows" in self.options or isinstance(self.a, Function))


class Tally(NamedTuple):
    """Counts of distinct kernels, and then of distinct runs."""

    hits: int = 0
    misses: int = 0
    tuned: int = 0
    fallbacks: int = 0
    fused: int = 0
    unfused: int = 0

    def __str__(self) -> str:
        return (
            f"hits: {self.hits}, misses: {self.misses} ({self.tuned} tuned), "
            f"fallbacks to PyFR: {self.fallbacks}, "
            f"runs fused: {self.fused} of {self.fused + self.unfused}"
        )

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(self, other, strict=True)))


class Supplier:
    """Gives each need its kernel. With `spool`, a miss is recorded there and not tuned.

    `budget` is the seconds of search for a miss. With None, the search is the default one, and
    also replaces any winner of a narrower search. `similar` is that of a lookup.
    """

    def __init__(
        self,
        cache: FilePath | None,
        say: Callable[[str], None],
        *,
        budget: float | None = None,
        spool: FilePath | None = None,
        similar: bool = False,
    ) -> None:
        self._cache = Cache(cache, spool=spool)
        self.say, self._budget, self._similar = say, budget, similar
        self._ranks: RankCache | None = None
        self.tally = Tally()
        self.runs: list[str] = []  # for each, whether it is fused, and why

    def join(self, world: Any) -> None:
        """Leave the cache file to the first rank of an MPI communicator. All ranks call this."""
        if world.size > 1 and self._cache.path and not self._cache.spool:
            self._ranks = RankCache(self._cache.path, world)
            self._cache = Cache(self._ranks.path)

    def store_arrivals(self) -> None:
        """Store what other ranks have tuned so far, so that a run that is killed keeps it."""
        if self._ranks:
            self._ranks.store_arrivals()

    def leave(self) -> None:
        """Wait until the results of all ranks are stored. All ranks call this."""
        if self._ranks:
            self._ranks.close()
            self._ranks = None

    def settle(self, needs: Sequence[Need], device: int) -> None:
        """Look up each need, and tune all misses in one search, which keeps every core busy."""
        needs = [need for need in dict.fromkeys(needs) if not need.is_settled]
        if not needs:
            return
        gpu = list_gpus()[device]
        if self._cache.spool or self._budget is not None:
            self._look_up(needs, gpu)
        missing = [need for need in needs if not (need.kernel or need.failure)]
        stored = tuned = 0
        if missing and not self._cache.spool:
            outcomes = self._tune(missing, device)
            self._look_up(missing, gpu)
            stored = sum(outcome.cached for outcome in outcomes)
            tuned = sum(outcome.tuning is not None for outcome in outcomes)
            if not tuned and any(outcome.error for outcome in outcomes) and is_exclusive(device):
                self.say(_EXCLUSIVE_ADVICE.format(device))
        for need in needs:
            need.is_settled = True
        # A function that cannot be tuned counts only as a run that is not fused.
        counted = [need for need in needs if need.kernel or not need.failure]
        misses = sum(need in counted for need in missing) - stored
        fallbacks = sum(need.falls_back for need in needs)
        self.tally = self.tally.plus(Tally(len(counted) - misses, misses, tuned, fallbacks))

    def count_run(self, name: str, is_fused: bool, reason: str) -> None:
        self.runs.append(f"{'fused' if is_fused else 'not fused'}: {name}: {reason}")
        self.tally = self.tally.plus(Tally(fused=is_fused, unfused=not is_fused))

    def is_faster_apart(self, whole: Need, terms: Sequence[Need]) -> bool:
        """Whether the cache has kernels for a sum's terms that together beat the sum's own.

        A term may be a tensor product, which the sum is not. Nothing is tuned or recorded.
        """
        if not whole.kernel:
            return False
        seconds = 0.0
        for term in terms:
            kernel = self._find(Cache(self._cache.path), term, whole.kernel.gpu)
            if not kernel or kernel.timed_n != whole.kernel.timed_n:
                return False
            seconds += kernel.seconds
        return seconds < whole.kernel.seconds

    def _look_up(self, needs: Sequence[Need], gpu: Gpu) -> None:
        for need in needs:
            need.kernel = self._find(self._cache, need, gpu)
            if need.kernel and need.kernel.similar:
                self.say(f"{need.label} takes the kernel tuned on {need.kernel.gpu}")

    def _find(self, cache: Cache, need: Need, gpu: Gpu) -> TunedKernel | None:
        try:
            return cache.find(need.a, need.n, gpu=gpu, similar=self._similar, **need.options)
        except Miss:
            return None

    def _tune(self, needs: Sequence[Need], device: int) -> list[search.Outcome]:
        jobs: dict[Need, search.Job] = {}
        for need in needs:
            a, sizes = need.a, ((need.n, need.n),)
            try:
                problem = a if isinstance(a, Function) else make_problem(a, **need.options)
            except AutoptxError as error:
                self.say(f"cannot tune {need.label}: {error}")
            else:
                jobs[need] = search.Job(
                    problem, sizes, budget_seconds=self._budget, label=need.label
                )
        outcomes = search.tune_jobs(
            list(jobs.values()), cache=self._cache.path, devices=[device], on_event=self._report
        )
        for need, outcome in zip(jobs, outcomes, strict=True):
            if outcome.error and isinstance(need.a, Function):
                need.failure = str(outcome.error)
        return outcomes

    def _report(self, event: search.Event) -> None:
        if isinstance(event, search.Finished) and event.outcome.tuning and self._ranks:
            self._ranks.share(event.outcome.tuning, event.outcome.job.label)
        if isinstance(event, search.Started):
            self.say(f"tuning {event.job.label} for n = {event.sizes[-1]}")
        elif isinstance(event, search.Finished) and event.outcome.error:
            if not isinstance(event.outcome.job.problem, Function):  # which need not be fused
                self.say(f"cannot tune {event.outcome.job.label}: {event.outcome.error}")
        # The other notices are mostly that the GPU is in use, which it is by the idle solver.
        elif isinstance(event, search.Notice) and event.alarm:
            self.say(event.message)
