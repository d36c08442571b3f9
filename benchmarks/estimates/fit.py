"""Fits the weights of the estimates in `configs/` to the recorded searches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import click
import numpy as np
from scipy.optimize import least_squares

from autoptx.config import read_config
from autoptx.plan import ALGORITHMS, Planner
from autoptx.plan.gathered.cost import predict_ns, stack_workloads
from autoptx.plan.gathered.geometry import Geometry
from benchmarks.estimates.recordings import Recording, read_recordings

CONFIGS = {"gathered": "cost", "skinny": "skinny", "blocked": "blocked"}

# Holds each weight near its last value, since a few operators say little about some of them.
_STIFFNESS = 3
_SHARED_SHARE = 0.8  # of the error that all candidates of a case share, which changes no rank
_OUTLIER = 0.03  # an error of more than this counts less than its square

Tables = Mapping[str, Mapping[str, float]]  # "weights", and for gathered kernels "designs"


@dataclass(frozen=True)
class Timings:
    """One algorithm's recorded trials. Those of one `case`, a problem at one n, compete."""

    case: np.ndarray
    nanoseconds: np.ndarray
    predict: Callable[[Tables], np.ndarray]

    def errors(self, tables: Tables) -> np.ndarray:
        """Of the logarithms of the estimates. Fast kernels, and their order, count most."""
        case, measured = self.case, np.log(self.nanoseconds)
        best = np.full(case.max() + 1, np.inf)
        np.minimum.at(best, case, measured)
        importance = 0.3 + np.exp(8 * (best[case] - measured))
        error = np.log(self.predict(tables)) - measured
        shared = np.bincount(case, error * importance) / np.bincount(case, importance)
        return importance * (error - _SHARED_SHARE * shared[case])

    def loss(self, tables: Tables) -> float:
        """What `fit` makes least."""
        return float(np.mean(np.hypot(1, self.errors(tables) / _OUTLIER) - 1))


def current_tables(name: str) -> Tables:
    config = read_config(CONFIGS[name])
    return {table: config[table] for table in ("weights", "designs") if table in config}


def timings_of(name: str, recordings: Sequence[Recording]) -> Timings:
    (algorithm,) = (each for each in ALGORITHMS if each.name == name)
    trials = [
        (recording, candidate, n, 1e3 * time)
        for recording in recordings
        if recording.is_exhaustive == (name == "gathered")
        for candidate in Planner(recording.problem, recording.target, algorithms=[algorithm])
        .menu()
        .candidates
        for n, time in zip(
            recording.sizes, recording.microseconds.get(candidate.name, ()), strict=False
        )
        if time
    ]
    _, case = np.unique([f"{each} {n}" for each, _, n, _ in trials], return_inverse=True)
    sources, candidates, sizes, times = zip(*trials, strict=True)
    pairs = list(zip(sources, candidates, strict=True))
    if name == "gathered":
        work = stack_workloads([Geometry(one.problem, one.target, each) for one, each in pairs])
        sm_counts = [each.sm_count for each in sources]

        def predict(tables: Tables) -> np.ndarray:
            factors = [tables["designs"][candidate.design] for candidate in candidates]
            return factors * predict_ns(
                work, np.array(sizes), np.array(sm_counts), tables["weights"]
            )
    else:
        shapes = [algorithm.shapes(source.problem, source.target)[each] for source, each in pairs]

        def predict(tables: Tables) -> np.ndarray:
            each_trial = zip(shapes, sizes, strict=True)
            return np.array([algorithm.predict_ns(*each, tables["weights"]) for each in each_trial])

    return Timings(case, np.array(times), predict)


def fit(timings: Timings, start: Tables) -> Tables:
    keys = [(table, name) for table, values in start.items() for name in values]

    def changed(logarithms: np.ndarray) -> Tables:
        factors = dict(zip(keys, np.exp(logarithms), strict=True))
        return {
            table: {name: value * factors[table, name] for name, value in values.items()}
            for table, values in start.items()
        }

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        return np.concatenate([timings.errors(changed(logarithms)), _STIFFNESS * logarithms])

    result = least_squares(
        residuals,
        np.zeros(len(keys)),
        loss="soft_l1",
        f_scale=_OUTLIER,
        bounds=(-3, 3),
        max_nfev=60,
    )
    return changed(result.x)


@click.command("fit")
@click.argument("name", metavar="ALGORITHM", type=click.Choice(list(CONFIGS)))
def fit_command(name: str) -> None:
    """Print an algorithm's weights, fitted to the recordings that are not kept for the tests."""
    fitted = [recording for recording in read_recordings() if recording.is_fitted]
    for table, values in fit(timings_of(name, fitted), current_tables(name)).items():
        print(f"\n[{table}]", *(f"{key} = {value:.4g}" for key, value in values.items()), sep="\n")
