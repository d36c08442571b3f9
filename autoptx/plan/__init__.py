"""From a problem to candidates, and from a candidate to the plan of its kernel."""

from autoptx.plan.candidate import Candidate
from autoptx.plan.ranking import assembly_bytes, neighbours, shortlist
from autoptx.plan.space import Menu, Skipped, find_candidate, list_candidates, require_candidates

__all__ = [
    "Candidate",
    "Menu",
    "Skipped",
    "assembly_bytes",
    "find_candidate",
    "list_candidates",
    "neighbours",
    "require_candidates",
    "shortlist",
]
