"""The algorithm for a large dense or 2:4 A and few columns.

A lies in the order of the tensor cores' operands, and is read once, straight into registers. So is
B. k is split over a block's warps and a cluster's blocks, which add up through shared memory.
"""

from collections.abc import Collection, Sequence

from autoptx.plan.algorithm import Algorithm, Menu, Unfit
from autoptx.plan.skinny.candidate import SkinnyCandidate
from autoptx.plan.skinny.plan import SkinnyPlan
from autoptx.plan.skinny.space import estimate_ns, list_shapes
from autoptx.plan.units.packing import require_large_dense
from autoptx.problem import Problem
from autoptx.target import Target

_LEAST_ENTRIES = 1 << 15  # a smaller A fits the code of a gathered kernel
_LEAST_DENSITY = 0.02  # below this, reading the zeros costs more than gathering the rest


class Skinny(Algorithm[SkinnyCandidate]):
    name = SkinnyCandidate.algorithm
    hopeless_ratio = 1.5
    most_tried = 12

    def roofline(self, problem: Problem, target: Target, n: int) -> float:
        require_large_dense(problem, target, _LEAST_ENTRIES)
        if problem.a.nnz < _LEAST_DENSITY * problem.m * problem.k:
            raise Unfit(f"under {_LEAST_DENSITY:.0%} of A is nonzero")
        return min(estimate_ns(shape, n) for shape in list_shapes(problem, target).values())

    def candidates(self, problem: Problem, target: Target, families: Collection[str]) -> Menu:
        return Menu(tuple(list_shapes(problem, target)))

    def estimate(
        self,
        problem: Problem,
        target: Target,
        candidates: Sequence[SkinnyCandidate],
        n: int,
        aligned: bool,
    ) -> Sequence[float]:
        shapes = list_shapes(problem, target)
        return [estimate_ns(shapes[candidate], n) for candidate in candidates]

    def plan(self, problem: Problem, target: Target, candidate: SkinnyCandidate) -> SkinnyPlan:
        return SkinnyPlan(problem, target, candidate)
