"""The algorithm for a dense or 2:4 A and few columns.

A lies in the order of the tensor cores' operands, and is read once, straight into registers. So is
B. k is split over a block's warps and a cluster's blocks, which add up through shared memory.
"""

from autoptx.plan.large_dense import LargeDense
from autoptx.plan.skinny.candidate import SkinnyCandidate
from autoptx.plan.skinny.plan import SkinnyPlan
from autoptx.plan.skinny.space import estimate_ns, list_shapes


class Skinny(LargeDense[SkinnyCandidate]):
    name = SkinnyCandidate.algorithm
    least_entries = 1 << 10
    least_density = 0.02  # below this, reading the zeros costs more than gathering the rest

    shapes = staticmethod(list_shapes)
    predict_ns = staticmethod(estimate_ns)
    plan = staticmethod(SkinnyPlan)
