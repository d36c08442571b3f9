"""Exhaustive searches on PyFR's operators, kept to fit the cost model and to test it with no GPU.

    python -m benchmarks.recordings

records them again, which is due when the `gathered` kernels or their candidates change.
"""

import json
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path

from autoptx.gpu import describe_gpu
from autoptx.options import make_problem, parse_sizes
from autoptx.problem import Problem
from autoptx.search import Job
from benchmarks.cases import streaming_size
from benchmarks.pyfr_operators import pyfr_operator
from benchmarks.tuning import tune_afresh

PATH = Path(__file__).with_name("recordings.json")

_SIZES = (256, 20_480)  # and the streaming size
# Operator, type and beta.
_FITTED = (
    ("p3-tet-m6", "f64", 1),
    ("p4-tet-m132", "f64", 0),
    ("p4-tet-m0", "f32", 0),
    ("p3-hex-m460", "f64", 0),
    ("p3-pri-m0", "f16", 0),
)
_LEFT_OUT = (("p3-pri-m132", "f64", 0), ("p5-tet-m0", "f64", 0), ("p3-hex-m3", "f32", 1))


@dataclass(frozen=True, eq=False)
class Recording:
    """`microseconds` has each candidate's time at each of `sizes`, or None where it had none."""

    operator: str
    dtype: str
    beta: int
    is_fitted: bool
    gpu: str
    target: str
    sizes: list[int]
    microseconds: dict[str, list[float | None]]

    def __str__(self) -> str:
        return f"{self.operator}-{self.dtype}"

    @cached_property
    def problem(self) -> Problem:
        return _problem(self.operator, self.dtype, self.beta)

    def times_at(self, n: int) -> dict[str, float]:
        index = self.sizes.index(n)
        return {name: time for name, row in self.microseconds.items() if (time := row[index])}


@cache
def read_recordings() -> list[Recording]:
    return [Recording(**fields) for fields in json.loads(PATH.read_text(encoding="utf-8"))]


def record() -> list[Recording]:
    card, cases = describe_gpu(), [*_FITTED, *_LEFT_OUT]
    jobs = [
        Job(
            problem := _problem(*case),
            parse_sizes([*_SIZES, streaming_size(problem)]),
            exhaustive=True,
            compare=False,
            store=False,
        )
        for case in cases
    ]
    recordings = []
    for case, job, tuning in zip(cases, jobs, tune_afresh(jobs)[0], strict=True):
        sizes = [n for n, _ in job.ranges]
        times = {(t.candidate, t.n): round(1e6 * t.seconds, 2) for t in tuning.trials if t.seconds}
        table = {name: [times.get((name, n)) for n in sizes] for name, _ in sorted(times)}
        facts = case in _FITTED, card.gpu.name, card.target.name
        recordings.append(Recording(*case, *facts, sizes, table))
    return recordings


def _problem(operator: str, dtype: str, beta: int) -> Problem:
    return make_problem(pyfr_operator(operator), dtype=dtype, beta=beta)


def main() -> None:
    text = json.dumps(list(map(asdict, record())))
    PATH.write_text(text.replace("], ", "],\n") + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
