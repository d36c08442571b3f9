"""Searches recorded on a GPU, to fit the estimates of candidates and to test them with no GPU.

    python -m benchmarks.recordings [OPERATOR...]

records all or some of them again, which is due when kernels or their candidates change.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from autoptx.gpu import Card, describe_gpu
from autoptx.options import make_problem, parse_sizes
from autoptx.problem import Problem
from autoptx.results import Trial
from autoptx.search import Job
from autoptx.target import Target, find_target
from benchmarks.cases import streaming_size
from benchmarks.large_cases import LargeMatrix
from benchmarks.pyfr_operators import pyfr_operator
from benchmarks.tuning import tune_afresh

PATH = Path(__file__).with_name("recordings.jsonl")


@dataclass(frozen=True)
class Recording:
    """`microseconds` has each candidate's time at each of `sizes`, or None where it had none.

    An `operator` is one of PyFR's, on which every candidate was tried. Or it is the shape of a
    random matrix, on which the default search ran. `kind` is a type, "2:4" or "1:2".
    """

    operator: str
    kind: str
    beta: int
    is_fitted: bool
    gpu: str
    target_name: str
    sm_count: int
    sizes: list[int]
    microseconds: dict[str, list[float | None]]

    def __str__(self) -> str:
        return f"{self.operator}-{self.kind}"

    @property
    def is_exhaustive(self) -> bool:
        return self.operator.startswith("p")

    @cached_property
    def problem(self) -> Problem:
        if self.is_exhaustive:
            return make_problem(pyfr_operator(self.operator), dtype=self.kind, beta=self.beta)
        m, k = map(int, self.operator.split("x"))
        return LargeMatrix(m, k, self.kind, "row").problem

    @property
    def target(self) -> Target:
        return replace(find_target(self.target_name), sm_count=self.sm_count)

    def times_at(self, n: int) -> dict[str, float]:
        index = self.sizes.index(n)
        return {name: time for name, row in self.microseconds.items() if (time := row[index])}

    def job(self) -> Job:
        sizes = parse_sizes([*self.sizes[:-1], streaming_size(self.problem)])
        return Job(self.problem, sizes, exhaustive=self.is_exhaustive, compare=False, store=False)

    def with_trials(self, card: Card, trials: Iterable[Trial]) -> "Recording":
        times = {(t.candidate, t.n): round(1e6 * t.seconds, 2) for t in trials if t.seconds}
        sizes = sorted({n for _, n in times})
        return replace(
            self,
            gpu=card.gpu.name,
            target_name=card.target.name,
            sm_count=card.target.sm_count,
            sizes=sizes,
            microseconds={name: [times.get((name, n)) for n in sizes] for name, _ in sorted(times)},
        )


@cache
def read_recordings() -> list[Recording]:
    return [Recording(**json.loads(line)) for line in PATH.read_text("utf-8").splitlines()]


def write_recordings(recordings: Iterable[Recording]) -> None:
    lines = (json.dumps(asdict(each), separators=(",", ":")) + "\n" for each in recordings)
    PATH.write_text("".join(lines), "utf-8")


def main(operators: Sequence[str]) -> None:
    card, recordings = describe_gpu(), read_recordings()
    for index, old in enumerate(recordings):
        if old.operator in operators or not operators:
            (tuning,), seconds = tune_afresh([old.job()])
            recordings[index] = old.with_trials(card, tuning.trials)
            write_recordings(recordings)
            print(f"{old}: {len(tuning.trials)} trials in {seconds:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
