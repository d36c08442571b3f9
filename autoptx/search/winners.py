"""Turns the trial that won at each size into the winners that the cache stores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from autoptx.errors import AutoptxError
from autoptx.problem.kernel import PtxKernel
from autoptx.problem.results import Trial, Winner
from autoptx.problem.tables import BareKernel, Table
from autoptx.search.job import Job
from autoptx.search.sizes import Sizes, Span, are_joined


def make_winners(
    job: Job,
    sizes: Sizes,
    chosen: Mapping[int, Trial],
    confirmed: Mapping[int, Trial],
    built: Mapping[str, BareKernel],
) -> tuple[Winner, ...]:
    """One winner for each run of touching spans with the same kernel, timed at the largest."""
    content = cache(Table.content)

    @cache
    def complete(name: str) -> tuple[PtxKernel, bytes]:
        bare = built[name]
        kernel = bare.complete(job.problem, content) if job.store else replace(bare.kernel, ptx="")
        return kernel, bare.cubin(job.problem, content)

    runs: list[tuple[str, list[Span]]] = []
    verified = max(confirmed, default=sizes.cap)
    for span in sizes.spans:
        if span.n <= verified and (trial := chosen.get(min(span.n, sizes.cap))):
            if runs and runs[-1][0] == trial.candidate and are_joined(runs[-1][1][-1], span):
                runs[-1][1].append(span)
            else:
                runs.append((trial.candidate, [span]))

    winners = []
    for name, spans in runs:
        low, top = spans[0].low, spans[-1]
        searched = [chosen[min(span.n, sizes.cap)] for span in spans]
        timed = confirmed.get(top.n, searched[-1])
        error = max(trial.error or 0.0 for trial in (*searched, timed))
        assert timed.seconds is not None
        winners.append(
            Winner(low, top.high, *complete(name), timed.n, timed.seconds, error, timed.n < low)
        )
    return tuple(winners)


def explain_no_winner(n: int, trials: Sequence[Trial]) -> AutoptxError:
    failed = [trial for trial in trials if trial.seconds is None]
    failed = [trial for trial in failed if trial.n == n] or failed
    counts = ", ".join(
        f"{count} {status}" for status, count in Counter(t.status for t in failed).items()
    )
    example = f"; {failed[0].candidate}: {failed[0].detail}" if failed else ""
    return AutoptxError(f"no kernel works at n = {n} ({counts}{example})")
