"""Large random matrices, dense and half full, against cuBLAS and cuSPARSELt.

Tunes them all by the default search, without storing. Then it verifies each winner again, times
it beside the best library, appends a JSON line for it, and sums up against the targets.
"""

import gc
import json
import math
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

import click

from autoptx import search
from autoptx.errors import AutoptxError
from autoptx.gpu import CudaError
from autoptx.gpu.device import Device
from autoptx.options import parse_sizes
from benchmarks.large_cases import (
    KINDS,
    SHAPES,
    SIZES,
    STREAMING,
    USUAL_KINDS,
    LargeMatrix,
    Record,
    describe,
    summarise,
)
from benchmarks.large_duel import Duel

# What tuning leaves of the deadline for measuring: to load the libraries, and for each matrix.
_START_SECONDS, _MATRIX_SECONDS, _SECONDS_PER_ENTRY = 4, 1, 4 / 4096**2


class _OutOfTime(Exception):
    pass


def tune_all(
    matrices: Sequence[LargeMatrix], sizes: Sequence[str], deadline: float, trials: IO[str] | None
) -> dict[LargeMatrix, search.Outcome]:
    """The searches that end early enough to be measured before `deadline`."""
    outcomes: dict[LargeMatrix, search.Outcome] = {}

    def make_job(matrix: LargeMatrix) -> search.Job:
        ranges, label = parse_sizes([matrix.n_of(size) for size in sizes]), str(matrix)
        return search.Job(
            matrix.problem, ranges, matrix.align, compare=False, store=False, label=label
        )

    def set_alarm() -> None:
        measuring = sum(_MATRIX_SECONDS + _SECONDS_PER_ENTRY * x.m * x.k for x in outcomes)
        left = max(1e-3, deadline - _START_SECONDS - measuring - time.monotonic())
        needed = left < math.inf and len(outcomes) < len(matrices)
        signal.setitimer(signal.ITIMER_REAL, left if needed else 0)

    def stop(*_: object) -> None:
        raise _OutOfTime

    def on_event(event: search.Event) -> None:
        if isinstance(event, search.Notice):
            click.echo(event.message)
        elif isinstance(event, search.Finished):
            outcomes[matrices[event.index]] = event.outcome
            _log_search(event.outcome, trials)
            set_alarm()

    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(make_job, matrices))
    handler = signal.signal(signal.SIGALRM, stop)
    with suppress(_OutOfTime), tempfile.TemporaryDirectory() as folder:
        try:
            set_alarm()
            search.tune_jobs(jobs, cache=Path(folder, "unused.sqlite"), on_event=on_event)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
    return outcomes


def _log_search(outcome: search.Outcome, file: IO[str] | None) -> None:
    label, trials = outcome.job.label, outcome.tuning.trials if outcome.tuning else ()
    counts = ", ".join(f"{n} {status}" for status, n in Counter(t.status for t in trials).items())
    click.echo(f"{label}: searched in {outcome.seconds:.1f} s: {outcome.error or counts}")
    if file:
        line = {"matrix": label, "seconds": outcome.seconds, "trials": list(map(asdict, trials))}
        print(json.dumps(line), file=file, flush=True)


def measure_all(
    matrices: Sequence[LargeMatrix],
    sizes: Sequence[str],
    outcomes: dict[LargeMatrix, search.Outcome],
    deadline: float,
) -> Iterator[Record]:
    """A record for every case. One that could not be measured has an `error`."""
    device, fatal = Device(), ""
    for matrix in matrices:
        outcome, duel = outcomes.get(matrix), Duel(device, matrix)
        winners = outcome.tuning.winners if outcome and outcome.tuning else ()
        gc.collect()
        for size in sizes:
            n = matrix.n_of(size)
            winner = next((each for each in winners if each.n_low <= n <= each.n_high), None)
            result: Record
            if not outcome or time.monotonic() > deadline:
                result = {"error": "the deadline came first"}
            elif fatal or not winner:
                result = {"error": fatal or str(outcome.error)}
            else:
                try:
                    result = duel.measure(winner, n) | {"search_seconds": outcome.seconds}
                except AutoptxError as error:
                    result = {"error": str(error)}
                    if isinstance(error, CudaError) and error.sticky:
                        fatal = "an earlier case faulted"
            case = {"shape": f"{matrix.m}x{matrix.k}", "kind": matrix.kind, "layout": matrix.layout}
            yield {"gpu": device.card.gpu.name, **case, "size": size, "n": n, **result}


def list_matrices(shapes: str, kinds: str, layouts: str) -> list[LargeMatrix]:
    """Smallest first. The targets leave out the half-full kinds of the smallest usual shape."""
    try:
        matrices = [
            LargeMatrix(int(m), int(k), kind, layout)
            for m, k in (shape.split("x") for shape in shapes.split(","))
            for kind in kinds.split(",")
            for layout in layouts.split(",")
            if not (KINDS[kind][1] and f"{m}x{k}" == SHAPES[0])
        ]
    except (KeyError, ValueError) as error:
        hint = f"a shape is like 512x512, and a kind is one of {', '.join(KINDS)}"
        raise click.UsageError(f"{hint} ({error})") from None
    return sorted(dict.fromkeys(matrices), key=lambda matrix: matrix.m * matrix.k)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--shapes", default=",".join(SHAPES))
@click.option("--kinds", default=",".join(USUAL_KINDS), help=f"Of {', '.join(KINDS)}.")
@click.option("--layouts", default="row", help="row, col or row,col.")
@click.option("--sizes", "size_list", default=",".join(SIZES), help="Any n, or streaming.")
@click.option("--out", type=click.File("a", lazy=False), default="large.jsonl")
@click.option("--trials", type=click.File("a", lazy=False), help="A JSON line for each search.")
@click.option("--deadline", default=math.inf, help="Seconds after which to have ended.")
def main(
    shapes: str,
    kinds: str,
    layouts: str,
    size_list: str,
    out: IO[str],
    trials: IO[str] | None,
    deadline: float,
) -> None:
    started, records = time.monotonic(), []
    matrices, sizes = list_matrices(shapes, kinds, layouts), size_list.split(",")
    if not all(size == STREAMING or size.isdecimal() for size in sizes):
        raise click.UsageError(f"a size is a whole number, or {STREAMING}")
    try:
        outcomes = tune_all(matrices, sizes, started + deadline, trials)
        click.echo(f"{len(outcomes)} searches ended after {time.monotonic() - started:.0f} s")
        gc.disable()  # it could free device memory while a graph is being captured
        for record in measure_all(matrices, sizes, outcomes, started + deadline):
            records.append(record)
            print(json.dumps(record), file=out, flush=True)
            click.echo(describe(record))
    except AutoptxError as error:
        raise click.ClickException(str(error)) from error
    finally:
        gc.enable()
    click.echo("\n".join(["", *summarise(records), f"{time.monotonic() - started:.0f} s in all"]))
    sys.exit(any("error" in record for record in records))


if __name__ == "__main__":
    main()
