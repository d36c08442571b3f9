"""Finds the small factors of a matrix that is a Kronecker product, or a few of them in a row.

Factors are accepted only if, in every row, sum|A - product| is at most nonzeros * u * sum|A|,
where u is the unit roundoff of the sums. Adding up the row may lose as much anyway.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from autoptx.dtypes import F32, Element, Matrix
from autoptx.lookup.hashing import MAX_DENSE_SIDE
from autoptx.matrix.checks import is_small
from autoptx.matrix.constant import ConstantMatrix, Indices
from autoptx.matrix.kronecker_shapes import (
    MOST_TERMS,
    NEAR,
    Shape,
    likely_arrangements,
    split_blocks,
)

_ARRANGEMENTS_TRIED = 48  # only a matrix that is nearly an identity or constant has more
_ROWS_AT_ONCE = 32  # so that a comparison stays in the CPU's cache, and can stop early
# Factors this many roundoffs from a simpler form are tried in that form. The rule still decides.
_TIDYING_ROUNDOFFS = 256
# An f32 kernel may have an RMS error of 8 roundoffs. The factors may use up half of that.
_F32_RMS_ROUNDOFFS = 4
_LARGEST_WHOLE_NUMBER = 2**20  # beyond this, an entry is whole only for lack of fraction bits

Term = tuple[Matrix, ...]


class NotFactored(Exception):
    """A matrix has no acceptable factors. The message says why."""

    def __init__(self, message: str, is_near_miss: bool = False) -> None:
        super().__init__(message)
        self.is_near_miss = is_near_miss


@dataclass(frozen=True, eq=False)
class Factoring:
    """A as one or more terms, stacked or side by side. A term is the product of its factors.

    All terms have factors of the same shapes. A factor that terms share is the same array.
    """

    terms: tuple[Term, ...]
    side_by_side: bool

    @property
    def shapes(self) -> list[Shape]:
        return [(len(factor), factor.shape[1]) for factor in self.terms[0]]

    def rows(self, rows: Indices) -> Matrix:
        """Some rows of the matrix that it stands for. They must be in increasing order."""
        if self.side_by_side:
            return np.hstack([_product_rows(term, rows) for term in self.terms])
        owners, within = np.divmod(rows, math.prod(height for height, _ in self.shapes))
        parts = [_product_rows(self.terms[t], within[owners == t]) for t in np.unique(owners)]
        return parts[0] if len(parts) == 1 else np.vstack(parts)

    def map(self, function: Callable[[Matrix], Matrix]) -> "Factoring":
        """Apply a function to each factor."""
        terms = tuple(tuple(map(function, term)) for term in self.terms)
        return Factoring(terms, self.side_by_side)

    def describe(self) -> str:
        """Such as `2 products, stacked: (8x8, I8), (I8, 8x8)`, where I8 is an identity."""
        terms = ", ".join(f"({', '.join(map(_describe_factor, term))})" for term in self.terms)
        if len(self.terms) == 1:
            return f"1 product: {terms}"
        return f"{len(self.terms)} products, {self.facts()['arrangement']}: {terms}"

    def facts(self) -> dict[str, Any]:
        """What `describe` says, as plain values."""
        joined = "side by side" if self.side_by_side else "stacked"
        return {
            "arrangement": joined if len(self.terms) > 1 else "single",
            "terms": [
                [{"shape": list(factor.shape), "identity": is_identity(factor)} for factor in term]
                for term in self.terms
            ],
        }


def is_identity(factor: Matrix) -> bool:
    return np.array_equal(factor, np.eye(len(factor)))


def mirror_sign(factor: Matrix, tolerance: float = 0.0) -> int:
    """1 if reversing its rows and columns leaves it as it is, -1 if that negates it, or else 0."""
    return next((s for s in (1, -1) if _is_close(factor, s * factor[::-1, ::-1], tolerance)), 0)


_found: WeakKeyDictionary[ConstantMatrix, dict[Element, Factoring | NotFactored]]
_found = WeakKeyDictionary()


def find_factors(a: ConstantMatrix, sums: Element) -> Factoring:
    """The factors of `a` for sums that are kept in the type `sums`, or `NotFactored`."""
    known = _found.setdefault(a, {})
    if sums not in known:
        with np.errstate(all="ignore"):
            known[sums] = _search(a, sums)
    if isinstance(outcome := known[sums], NotFactored):
        # A raised exception holds its frames, which would keep `a` alive.
        raise NotFactored(str(outcome), outcome.is_near_miss)
    return outcome


class _Slices(NamedTuple):
    """A term's entries along each axis through its largest one, and where that lies in each.

    In a Kronecker product, each slice is a multiple of a factor.
    """

    slices: list[Matrix]
    crossings: list[Shape]


class _Miss(NamedTuple):
    """How far factors are from A, and what is allowed, both as shares of A's magnitudes."""

    where: str
    distance: float
    allowed: float


