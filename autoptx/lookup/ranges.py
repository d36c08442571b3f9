"""Arithmetic on inclusive ranges of n."""

from collections.abc import Iterable

Range = tuple[int, int]


def join_ranges(ranges: Iterable[Range], reach: int = 1) -> tuple[Range, ...]:
    """In order, and joined where they touch, or lie within a factor of `reach` of each other."""
    joined: list[Range] = []
    for low, high in sorted(ranges):
        if joined and low <= max(joined[-1][1] + 1, joined[-1][1] * reach):
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return tuple(joined)


def subtract_ranges(ranges: Iterable[Range], taken: Iterable[Range]) -> tuple[Range, ...]:
    """The parts of `ranges` that lie outside all of `taken`."""
    left = list(ranges)
    for start, end in taken:
        halves = (((low, min(high, start - 1)), (max(low, end + 1), high)) for low, high in left)
        left = [(low, high) for pair in halves for low, high in pair if low <= high]
    return tuple(left)
