"""The algorithm for an A that is small enough to stay on an SM.

Rows that use the same columns are grouped, and each group's columns are gathered into tiles. A is
held as literals in the code, or as tensor-core fragments. `docs/architecture.md` has an example.
"""

from collections.abc import Collection, Sequence

from autoptx.cache.reader import MAX_DENSE_SIDE
from autoptx.plan import roofline
from autoptx.plan.algorithm import Algorithm, Menu, Unfit
from autoptx.plan.gathered.candidate import GatheredCandidate
from autoptx.plan.gathered.cost import estimate_ns
from autoptx.plan.gathered.plan import GatheredPlan
from autoptx.plan.gathered.space import list_candidates
from autoptx.problem import Problem
from autoptx.target import Target

# The looped form gathers A in doubles, and makes a few copies on the way to its table.
_BUILD_BYTES_PER_ENTRY = 32
# Past this size only the looped form is left. On an H200 it reaches about a third of the tensor
# cores' rate, and one warp walks all the columns of its group, which are about those of 3 rows.
_MOST_UNROLLED_NONZEROS = 50_000
_LOOPED_SLOWDOWN, _LOOPED_COLUMN_NS, _GATHERED_ROWS = 3, 25, 3
_COLUMN_MAJOR_SHARE = 0.8  # of the row-major speed, on an H200: it turns tiles element by element


class Gathered(Algorithm[GatheredCandidate]):
    name = GatheredCandidate.algorithm
    share = 3  # it has hundreds of candidates, where the others have tens

    def roofline(self, problem: Problem, target: Target, n: int) -> float:
        if max(problem.m, problem.k) > MAX_DENSE_SIDE:
            raise Unfit(f"A has a side over {MAX_DENSE_SIDE}")
        a, dtype = problem.a, problem.dtype
        rate = max(roofline.fma_rate(dtype, target), roofline.mma_rate(dtype, target))
        products, latency = a.nnz * n, 0
        if a.nnz > _MOST_UNROLLED_NONZEROS:
            products *= _LOOPED_SLOWDOWN
            latency = _LOOPED_COLUMN_NS * min(problem.k, _GATHERED_ROWS * int(a.row_lengths.max()))
        math = roofline.math_ns(target, products, rate)
        share = _COLUMN_MAJOR_SHARE if problem.layout == "col" else 1
        memory = roofline.memory_ns(problem, target, n)
        return roofline.LAUNCH_NS + max(math / share, memory / share, latency)

    def candidates(self, problem: Problem, target: Target, families: Collection[str]) -> Menu:
        return list_candidates(problem, target, families)

    def estimate(
        self,
        problem: Problem,
        target: Target,
        candidates: Sequence[GatheredCandidate],
        n: int,
        aligned: bool,
    ) -> Sequence[float]:
        return estimate_ns(problem, target, candidates, n, aligned)

    def plan(self, problem: Problem, target: Target, candidate: GatheredCandidate) -> GatheredPlan:
        return GatheredPlan(problem, target, candidate)

    def build_bytes(self, problem: Problem, candidate: GatheredCandidate) -> int:
        return _BUILD_BYTES_PER_ENTRY * problem.m * problem.k * candidate.is_compact