def _search(a: ConstantMatrix, sums: Element) -> Factoring | NotFactored:
    if not is_small(a.shape):
        return NotFactored(f"factors are sought only in a matrix with sides up to {MAX_DENSE_SIDE}")
    entries, near_miss, worth_telling = a.dense(), None, NEAR
    rule = _Rule(entries, sums)
    tolerance = _TIDYING_ROUNDOFFS * rule.roundoff

    @cache
    def largest(terms: int, side_by_side: bool) -> list[Shape]:
        return list(map(_find_largest, split_blocks(entries, terms, side_by_side)))

    for count, side_by_side, shapes in likely_arrangements(entries)[:_ARRANGEMENTS_TRIED]:
        blocks = zip(
            split_blocks(entries, count, side_by_side), largest(count, side_by_side), strict=True
        )
        slices = [_slice_through(block, place, shapes) for block, place in blocks]
        for tolerances in ((tolerance, tolerance), (0, tolerance), (0, 0)):
            terms: list[Term] = []
            for each in slices:
                terms.append(_fit_term(each, terms, *tolerances))
            factoring = Factoring(tuple(terms), side_by_side)
            if (miss := rule.miss(factoring)) is None:
                return factoring
        if miss and miss.distance <= worth_telling:
            worth_telling = miss.distance / 100  # larger factors must be far nearer
            near_miss = NotFactored(
                f"A is nearly {factoring.describe()}, but {miss.where} is off by "
                f"{miss.distance:.1e} of its size, and {sums.name} allows {miss.allowed:.1e}. "
                "If A was rounded when it was saved, save it with all 17 digits",
                is_near_miss=True,
            )
    return near_miss or NotFactored(
        f"A is not a Kronecker product, nor up to {MOST_TERMS} of them stacked or side by side"
    )


class _Rule:
    """Decides whether factors may stand for A."""

    def __init__(self, a: Matrix, sums: Element) -> None:
        self._a, self._limits_rms = a, sums == F32
        self.roundoff = 0.0 if sums.is_integer else float(np.finfo(sums.storage).eps) / 2
        self._starts = list(range(0, len(a), _ROWS_AT_ONCE))

    def miss(self, factoring: Factoring) -> _Miss | None:
        squared_error = squared_size = 0.0
        for start in self._starts:
            given = self._a[start : start + _ROWS_AT_ONCE]
            errors = factoring.rows(start + np.arange(len(given))) - given
            error, size = np.abs(errors, out=errors).sum(axis=1), np.abs(given).sum(axis=1)
            allowed = (given != 0).sum(axis=1) * self.roundoff
            if (wrong := ~(error <= allowed * size) | np.isinf(size)).any():
                # The next factors that are tried will most likely fail here too.
                self._starts.sort(key=start.__ne__)
                row = int(np.where(wrong, error / size, -1).argmax())
                return _Miss(f"row {start + row + 1}", error[row] / size[row], allowed[row])
            if self._limits_rms:
                squared_error += np.einsum("ij,ij", errors, errors)
                squared_size += np.einsum("ij,ij", given, given)
        limit = _F32_RMS_ROUNDOFFS * self.roundoff
        if squared_error > limit**2 * squared_size:
            return _Miss("the whole", math.sqrt(squared_error / squared_size), limit)
        return None


def _find_largest(block: Matrix) -> Shape:
    row = np.maximum(block.max(axis=1), -block.min(axis=1)).argmax()
    return int(row), int(np.abs(block[row]).argmax())


def _slice_through(block: Matrix, place: Shape, shapes: Sequence[Shape]) -> _Slices:
    heights, widths = zip(*shapes, strict=True)
    down, across = np.unravel_index(place[0], heights), np.unravel_index(place[1], widths)
    grid, slices = block.reshape(*heights, *widths), []
    for axis in range(len(shapes)):
        index: list[Any] = [*down, *across]
        index[axis] = index[len(shapes) + axis] = slice(None)
        slices.append(grid[tuple(index)])
    return _Slices(slices, [(int(i), int(j)) for i, j in zip(down, across, strict=True)])


def _fit_term(
    found: _Slices, earlier: Sequence[Term], mirror_tolerance: float, tolerance: float
) -> Term:
    """Factors for one term. Each is an identity, or an earlier term's, if within `tolerance`."""
    slices = [_mirrored(each, mirror_tolerance) for each in found.slices]
    crossings, factors, own_axes = found.crossings, [], []
    largest = slices[0][crossings[0]]
    is_whole = abs(largest) <= _LARGEST_WHOLE_NUMBER and not any((x % 1).any() for x in slices)
    for axis, (entries, at) in enumerate(zip(slices, crossings, strict=True)):
        scaled = entries / entries[at]
        for known in (np.eye(len(entries)), *(term[axis] for term in earlier)):
            if known.shape == scaled.shape and _is_close(scaled, known / known[at], tolerance):
                factors.append(known)
                break
        else:
            own_axes.append(axis)
            # Whole factors keep a product of small whole numbers exact.
            divisor = np.gcd.reduce(entries.astype(np.int64), axis=None) if is_whole else None
            factors.append(entries / (divisor or entries[at]))

    # One factor takes the term's scale: if possible, one that is neither shared nor an identity.
    values = [factor[at] for factor, at in zip(factors, crossings, strict=True)]
    if own_axes or abs(math.prod(values) / largest - 1) > tolerance:
        axis = max(range(len(factors)), key=lambda a: (a in own_axes, not is_identity(factors[a])))
        factors[axis] = slices[axis] / math.prod(values[:axis] + values[axis + 1 :])
    return tuple(factors)


def _mirrored(factor: Matrix, tolerance: float) -> Matrix:
    """The factor with its mirror symmetry made exact, if it has one to within `tolerance`."""
    sign = mirror_sign(factor, tolerance)
    return factor / 2 + sign * factor[::-1, ::-1] / 2 if sign and tolerance else factor


def _is_close(factor: Matrix, other: Matrix, tolerance: float) -> bool:
    return bool(np.abs(factor - other).max() <= tolerance * np.abs(factor).max())


def _product_rows(term: Term, rows: Indices) -> Matrix:
    indices = np.unravel_index(rows, [len(factor) for factor in term])
    product = term[-1][indices[-1]]
    for factor, index in zip(term[-2::-1], indices[-2::-1], strict=True):
        product = (factor[index][:, :, None] * product[:, None, :]).reshape(len(rows), -1)
    return product


def _describe_factor(factor: Matrix) -> str:
    return f"I{len(factor)}" if is_identity(factor) else "{}x{}".format(*factor.shape)
