"""The algorithm for a sparse A of any size.

A's nonzeros are a table that is read once for each tile of columns, and the rows of B that they
name are read straight from global memory. `docs/sparse.md` describes it.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from autoptx.kernel import FAMILIES
from autoptx.plan.algorithm import Algorithm, Declined, Menu, Skipped, Unfit
from autoptx.plan.rows.candidate import RowsCandidate
from autoptx.plan.rows.cost import Estimate
from autoptx.plan.rows.geometry import Geometry
from autoptx.plan.rows.plan import RowsPlan
from autoptx.plan.rows.space import list_candidates
from autoptx.problem import Problem
from autoptx.target import Target

_LARGEST_DENSE_SIDE = 4096  # no other algorithm takes a larger matrix
_DENSEST = 0.3
# An A that fits the code of a gathered kernel is worth a table only while n is small.
_FITS_IN_CODE_NONZEROS, _FITS_IN_CODE_SIDE = 1 << 14, 1200
_MOST_COLUMNS_FROM_SIZE = ((1 << 16, 1024), (1 << 14, 16))  # (m * k, n)

_WORTH_TRYING = 12  # each candidate has a table to make, which may take a second
_CROWDING = 1.04  # the estimates of one design err alike, so the others get a turn
_BUILD_BYTES_PER_NONZERO, _BUILD_BYTES_PER_ROW = 64, 160


class Rows(Algorithm[RowsCandidate]):
    name = RowsCandidate.algorithm
    hopeless_ratio = 2.0

    def roofline(self, problem: Problem, target: Target, n: int) -> float:
        _decline_other_kinds(problem, n)
        usual = (c for c in list_candidates(problem, target).candidates if c.warps == 4)
        return min(Estimate(Geometry(problem, target, c), n, aligned=True).ns for c in usual)

    def candidates(self, problem: Problem, target: Target, families: Collection[str]) -> Menu:
        if problem.b_rows or problem.c_rows:
            reason = "a large sparse matrix cannot be fused with others"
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
        """All but a few, which are of several designs, are made to look hopeless."""
        times = {c: Estimate(Geometry(problem, target, c), n, aligned).ns for c in candidates}
        ahead: Counter[str] = Counter()
        for candidate in sorted(times, key=times.__getitem__):
            times[candidate] *= _CROWDING ** ahead[candidate.design]
            ahead[candidate.design] += 1
            if candidate.unit == "fma" and candidate.tile_columns >= 2 * n:
                times[candidate] *= self.hopeless_ratio  # a tile of half the width would do
        for candidate in sorted(times, key=times.__getitem__)[_WORTH_TRYING:]:
            times[candidate] *= 2 * self.hopeless_ratio
        return [times[candidate] for candidate in candidates]

    def plan(self, problem: Problem, target: Target, candidate: RowsCandidate) -> RowsPlan:
        return RowsPlan(problem, target, candidate)

    def build_bytes(self, problem: Problem, candidate: RowsCandidate) -> int:
        return _BUILD_BYTES_PER_NONZERO * problem.a.nnz + _BUILD_BYTES_PER_ROW * problem.m


def _decline_other_kinds(problem: Problem, n: int) -> None:
    side, size = max(problem.a.shape), problem.m * problem.k
    if side > _LARGEST_DENSE_SIDE:
        return
    if problem.a.nnz > _DENSEST * size:
        raise Unfit(f"over {_DENSEST:.0%} of A is nonzero")
    if problem.a.nnz <= _FITS_IN_CODE_NONZEROS and side <= _FITS_IN_CODE_SIDE:
        if not any(size >= least and n <= most for least, most in _MOST_COLUMNS_FROM_SIZE):
            raise Unfit("A is small enough to stay on an SM")
