"""Fits the weights of an algorithm's estimate to the recorded searches.

It only changes the weights that `read_config` has cached, and calls `estimate` again. So it serves
any algorithm that reads a table `weights` from its file in `configs/` whenever it estimates.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from statistics import geometric_mean
from typing import NamedTuple
from unittest.mock import patch

import click
import numpy as np
from scipy.optimize import least_squares

from autoptx.config import read_config
from autoptx.plan import Candidate
from autoptx.plan.planner import FUNCTION_ALGORITHMS, AnyAlgorithm
from benchmarks.estimates.recordings import Recording, recordings_of

_CONFIGS = {"gathered": "cost"}  # any other algorithm's file has its name

_STIFFNESS = 0.03  # times the root of the number of trials
_SHARED_SHARE = 0.8  # of the error that all candidates of a case share, which changes no rank
_OUTLIER = 0.03  # an error of more than this counts less than its square
_FIRST_FEW = 4

Tables = Mapping[str, Mapping[str, float]]  # "weights", and perhaps a factor for each of "designs"


class _Case(NamedTuple):
    """The candidates that were timed on one problem at one n, and so compete."""

    algorithm: AnyAlgorithm
    recording: Recording
    n: int
    candidates: list[Candidate]
    nanoseconds: np.ndarray

    def estimates(self) -> np.ndarray:
        problem, target = self.recording.subject.problem, self.recording.target
        return np.array(self.algorithm.estimate(problem, target, self.candidates, self.n, True))

    def errors(self) -> np.ndarray:
        """Of the logarithms of the estimates. Fast kernels, and their order, count most."""
        importance = 0.3 + (self.nanoseconds.min() / self.nanoseconds) ** 8
        error = np.log(self.estimates() / self.nanoseconds)
        return np.asarray(
            importance * (error - _SHARED_SHARE * np.average(error, None, importance))
        )

    def regret(self) -> float:
        """The time of the best of the few that are estimated to be best, over the best of all."""
        first = np.argsort(self.estimates())[:_FIRST_FEW]
        return float(self.nanoseconds[first].min() / self.nanoseconds.min())


class Timings:
    """One algorithm's trials in the recordings that are fitted to, or in those held out."""

    def __init__(self, name: str, *, is_fitted: bool = True) -> None:
        self._name = name
        recordings = [x for x in recordings_of(name) if x.subject.is_fitted == is_fitted]
        self.cases = [case for each in recordings for case in _cases(name, each)]

    def errors(self, tables: Tables) -> np.ndarray:
        with self._using(tables):
            return np.concatenate([case.errors() for case in self.cases])

    def loss(self, tables: Tables) -> float:
        """What `fit` makes least."""
        return float(np.mean(np.hypot(1, self.errors(tables) / _OUTLIER) - 1))

    def regret(self, tables: Tables) -> float:
        with self._using(tables):
            return geometric_mean(case.regret() for case in self.cases)

    @contextmanager
    def _using(self, tables: Tables) -> Iterator[None]:
        with ExitStack() as stack:
            for table, values in current_tables(self._name).items():
                stack.enter_context(patch.dict(values, tables[table]))
            yield


def _cases(name: str, recording: Recording) -> Iterator[_Case]:
    algorithm, offered = recording.subject.candidates(name, recording.target)
    for n in recording.sizes:
        times = recording.times_at(n)
        if timed := [each for each in offered if each.name in times]:
            nanoseconds = np.array([1e3 * times[each.name] for each in timed])
            yield _Case(algorithm, recording, n, timed, nanoseconds)


def current_tables(name: str) -> dict[str, dict[str, float]]:
    config = read_config(_CONFIGS.get(name, name))
    return {table: config[table] for table in ("weights", "designs") if table in config}


def fit(timings: Timings, start: Tables, stiffness: float = _STIFFNESS) -> Tables:
    """`stiffness` holds each weight near its start, as a few operators say little about some."""
    keys = [(table, name) for table, values in start.items() for name in values]

    def changed(logarithms: Sequence[float]) -> Tables:
        factors = dict(zip(keys, np.exp(logarithms), strict=True))
        return {
            table: {name: value * factors[table, name] for name, value in values.items()}
            for table, values in start.items()
        }

    def residuals(logarithms: Sequence[float]) -> np.ndarray:
        errors = timings.errors(changed(logarithms))
        return np.concatenate([errors, stiffness * np.sqrt(errors.size) * np.asarray(logarithms)])

    result = least_squares(
        residuals,
        np.zeros(len(keys)),
        loss="soft_l1",
        f_scale=_OUTLIER,
        bounds=(-3, 3),
        max_nfev=60,
        ftol=1e-4,
    )
    return changed(result.x)


@click.command("fit")
@click.argument(
    "name", metavar="ALGORITHM", type=click.Choice([x.name for x in FUNCTION_ALGORITHMS])
)
@click.option("--stiffness", default=_STIFFNESS, help="How near its last value each weight stays.")
def fit_command(name: str, stiffness: float) -> None:
    """Print an algorithm's fitted weights, and how they rank the subjects that were held out."""
    old = current_tables(name)
    fitted, held_out = Timings(name), Timings(name, is_fitted=False)
    if not (fitted.cases and held_out.cases):
        raise click.ClickException(f"first run `python -m benchmarks record {name}` on a GPU")
    new = fit(fitted, old, stiffness)
    for table, values in new.items():
        print(
            f"[{table}]", *(f"{key} = {value:.4g}" for key, value in values.items()), "", sep="\n"
        )
    print(f"# Held out, the best of the first {_FIRST_FEW} takes this many times the best of all:")
    print(
        f"# {held_out.regret(new):.3f} with these weights, and {held_out.regret(old):.3f} before."
    )
