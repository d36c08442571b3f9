"""Chooses the few candidates that are worth building."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from autoptx.config import read_config
from autoptx.plan.candidate import Candidate
from autoptx.plan.cost import predict_ns
from autoptx.plan.geometry import Geometry
from autoptx.plan.workload import Workload, measure
from autoptx.problem import Problem
from autoptx.target import Target

# Each pick makes the rest of its design look this much slower, as the model's errors are shared.
_CROWDING = 1.015
_COST_OF_A_CHANGE = 1.03
# With an odd pitch, the ends of each run of C share their sectors with another warp's.
_RAGGED_STORE_BYTES = 24


@lru_cache(32)
def _workloads(problem: Problem, target: Target, candidates: tuple[Candidate, ...]) -> Workload:
    """One workload whose fields are arrays."""
    rows = [measure(Geometry(problem, target, candidate)) for candidate in candidates]
    return Workload(*np.array(rows, dtype=np.float64).T)


def predict(
    problem: Problem, target: Target, candidates: Sequence[Candidate], n: int, aligned: bool = True
) -> dict[Candidate, float]:
    """The nanoseconds that the cost model expects of each candidate."""
    config = read_config("cost")
    work = _workloads(problem, target, tuple(candidates))
    times = predict_ns(work, n, target.sm_count, config["weights"])
    if not aligned:
        times *= 1 + work.write_share * _RAGGED_STORE_BYTES * (
            1 / work.store_bytes + 4 / work.row_bytes
        )
    return {
        c: time * config["designs"].get(c.design, 1)
        for c, time in zip(candidates, times, strict=True)
    }


def shortlist(
    problem: Problem,
    target: Target,
    candidates: Sequence[Candidate],
    n: int,
    count: int,
    aligned: bool = True,
) -> list[Candidate]:
    """The cost model's picks, best first, spread over the designs."""
    times = predict(problem, target, candidates, n, aligned)
    ahead: Counter[tuple[str, str]] = Counter()
    for candidate in sorted(times, key=times.__getitem__):
        times[candidate] *= _CROWDING ** ahead[candidate.design, candidate.unit]
        ahead[candidate.design, candidate.unit] += 1
    return sorted(times, key=times.__getitem__)[:count]


def neighbours(
    problem: Problem,
    target: Target,
    candidates: Sequence[Candidate],
    leader: Candidate,
    n: int,
    count: int,
) -> list[Candidate]:
    """Promising candidates that differ little from `leader`."""
    times = predict(problem, target, candidates, n)

    def appeal(candidate: Candidate) -> float:
        changes = sum(value != vars(leader)[name] for name, value in vars(candidate).items())
        return float(np.sqrt(times[candidate]) * _COST_OF_A_CHANGE**changes)

    return sorted((c for c in candidates if c.unit == leader.unit and c != leader), key=appeal)[
        :count
    ]


def assembly_bytes(problem: Problem, candidate: Candidate) -> int:
    """About the most memory that generating and assembling a candidate takes."""
    # A table has at most one entry for each of A's, and ptxas needs some 150 bytes for each.
    entries = problem.m * problem.k if candidate.is_compact else 0
    return (400 << 20) + 200 * entries
