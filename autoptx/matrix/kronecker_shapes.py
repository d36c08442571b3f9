"""Guesses, from a few dozen entries, the shapes of Kronecker factors that a matrix may have."""

import math
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from autoptx.dtypes import Matrix

MOST_TERMS = 4
LONGEST_LINE = 32  # the longest side of a factor whose line a thread can hold in registers
# Entries that agree to this share pass, so that a near miss is found and can be explained.
NEAR = 1e-3
_SAMPLED_ROWS, _SAMPLED_ENTRIES = 8, 48

Shape = tuple[int, int]


class Arrangement(NamedTuple):
    """So many terms, stacked or side by side, each a product of factors of these shapes."""

    terms: int
    side_by_side: bool
    shapes: tuple[Shape, ...]

    def rank(self) -> tuple[bool, int]:
        """Factors that a kernel can use come first, and then those with the fewest entries."""
        is_too_long = max(map(max, self.shapes)) > LONGEST_LINE
        return is_too_long, self.terms * sum(map(math.prod, self.shapes))


def split_blocks(a: Matrix, terms: int, side_by_side: bool) -> list[Matrix]:
    return np.split(a, terms, axis=int(side_by_side))


def likely_arrangements(a: Matrix) -> list[Arrangement]:
    """Those that the sampled entries do not rule out, the best first."""
    found = [
        Arrangement(terms, side_by_side, shapes)
        for terms in range(1, MOST_TERMS + 1)
        for side_by_side in (False, True)[: 1 + (terms > 1)]
        if a.shape[side_by_side] % terms == 0
        for shapes in _common_shapes(split_blocks(a, terms, side_by_side))
    ]
    return sorted(found, key=Arrangement.rank)


def _common_shapes(blocks: list[Matrix]) -> Iterator[tuple[Shape, ...]]:
    m, k = blocks[0].shape
    cuts = _right_factor_shapes(blocks[0])
    for block in blocks[1:]:
        cuts = cuts and cuts & _right_factor_shapes(block)
    for q, p in sorted(cuts):
        yield (m // q, k // p), (q, p)
    # X * (Y * Z) and (X * Y) * Z are two cuts of one product of three.
    for (q, p), (rows, columns) in permutations(sorted(cuts), 2):
        if q % rows == 0 and p % columns == 0:
            yield (m // q, k // p), (q // rows, p // columns), (rows, columns)


def _right_factor_shapes(block: Matrix) -> set[Shape]:
    """The shapes of Y for which the block may be the Kronecker product of some X and Y.

    An entry is then X[i] * Y[j]. Times any other entry X[r] * Y[s], it equals the product of the
    entries X[i] * Y[s] and X[r] * Y[j].
    """
    m, k = block.shape
    random = np.random.default_rng(0)
    rows = random.choice(m, min(m, _SAMPLED_ROWS), replace=False)
    if not block[rows].any():
        rows = random.permutation(np.flatnonzero(block.any(axis=1)))[:_SAMPLED_ROWS]
    if not rows.size:
        return set()
    sample = np.abs(block[rows])
    places = np.flatnonzero(sample > NEAR * sample.max(axis=1, keepdims=True))
    i, j = np.divmod(random.choice(places, min(places.size, _SAMPLED_ENTRIES), replace=False), k)
    i = rows[i]
    r = np.abs(block[:, sample.argmax() % k]).argmax()
    s = np.abs(block[r]).argmax()

    heights, widths = _divisors(m), _divisors(k)
    q, p = heights[:, None, None], widths[:, None]
    down, across = i % q - r % q, j % p - s % p
    with np.errstate(all="ignore"):
        predicted = block[i - down, j - across] * (block[r + down, s + across] / block[r, s])
        slack = NEAR * np.abs(block[i, j]) + NEAR**2 * abs(block[r, s])
        fits = (np.abs(predicted - block[i, j]) <= slack).all(axis=2)
    return {(int(heights[x]), int(widths[y])) for x, y in np.argwhere(fits)} - {(1, 1), (m, k)}


def _divisors(number: int) -> np.ndarray:
    return np.flatnonzero(number % np.arange(1, number + 1) == 0) + 1
