"""From a problem to candidates, and from a candidate to the plan of its kernel."""

from autoptx.plan.algorithm import Algorithm, BaseAlgorithm, Candidate, Menu, Skipped, Unfit
from autoptx.plan.kernel_plan import BasePlan, Grid, Plan
from autoptx.plan.planner import ALGORITHMS, Planner

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "BaseAlgorithm",
    "BasePlan",
    "Candidate",
    "Grid",
    "Menu",
    "Plan",
    "Planner",
    "Skipped",
    "Unfit",
]
