"""Fits the weights of `configs/cost.toml` to the trials in some caches.

    python -m benchmarks.fit_cost CACHE... > cost.toml

Wide searches (`tune --exhaustive`) on varied operators and sizes teach it most.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from autoptx.cache.catalog import Catalog
from autoptx.config import read_config
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.plan.gathered.cost import predict_ns
from autoptx.plan.gathered.workload import Workload, count_work
from autoptx.target import find_target

TARGET = find_target("sm_90a")
_STIFFNESS = 0.02  # holds each weight near its last value, where the timings say little about it


class Sample(NamedTuple):
    case: str  # timings of one case compete with each other
    design: str
    work: Workload
    n: int
    nanoseconds: float


def read_samples(path: str) -> Iterator[Sample]:
    catalog = Catalog(path)
    seen = set()
    for entry in catalog.entries():
        problem = make_problem(catalog.matrix(entry.matrix), **entry.options)
        named = {each.name: each for each in Planner(problem, TARGET).menu().candidates}
        for trial in catalog.trials([entry]):
            case = f"{problem.hash} {problem.key} {trial.n}"
            fresh = (case, trial.candidate) not in seen
            if trial.seconds and trial.candidate in named and fresh and entry.align >= 16:
                seen.add((case, trial.candidate))
                candidate = named[trial.candidate]
                work = count_work(problem, TARGET, candidate)
                yield Sample(case, candidate.design, work, trial.n, 1e9 * trial.seconds)


def fit(samples: Sequence[Sample]) -> tuple[dict[str, float], dict[str, float]]:
    """The weights, and a factor for each design. Fast kernels and their order count most."""
    start = read_config("cost")["weights"]
    cases, designs, works, sizes, times = zip(*samples, strict=True)
    _, case = np.unique(cases, return_inverse=True)
    names, design = np.unique(designs, return_inverse=True)
    work, n, measured = Workload(*np.array(works, dtype=float).T), np.array(sizes), np.log(times)
    best = np.full(case.max() + 1, np.inf)
    np.minimum.at(best, case, measured)
    importance = 0.3 + np.exp(8 * (best[case] - measured))

    def unpack(changes: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        factors = np.exp(changes)
        weights = {name: start[name] * factors[index] for index, name in enumerate(start)}
        return weights, factors[len(start) :]

    def residuals(changes: np.ndarray) -> np.ndarray:
        weights, factors = unpack(changes)
        error = np.log(predict_ns(work, n, TARGET.sm_count, weights) * factors[design]) - measured
        shared = np.bincount(case, error * importance) / np.bincount(case, importance)
        drift = [_STIFFNESS * changes, 10 * changes[len(start) :].mean(keepdims=True)]
        return np.concatenate([importance * (error - 0.8 * shared[case]), *drift])

    zeros = np.zeros(len(start) + len(names))
    result = least_squares(
        residuals, zeros, loss="soft_l1", f_scale=0.03, bounds=(-3, 3), max_nfev=60
    )
    weights, factors = unpack(result.x)
    return weights, dict(zip(names, factors, strict=True))


def as_toml(weights: dict[str, float], designs: dict[str, float]) -> str:
    lines = [
        "# Written by benchmarks/fit_cost.py from timings on an H200; see autoptx/plan/cost.py."
    ]
    for table, values in (("weights", weights), ("designs", designs)):
        lines += ["", f"[{table}]", *(f"{name} = {value:.4g}" for name, value in values.items())]
    return "\n".join(lines)


if __name__ == "__main__":
    print(as_toml(*fit([sample for path in sys.argv[1:] for sample in read_samples(path)])))
