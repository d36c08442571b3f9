"""Sparse matrices against the better of cuSPARSE and cuBLAS.

Takes the FILES, and a generated 3-D elasticity matrix and power-law graph. Tunes them all by the
default search, without storing. Then it verifies each winner again, times it beside the best
library, appends a JSON line for it, and sums up against the targets.
"""

import gc
import json
import math
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import IO

import click
import numpy as np
from scipy import sparse

from autoptx import load_matrix, search
from autoptx.errors import AutoptxError
from autoptx.options import make_problem, parse_sizes
from autoptx.problem import Problem
from benchmarks.large import measure_all
from benchmarks.large_cases import STREAMING, LargeMatrix, Record, describe
from benchmarks.sparse_patterns import elasticity, power_law, with_random_values

GENERATED = {"elasticity": elasticity, "power-law": power_law}
SIZES = ("1", "16", "128", STREAMING)
_SMALLEST_STREAMING = 128  # a streaming size counts only if it is above this
_MEAN, _MEAN_AT_EACH_SIZE, _LEAST = 2.0, 1.6, 0.9
# What tuning leaves of the deadline for measuring: to load the libraries, and for each matrix.
_START_SECONDS, _MATRIX_SECONDS, _SECONDS_PER_NONZERO = 4, 1.5, 2e-6


@dataclass(frozen=True)
class SparseMatrix(LargeMatrix):
    """One problem. Its `kind` is its type."""

    name: str
    a: sparse.csr_array = field(compare=False)

    def __str__(self) -> str:
        return f"{self.name} {self.kind} {self.layout}"

    @cached_property
    def problem(self) -> Problem:
        return make_problem(self.a, dtype=self.kind, layout=self.layout)

    def n_of(self, size: str) -> int:
        return max(super().n_of(size), _SMALLEST_STREAMING * (size == STREAMING))


class _OutOfTime(Exception):
    pass


def read_matrix(path: Path) -> sparse.csr_array:
    """A pattern gets random values, since a kernel could make use of their all being 1."""
    a = sparse.csr_array(load_matrix(path))
    return with_random_values(a) if np.all(a.data == 1) else a


def tune_all(
    matrices: Sequence[SparseMatrix], sizes: Sequence[str], deadline: float, trials: IO[str] | None
) -> dict[LargeMatrix, search.Outcome]:
    """The searches that end early enough to be measured before `deadline`."""
    outcomes: dict[LargeMatrix, search.Outcome] = {}

    def on_event(event: search.Event) -> None:
        if isinstance(event, search.Notice):
            click.echo(event.message)
        elif isinstance(event, search.Finished):
            outcomes[matrices[event.index]] = outcome = event.outcome
            label, tried = outcome.job.label, outcome.tuning.trials if outcome.tuning else ()
            counts = ", ".join(f"{n} {s}" for s, n in Counter(t.status for t in tried).items())
            click.echo(f"{label}: searched in {outcome.seconds:.1f} s: {outcome.error or counts}")
            if trials:
                line = {"matrix": label, "trials": list(map(asdict, tried))}
                print(json.dumps(line), file=trials, flush=True)
        nonzeros = sum(matrix.problem.a.nnz for matrix in outcomes)
        measuring = _MATRIX_SECONDS * len(outcomes) + _SECONDS_PER_NONZERO * nonzeros
        if time.monotonic() + _START_SECONDS + measuring > deadline:
            raise _OutOfTime

    jobs = [
        search.Job(
            matrix.problem,
            parse_sizes([matrix.n_of(size) for size in sizes]),
            matrix.align,
            compare=False,
            store=False,
            label=str(matrix),
        )
        for matrix in matrices
    ]
    with suppress(_OutOfTime), tempfile.TemporaryDirectory() as folder:
        search.tune_jobs(jobs, cache=Path(folder, "unused.sqlite"), on_event=on_event)
    return outcomes


