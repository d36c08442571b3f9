"""Finds kernels for a solver's products, tunes those that miss, and keeps count."""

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
from autoptx.pyfr.ranks import RankCache

_EXCLUSIVE_ADVICE = (
    "device {} is in exclusive-process mode, so nothing can be tuned while PyFR holds it; use "
    "`autoptx pyfr run --record-misses DIR`, and afterwards `autoptx tune --pending DIR`"
)


@dataclass(eq=False)
class Need:
    """One distinct product. Once it `is_settled`, it has its kernel or will get none."""

    label: str
    a: Matrix
    n: int
    options: dict[str, Any]
    kernel: TunedKernel | None = None
    is_settled: bool = False


class Tally(NamedTuple):
    """Counts of distinct products. A missed sum is no fallback: its terms may have kernels."""

    hits: int = 0
    misses: int = 0
    tuned: int = 0
    fallbacks: int = 0

    def __str__(self) -> str:
        return (
            f"hits: {self.hits}, misses: {self.misses} ({self.tuned} tuned), "
            f"fallbacks to PyFR: {self.fallbacks}"
        )


class Supplier:
    """Gives each product its kernel. With `spool`, a miss is recorded there and not tuned.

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
        self._say, self._budget, self._similar = say, budget, similar
        self._ranks: RankCache | None = None
        self.tally = Tally()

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
        """Look up each product, and tune all misses in one search, which keeps every core busy."""
        needs = [need for need in dict.fromkeys(needs) if not need.is_settled]
        if not needs:
            return
        gpu = list_gpus()[device]
        if self._cache.spool or self._budget is not None:
            self._look_up(needs, gpu)
        missing = [need for need in needs if not need.kernel]
        stored = tuned = 0
        if missing and not self._cache.spool:
            outcomes = self._tune(missing, device)
            self._look_up(missing, gpu)
            stored = sum(outcome.cached for outcome in outcomes)
            tuned = sum(outcome.tuning is not None for outcome in outcomes)
            if not tuned and any(outcome.error for outcome in outcomes) and is_exclusive(device):
                self._say(_EXCLUSIVE_ADVICE.format(device))
        for need in needs:
            need.is_settled = True
        misses = len(missing) - stored
        fallbacks = sum(not need.kernel and "b_rows" not in need.options for need in needs)
        counts = len(needs) - misses, misses, tuned, fallbacks
        self.tally = Tally(*map(sum, zip(self.tally, counts, strict=True)))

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
                self._say(f"{need.label} takes the kernel tuned on {need.kernel.gpu}")

    def _find(self, cache: Cache, need: Need, gpu: Gpu) -> TunedKernel | None:
        try:
            return cache.find(need.a, need.n, gpu=gpu, similar=self._similar, **need.options)
        except Miss:
            return None

    def _tune(self, needs: Sequence[Need], device: int) -> list[search.Outcome]:
        jobs = []
        for need in needs:
            try:
                problem, sizes = make_problem(need.a, **need.options), ((need.n, need.n),)
            except AutoptxError as error:
                self._say(f"cannot tune {need.label}: {error}")
            else:
                jobs.append(
                    search.Job(problem, sizes, budget_seconds=self._budget, label=need.label)
                )
        cache = self._cache.path
        return search.tune_jobs(jobs, cache=cache, devices=[device], on_event=self._report)

    def _report(self, event: search.Event) -> None:
        if isinstance(event, search.Finished) and event.outcome.tuning and self._ranks:
            self._ranks.share(event.outcome.tuning, event.outcome.job.label)
        if isinstance(event, search.Started):
            self._say(f"tuning {event.job.label} for n = {event.sizes[-1]}")
        elif isinstance(event, search.Finished) and event.outcome.error:
            self._say(f"cannot tune {event.outcome.job.label}: {event.outcome.error}")
        # The other notices are mostly that the GPU is in use, which it is by the idle solver.
        elif isinstance(event, search.Notice) and event.alarm:
            self._say(event.message)
