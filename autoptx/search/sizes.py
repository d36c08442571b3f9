"""The sizes at which a range of n is timed."""

import math
from typing import NamedTuple

from autoptx.config import read_config
from autoptx.results import Ranges


class Span(NamedTuple):
    """Kernels for low..high are timed at `n`."""

    low: int
    high: int
    n: int

    @property
    def shrunk(self) -> bool:
        """Whether it is timed below its own sizes, since they do not fit the card."""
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
