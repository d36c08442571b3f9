"""Searches recorded on a GPU, to fit the estimates of candidates and to test them with no GPU."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from autoptx.gpu import Card, describe_gpu
from autoptx.options import make_problem, parse_sizes
from autoptx.problem.product import Problem
from autoptx.problem.results import Trial
from autoptx.problem.target import Target, find_target
from autoptx.search import Job, tune_jobs
from benchmarks.cases import streaming_size
from benchmarks.matrices.dense import KINDS, random_matrix
from benchmarks.matrices.pyfr import pyfr_operator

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
        return make_problem(random_matrix(self.operator, self.kind), dtype=KINDS[self.kind][0])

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


@click.command("record")
@click.argument("operators", nargs=-1)
def record(operators: Sequence[str]) -> None:
    """Record all or some searches again, which is due when kernels or candidates change."""
    card, recordings = describe_gpu(), read_recordings()
    for index, old in enumerate(recordings):
        if old.operator in operators or not operators:
            with TemporaryDirectory() as folder:
                (outcome,) = tune_jobs([old.job()], cache=Path(folder, "cache.sqlite"))
            if outcome.error or not outcome.tuning:
                raise click.ClickException(f"{old}: {outcome.error}")
            recordings[index] = old.with_trials(card, outcome.tuning.trials)
            write_recordings(recordings)
            click.echo(f"{old}: {len(outcome.tuning.trials)} trials in {outcome.seconds:.0f} s")
