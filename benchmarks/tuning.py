"""How long a default search takes from an empty cache, and how near it comes to the best kernel."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import click

from autoptx import plan
from autoptx.errors import AutoptxError
from autoptx.gpu import describe_gpu
from autoptx.matrix import load_matrix
from autoptx.options import make_problem, parse_sizes
from autoptx.results import Tuning
from autoptx.search import Job, tune_jobs
from benchmarks.cases import streaming_size


def tune_afresh(jobs: Sequence[Job]) -> tuple[list[Tuning], float]:
    """The results, and the wall time with the start of all worker processes in it."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        outcomes = tune_jobs(jobs, cache=Path(folder, "cache.sqlite"))
        seconds = time.monotonic() - started
    for outcome in outcomes:
        if outcome.error:
            raise AutoptxError(f"{outcome.job.label}: {outcome.error}")
    return [outcome.tuning for outcome in outcomes if outcome.tuning], seconds


def measure_time(jobs: Sequence[Job], together: bool) -> Iterator[tuple[Tuning, float]]:
    for group in [jobs] if together else [[job] for job in jobs]:
        tunings, seconds = tune_afresh(group)
        yield from ((tuning, seconds / len(group)) for tuning in tunings)


def measure_loss(
    jobs: Sequence[Job], defaults: Sequence[Tuning], bests: Sequence[Tuning]
) -> list[float]:
    """Each default winner's time over the exhaustive one's at the largest n, timed in turn."""
    duels = []
    for job, *tunings in zip(jobs, defaults, bests, strict=True):
        names = tuple(tuning.winners[-1].kernel.candidate for tuning in tunings)
        n = job.ranges[-1][1]
        duels.append(replace(job, ranges=((n, n),), candidates=names))
    losses = []
    for duel, tuning in zip(duels, tune_afresh(duels)[0], strict=True):
        times = {trial.candidate: trial.seconds for trial in tuning.trials if trial.seconds}
        default, best = duel.candidates
        losses.append(times[default] / times[best] if len(times) == 2 else 1.0)
    return losses


def recording(job: Job, tuning: Tuning) -> dict[str, Any]:
    """An exhaustive search's microseconds at each size, in the cost model's order, for replay."""
    target = describe_gpu().target
    planner = plan.Planner(job.problem, target)
    times = {(trial.candidate, trial.n): trial.seconds for trial in tuning.trials}
    sizes = {}
    for n in sorted({trial.n for trial in tuning.trials}):
        ranked = [each.name for each in planner.shortlist(n)]
        sizes[n] = {name: round(1e6 * s, 3) for name in ranked if (s := times.get((name, n)))}
    return {"matrix": job.label, "gpu": tuning.gpu.name, "microseconds": sizes}


@click.command(help=__doc__)
@click.argument("matrices", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--n", "sizes", help="As for `autoptx tune`. Default: the streaming size.")
@click.option("--dtype", default="f64")
@click.option("--together", is_flag=True, help="Tune all in one call, and report the mean time.")
@click.option("--exhaustive", is_flag=True, help="Also try everything, and compare the winners.")
@click.option("--record", type=click.Path(path_type=Path), help="Write the exhaustive trials.")
def main(
    matrices: Sequence[Path],
    sizes: str | None,
    dtype: str,
    together: bool,
    exhaustive: bool,
    record: Path | None,
) -> None:
    try:
        problems = {path.stem: make_problem(load_matrix(path), dtype=dtype) for path in matrices}
        jobs = [
            Job(problem, parse_sizes(sizes or streaming_size(problem)), label=name)
            for name, problem in problems.items()
        ]
        defaults, times = [], []
        for job, (tuning, seconds) in zip(jobs, measure_time(jobs, together), strict=True):
            defaults.append(tuning)
            times.append(seconds)
            click.echo(f"{job.label:16} {seconds:6.2f} s {len(tuning.trials):5} trials")
        click.echo(f"median {median(times):.2f} s, worst {max(times):.2f} s, {tuning.gpu.name}")
        if not (exhaustive or record):
            return
        bests, _ = tune_afresh([replace(job, exhaustive=True) for job in jobs])
        if record:
            record.write_text(json.dumps(list(map(recording, jobs, bests)), indent=0))
        losses = measure_loss(jobs, defaults, bests)
    except AutoptxError as error:
        raise click.ClickException(str(error)) from error
    for job, best, loss in zip(jobs, bests, losses, strict=True):
        click.echo(f"{job.label:16} {loss:6.3f} of the best of {len(best.trials)} trials")
    click.echo(f"geometric mean {geometric_mean(losses):.3f}, worst {max(losses):.3f}")


if __name__ == "__main__":
    main()
