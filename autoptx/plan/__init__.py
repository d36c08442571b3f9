"""From a problem to candidates, and from a candidate to the plan of its kernel."""

from autoptx.plan.algorithm import Algorithm, Candidate, Menu, Skipped, Unfit
from autoptx.plan.kernel_plan import Grid, Plan
from autoptx.plan.planner import ALGORITHMS, Planner

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "Candidate",
    "Grid",
    "Menu",
    "Plan",
    "Planner",
    "Skipped",
    "Unfit",
]
