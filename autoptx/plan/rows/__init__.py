"""The algorithm for a sparse A of any size.

A's nonzeros are a table that is read once for each tile of columns, and the rows of B that they
name are read straight from global memory, or staged in shared memory for a cluster of A's rows.
`docs/internals/sparse.md` describes it.
"""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress

from autoptx.integers import ceil_div
from autoptx.lookup.hashing import MAX_DENSE_SIDE
from autoptx.plan.algorithm import Algorithm, Declined, Menu, Skipped, Unfit
from autoptx.plan.rows.base import BandPlan
from autoptx.plan.rows.candidate import RowsCandidate
from autoptx.plan.rows.cost import Estimate
from autoptx.plan.rows.geometry import Geometry
from autoptx.plan.rows.plan import DirectPlan
from autoptx.plan.rows.space import list_candidates, plain_candidates, staged_candidates
from autoptx.plan.rows.staged_cost import clustered_ns, rough_ns
from autoptx.plan.rows.staged_plan import StagedPlan
from autoptx.plan.units.warp_tile import TILE_COLUMNS, TILE_ROWS
from autoptx.problem.kernel import FAMILIES
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

__all__ = ["Rows", "RowsCandidate"]

_DENSEST = 0.3  # above this, tensor cores are quicker even though they multiply the zeros
_FEW_SMS, _LONG_ROW = 0.25, 1024  # a share of all; and entries, below which one SM is quick enough
# An A that fits the code of a gathered kernel is worth a table only while n is small.
_FITS_IN_CODE_NONZEROS, _FITS_IN_CODE_SIDE = 1 << 14, 1200
_MOST_COLUMNS_FROM_SIZE = ((1 << 16, 1024), (1 << 14, 16))  # (m * k, n)

# Candidates to try at one n. From so many nonzeros, making each one's table takes seconds.
_WORTH_TRYING, _WORTH_TRYING_SLOWLY, _SLOW_TABLE_NONZEROS = 14, 10, 1 << 22
_STAGED_WORTH_TRYING = 5
_CROWDING = 1.025  # each pick makes those like it look so much slower, for each point of likeness
# For the arrays of 8-byte indices and values that a table is made from.
_BUILD_BYTES_PER_NONZERO, _BUILD_BYTES_PER_ROW = 64, 160


class Rows(Algorithm[RowsCandidate]):
    name = RowsCandidate.algorithm
    hopeless_ratio = 2.0

    def plan(self, problem: Problem, target: Target, candidate: RowsCandidate) -> BandPlan:
        return (StagedPlan if candidate.staged else DirectPlan)(problem, target, candidate)

    def roofline(self, problem: Problem, target: Target, n: int) -> float:
        _decline_other_kinds(problem, target, n)
        plain = plain_candidates(problem, target)
        times = [Estimate(Geometry(problem, target, c), n, aligned=True).hopeful_ns for c in plain]
        with suppress(Unfit):
            staged = staged_candidates(problem, target)
            times += [rough_ns(Geometry(problem, target, c), n) for c in staged]
        return min(times)

    def candidates(self, problem: Problem, target: Target, families: Collection[str]) -> Menu:
        if problem.b_rows or problem.c_rows:
            reason = "a large sparse matrix cannot be joined with others"
            skipped = tuple(Skipped(family, reason) for family in FAMILIES)
            return Menu((), skipped, (Declined(self.name, reason),))
        return list_candidates(problem, target)

    def estimate(
        self,
        problem: Problem,
        target: Target,
        candidates: Sequence[RowsCandidate],
        n: int,
        aligned: bool,
    ) -> Sequence[float]:
        direct = [candidate for candidate in candidates if not candidate.staged]
        times = {c: Estimate(Geometry(problem, target, c), n, aligned).ns for c in direct}
        best = min(times.values(), default=math.inf)
        for geometry in (Geometry(problem, target, c) for c in candidates if c.staged):
            # Clustering A is slow, so it is left to the kernels that may win.
            rough = rough_ns(geometry, n)
            times[geometry.candidate] = clustered_ns(geometry, n) if rough <= best else rough
        return [times[candidate] for candidate in candidates]

    def promising(
        self, problem: Problem, times: dict[RowsCandidate, float], n: int
    ) -> dict[RowsCandidate, float]:
        direct = {candidate: time for candidate, time in times.items() if not candidate.staged}
        for candidate in direct:
            has_narrower = candidate.unit == "fma" or candidate.vectors > 1
            if has_narrower and candidate.tile_columns >= 2 * n:
                direct[candidate] *= self.hopeless_ratio
        best = min(direct.values(), default=math.inf)
        staged = [c for c in sorted(times, key=times.__getitem__) if c.staged and times[c] <= best]
        count = _WORTH_TRYING if problem.a.nnz < _SLOW_TABLE_NONZEROS else _WORTH_TRYING_SLOWLY
        return {c: times[c] for c in staged[:_STAGED_WORTH_TRYING]} | _varied_few(direct, count)

    def build_bytes(self, problem: Problem, candidate: RowsCandidate) -> int:
        return _BUILD_BYTES_PER_NONZERO * problem.a.nnz + _BUILD_BYTES_PER_ROW * problem.m


def _varied_few(times: dict[RowsCandidate, float], count: int) -> dict[RowsCandidate, float]:
    """The most promising. Similar estimates err alike, so each pick sets back those like it."""
    left = dict(times)
    chosen: dict[RowsCandidate, float] = {}
    while left and len(chosen) < count:
        best = min(left, key=left.__getitem__)
        chosen[best] = left.pop(best)
        for other in left:
            alike = (other.unit, other.cluster) == (best.unit, best.cluster)
            likeness = alike + (other.prefetch == best.prefetch) / 2
            likeness += 2 * (other.design == best.design)
            left[other] *= _CROWDING**likeness
    return chosen


def _decline_other_kinds(problem: Problem, target: Target, n: int) -> None:
    side, size = max(problem.a.shape), problem.m * problem.k
    if side > MAX_DENSE_SIDE:
        return
    # With no clusters to split k, the tiles of a short A occupy few SMs, but its rows occupy all.
    tiles = ceil_div(problem.m, TILE_ROWS) * ceil_div(n, TILE_COLUMNS)
    leaves_sms_idle = target.sm < 90 and tiles < _FEW_SMS * target.sm_count
    if problem.a.nnz > _DENSEST * size and not (leaves_sms_idle and problem.k >= _LONG_ROW):
        raise Unfit(f"over {_DENSEST:.0%} of A is nonzero")
    fits_in_code = problem.a.nnz <= _FITS_IN_CODE_NONZEROS and side <= _FITS_IN_CODE_SIDE
    is_small_n = any(size >= least and n <= most for least, most in _MOST_COLUMNS_FROM_SIZE)
    if fits_in_code and not is_small_n:
        raise Unfit("A is small enough to stay on an SM")