def summarise(records: Sequence[Record]) -> Iterator[str]:
    """How all cases did, and those of each size. Then every case that falls short."""
    groups = {"all": (list(records), _MEAN)}
    for size in dict.fromkeys(record["size"] for record in records):
        groups[f"n = {size}"] = [r for r in records if r["size"] == size], _MEAN_AT_EACH_SIZE
    for title, (cases, wanted) in groups.items():
        speedups = [case["speedup"] for case in cases if "speedup" in case]
        if not speedups:
            yield f"{title}: none of {len(cases)} cases was compared"
            continue
        mean, least = geometric_mean(speedups), min(speedups)
        met = mean >= wanted and least >= _LEAST and len(speedups) == len(cases)
        yield (
            f"{title}: mean {mean:.2f}x (target {wanted}x), worst {least:.2f}x "
            f"(target {_LEAST}x), {len(speedups)} of {len(cases)} cases: "
            + ("met" if met else "NOT MET")
        )
    for record in records:
        if record.get("speedup", 0) < _LEAST:
            yield f"    {record['matrix']} {describe(record)}"


def _choices(text: str, allowed: Sequence[str]) -> list[str]:
    chosen = list(filter(None, text.split(",")))
    for name in chosen:
        if name not in allowed:
            raise click.UsageError(f"{name!r} is not one of {', '.join(allowed)}")
    return chosen


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--generated", default=",".join(GENERATED), help="Which to add; '' adds none.")
@click.option("--dtypes", default="f64,f32", help="Of f64, f32, tf32, f16 and bf16.")
@click.option("--layouts", default="row", help="row, col or row,col.")
@click.option("--sizes", "size_list", default=",".join(SIZES), help="Any n, or streaming.")
@click.option("--out", type=click.File("a", lazy=False), default="sparse.jsonl")
@click.option("--trials", type=click.File("a", lazy=False), help="A JSON line for each search.")
@click.option("--deadline", default=math.inf, help="Seconds after which to have ended.")
def main(
    files: Sequence[Path],
    generated: str,
    dtypes: str,
    layouts: str,
    size_list: str,
    out: IO[str],
    trials: IO[str] | None,
    deadline: float,
) -> None:
    started, records, sizes = time.monotonic(), [], size_list.split(",")
    if not all(size == STREAMING or size.isdecimal() for size in sizes):
        raise click.UsageError(f"a size is a whole number, or {STREAMING}")
    kinds = _choices(dtypes, ("f64", "f32", "tf32", "f16", "bf16"))
    variants = list(product(kinds, _choices(layouts, ("row", "col"))))
    try:
        named = [(name, GENERATED[name]()) for name in _choices(generated, list(GENERATED))]
        named += [(path.name, read_matrix(path)) for path in files]
        named.sort(key=lambda pair: pair[1].nnz)
        matrices = [
            SparseMatrix(*a.shape, *each, name, a) for name, a in named for each in variants
        ]
        outcomes = tune_all(matrices, sizes, started + deadline, trials)
        click.echo(f"{len(outcomes)} searches ended after {time.monotonic() - started:.0f} s")
        gc.disable()  # it could free device memory while a graph is being captured
        measured = measure_all(matrices, sizes, outcomes, started + deadline)
        for (matrix, size), record in zip(product(matrices, sizes), measured, strict=True):
            if size != STREAMING or record["n"] > _SMALLEST_STREAMING:
                records.append({"matrix": matrix.name, **record})
                print(json.dumps(records[-1]), file=out, flush=True)
                click.echo(f"{matrix.name} {describe(record)}")
    except AutoptxError as error:
        raise click.ClickException(str(error)) from error
    finally:
        gc.enable()
    click.echo("\n".join(["", *summarise(records), f"{time.monotonic() - started:.0f} s in all"]))
    sys.exit(any("error" in record for record in records))


if __name__ == "__main__":
    main()
