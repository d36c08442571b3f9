"""The algorithm for a large dense or 2:4 A and many columns.

A block computes one tile of C after another. Its loader warps fill a ring of stages in shared
memory, each with a slice of k of A and of B, and its other warps multiply them. A's table holds
each stage as shared memory wants it.
"""

from collections.abc import Collection, Sequence

from autoptx.plan.algorithm import Algorithm, Menu, Unfit
from autoptx.plan.blocked.candidate import BlockedCandidate
from autoptx.plan.blocked.plan import BlockedPlan
from autoptx.plan.blocked.schedule import filled_entries
from autoptx.plan.blocked.space import estimate_ns, list_shapes
from autoptx.plan.units.packing import require_large_dense
from autoptx.problem import Problem
from autoptx.target import Target

_LEAST_ENTRIES = 1 << 15  # a smaller A stays on an SM in a gathered kernel
_LEAST_DENSITY = 0.03  # below this, even wgmma's rate does not make up for the zeros


class Blocked(Algorithm[BlockedCandidate]):
    name = BlockedCandidate.algorithm
    hopeless_ratio = 1.5
    most_tried = 12

    def roofline(self, problem: Problem, target: Target, n: int) -> float:
        require_large_dense(problem, target, _LEAST_ENTRIES)
        if problem.a.nnz <= _LEAST_DENSITY * filled_entries(problem):
            raise Unfit(f"under {_LEAST_DENSITY:.0%} of its tiles' entries are nonzero")
        return min(estimate_ns(shape, n) for shape in list_shapes(problem, target).values())

    def candidates(self, problem: Problem, target: Target, families: Collection[str]) -> Menu:
        return Menu(tuple(list_shapes(problem, target)))

    def estimate(
        self,
        problem: Problem,
        target: Target,
        candidates: Sequence[BlockedCandidate],
        n: int,
        aligned: bool,
    ) -> Sequence[float]:
        shapes = list_shapes(problem, target)
        return [estimate_ns(shapes[candidate], n) for candidate in candidates]

    def plan(self, problem: Problem, target: Target, candidate: BlockedCandidate) -> BlockedPlan:
        return BlockedPlan(problem, target, candidate)
