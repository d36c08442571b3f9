"""The sizes at which a range of n is timed."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from autoptx.config import read_config
from autoptx.integers import round_up
from autoptx.plan import roofline
from autoptx.problem.computation import Computation, counts_of
from autoptx.problem.results import Ranges
from autoptx.problem.target import Target

# A size within these factors of the saturating one serves as the cap. They are as far apart as the
# sizes of a range, so that a range needs no extra one.
_NEAR = 0.75, 3


class Span(NamedTuple):
    """Kernels for low..high are timed at `n`."""

    low: int
    high: int
    n: int

    @property
    def shrunk(self) -> bool:
        """Whether it is timed below its own sizes, since they do not fit the card's memory."""
        return self.n < self.low


def split_ranges(ranges: Ranges, largest: int) -> list[Span]:
    """Spans in order of n that cover `ranges` exactly. None is timed above `largest`."""
    settings = read_config("search")["sizes"]
    ratio, smallest = settings["ratio"], settings["smallest"]
    spans = []
    for low, high in ranges:
        if high > largest:
            spans.append(Span(max(low, largest + 1), high, largest))
        n = high = min(high, largest)
        while low <= high:
            middle = int(n / math.sqrt(ratio))
            if middle < low or n // ratio < smallest:
                middle = low - 1
            spans.append(Span(middle + 1, high, n))
            # A multiple of 16 leaves no tail within a vector, which few columns would pay for.
            high, n = middle, max(low, n // ratio // 16 * 16)
    return sorted(spans)


class Sizes:
    """Where the candidates for some spans are compared: at each span's n, up to a `cap`.

    More columns than `saturating` only repeat the same work, so one search at the cap serves all
    spans that are far above it. Its winner is then verified and timed at each of `confirmed`.
    """

    def __init__(self, spans: Sequence[Span], saturating: int) -> None:
        self.spans = spans
        self.cap = max((span.n for span in spans), default=0)
        if self.cap > _NEAR[1] * saturating:
            near = [span.n for span in spans if _NEAR[0] <= span.n / saturating <= _NEAR[1]]
            self.cap = max(near, default=saturating)
        # For each size that is searched, in order, the largest n that it stands for.
        self.reach = {min(span.n, self.cap): span.high for span in spans}
        continued = {span for span, above in pairwise(spans) if are_joined(span, above)}
        self.confirmed = sorted({s.n for s in spans if s.n > self.cap and s not in continued})


def are_joined(below: Span, above: Span) -> bool:
    """Whether two spans make one entry of the cache, if the same kernel wins both."""
    return below.high + 1 == above.low and below.shrunk == above.shrunk


def is_large(problem: Computation) -> bool:
    large, (inputs, outputs, nonzeros, _) = read_config("search")["large"], counts_of(problem)
    return bool(nonzeros >= large["nonzeros"] or inputs + outputs >= large["sides"])


def saturating_n(problem: Computation, target: Target) -> int:
    """The columns beyond which a search would only take longer."""
    large, column = read_config("search")["large"], least_seconds(problem, target, 1)
    n = read_config("search")["sizes"]["most_seconds"] / column
    if is_large(problem):
        wide_enough = large["entries_per_sm"] * target.sm_count / counts_of(problem).outputs
        n = min(n, max(large["launch_seconds"] / column, wide_enough))
    return round_up(math.ceil(n), large["least_columns"])


def least_seconds(problem: Computation, target: Target, n: int) -> float:
    """About the time that the card's arithmetic or its memory needs for `n` columns."""
    rate = max(roofline.fma_rate(problem.dtype, target), roofline.mma_rate(problem.dtype, target))
    arithmetic = roofline.math_ns(target, counts_of(problem).nonzeros * n, rate)
    return 1e-9 * max(arithmetic, roofline.memory_ns(problem, target, n))
