"""Chooses the few candidates that are worth building."""

from collections import Counter
from collections.abc import Sequence

from autoptx.plan.candidate import Candidate
from autoptx.plan.cost import predict_seconds
from autoptx.plan.geometry import Geometry
from autoptx.problem import Problem
from autoptx.target import Target

# Each pick makes the rest of its design look this much slower, as the model's errors are shared.
_CROWDING = 1.02
_COST_OF_A_CHANGE = 1.05


def _predictions(
    problem: Problem, target: Target, candidates: Sequence[Candidate], n: int, aligned: bool
) -> dict[Candidate, float]:
    return {c: predict_seconds(Geometry(problem, target, c), n, aligned) for c in candidates}


def shortlist(
    problem: Problem,
    target: Target,
    candidates: Sequence[Candidate],
    n: int,
    count: int,
    aligned: bool = True,
) -> list[Candidate]:
    """The cost model's picks, best first, spread over the designs."""
    seconds = _predictions(problem, target, candidates, n, aligned)
    ahead: Counter[str] = Counter()
    for candidate in sorted(seconds, key=seconds.__getitem__):
        seconds[candidate] *= _CROWDING ** ahead[candidate.design]
        ahead[candidate.design] += 1
    return sorted(seconds, key=seconds.__getitem__)[:count]


def neighbours(
    problem: Problem,
    target: Target,
    candidates: Sequence[Candidate],
    leader: Candidate,
    n: int,
    count: int,
) -> list[Candidate]:
    """Promising candidates that differ little from `leader`."""
    alike = [c for c in candidates if c.unit == leader.unit and c != leader]
    seconds = _predictions(problem, target, alike, n, aligned=True)
    for candidate in alike:
        changes = sum(value != vars(leader)[name] for name, value in vars(candidate).items())
        seconds[candidate] *= _COST_OF_A_CHANGE**changes
    return sorted(seconds, key=seconds.__getitem__)[:count]


def assembly_bytes(problem: Problem, candidate: Candidate) -> int:
    """About the most memory that generating and assembling a candidate takes."""
    # A table has at most one entry for each of A's, and ptxas needs some 150 bytes for each.
    entries = problem.m * problem.k if candidate.feed == "compact" else 0
    return (400 << 20) + 200 * entries
