"""Tunes operators, then times each winner beside GiMMiK, cuBLAS, cuSPARSE and the memory floor."""

import math
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing.pool import AsyncResult, Pool
from pathlib import Path
from typing import Any

import click

from autoptx import search
from autoptx.cache.catalog import Catalog
from autoptx.cache.reader import CacheError, Gpu, default_cache_path
from autoptx.errors import AutoptxError
from autoptx.gpu import describe_gpu
from autoptx.options import parse_sizes
from benchmarks.cases import SuiteCase, case_key, list_cases, parse_set, read_surveys
from benchmarks.gimmik_build import Recipe, build, list_recipes
from benchmarks.measure import Task
from benchmarks.records import Record, append_record, best_peer, read_records, set_name
from benchmarks.worker import Worker

# What tuning leaves before the deadline: to start measuring, and for each tuned case.
_START_SECONDS, _CASE_SECONDS = 5, 0.4
_GIMMIK_CACHE = Path(default_cache_path()).with_name("gimmik")


class _OutOfTime(KeyboardInterrupt):
    """Ends a search, which then stores the jobs that it has finished."""


class Builds:
    """GiMMiK's kernels for all cases. The missing ones are built in a pool, dearest first."""

    def __init__(self, cases: Sequence[SuiteCase], arch: str, folder: Path, jobs: int) -> None:
        self.recipes = [list_recipes(case, arch, folder) for case in cases]
        wanted = {r.path: r for parts in self.recipes for part in parts for r in part}
        self.missing = [recipe for path, recipe in wanted.items() if not path.exists()]
        self.missing.sort(key=lambda recipe: -recipe.cost)
        self._results: dict[Path, AsyncResult[None]] = {}
        self._pool: Pool | None = None
        if self.missing:
            context = multiprocessing.get_context("spawn")
            # At a low priority, so that a search which runs beside them keeps its pace.
            self._pool = pool = context.Pool(min(jobs, len(self.missing)), os.nice, (10,))
            self._results = {r.path: pool.apply_async(build, (r,)) for r in self.missing}

    def wait(self, recipes: Sequence[Recipe], deadline: float) -> bool:
        """Whether all are built by `deadline`. Raises if one cannot be."""
        for result in filter(None, (self._results.get(recipe.path) for recipe in recipes)):
            result.wait(None if deadline == math.inf else max(0, deadline - time.monotonic()))
            if not result.ready():
                return False
            result.get()
        return True

    def of_case(self, index: int) -> list[Recipe]:
        return [recipe for part in self.recipes[index] for recipe in part]

    def close(self) -> None:
        if self._pool:
            self._pool.terminate()


def tune_cases(
    cases: Sequence[SuiteCase], cache: Path, device: int, deadline: float
) -> dict[int, str]:
    """Run the default search while time lasts. Returns the errors, by the index of the case."""
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[case.problem.hash, case.problem.key, case.align].append(index)
    members = list(groups.values())
    jobs = [
        search.Job(
            cases[group[0]].problem,
            parse_sizes([cases[index].n for index in group]),
            align=cases[group[0]].align,
            label=cases[group[0]].matrix,
        )
        for group in members
    ]
    finished: list[int] = []
    errors = {}

    def follow(event: search.Event) -> None:
        if isinstance(event, search.Notice):
            _say(event.message)
        elif isinstance(event, search.Finished):
            finished.extend(members[event.index])
            if event.outcome.error:
                errors.update(dict.fromkeys(members[event.index], f"tune: {event.outcome.error}"))
        if time.monotonic() + _START_SECONDS + _CASE_SECONDS * len(finished) > deadline:
            raise _OutOfTime

    with suppress(_OutOfTime):
        search.tune_jobs(jobs, cache=cache, devices=[device], on_event=follow)
    return errors


def measure_cases(
    cases: Sequence[SuiteCase], builds: Builds, cache: Path, out: Path, device: int, deadline: float
) -> list[Record]:
    """Tune, then measure whatever has a winner. Each record is written as soon as it is known."""
    gpu, started = describe_gpu(device).gpu, time.monotonic()
    errors = tune_cases(cases, cache, device, deadline)
    waiting = [i for i, case in enumerate(cases) if i in errors or _is_tuned(case, cache, gpu)]
    _say(f"tuned {len(waiting)} of {len(cases)} cases in {time.monotonic() - started:.0f} s")
    records = []
    with closing(Worker(device)) as worker:
        while waiting and time.monotonic() < deadline:
            for index in list(waiting):
                result: dict[str, Any] | None
                try:
                    if index in errors:
                        result = {"error": errors[index]}
                    elif builds.wait(builds.of_case(index), 0):
                        task = Task(cases[index], builds.recipes[index], cache)
                        result = worker.measure(task, deadline)
                    else:
                        continue
                except Exception as error:  # one of GiMMiK's builds, which may raise anything
                    result = {"error": f"{type(error).__name__}: {error}"}
                waiting.remove(index)
                if result:
                    records.append(cases[index].facts | result)
                    append_record(out, records[-1])
                    click.echo(_describe(records[-1]))
            time.sleep(0.1 * bool(waiting))
    return records


@click.command(help=__doc__)
@click.argument("operators", nargs=-1, required=True)
@click.option(
    "--set",
    "sets",
    multiple=True,
    default=["f64"],
    help="A comma list of: a dtype; beta=X; n=N (default: streaming); col; odd (an odd pitch, or "
    "with col no padding); only=GLOB[|GLOB] (of the operators' names); listed (only cases that "
    "the survey has). May be repeated. An operator A1.mtx+A2.mtx is the fused sum of the two.",
)
@click.option("--out", type=Path, default="results.jsonl", help="Cases already in it are skipped.")
@click.option("--cache", type=Path, default=default_cache_path, help="autoptx's cache.")
@click.option(
    "--survey",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV (matrix, dtype, n, beta, hard, gimmik_top3) that names the only GiMMiK variants "
    "to try in the cases that it has.",
)
@click.option("--gimmik-cache", type=Path, default=_GIMMIK_CACHE, help="Keeps GiMMiK's cubins.")
@click.option("--build-only", metavar="TARGET", help="Only build GiMMiK's kernels, as for sm_90.")
@click.option("--jobs", type=click.IntRange(1), default=os.cpu_count, help="Builds at a time.")
@click.option("--device", type=int, default=0)
@click.option("--deadline", type=float, default=math.inf, help="Stop within this many seconds.")
def main(
    operators: tuple[str, ...],
    sets: tuple[str, ...],
    out: Path,
    cache: Path,
    survey: Path | None,
    gimmik_cache: Path,
    build_only: str | None,
    jobs: int,
    device: int,
    deadline: float,
) -> None:
    deadline += time.monotonic()
    try:
        cases = list_cases(operators, map(parse_set, sets), read_surveys(survey))
        if build_only:
            with closing(Builds(cases, build_only, gimmik_cache, jobs)) as builds:
                for number, recipe in enumerate(builds.missing, 1):
                    if not builds.wait([recipe], deadline):
                        break
                    _say(f"built {number} of {len(builds.missing)}: {recipe.variant}")
            return
        out.parent.mkdir(parents=True, exist_ok=True)
        out.touch()
        done = {key for key, record in read_records([out]).items() if "error" not in record}
        cases = [case for case in cases if case_key(case.facts) not in done]
        records = []
        if cases:
            with closing(Builds(cases, describe_gpu(device).arch, gimmik_cache, jobs)) as builds:
                _say(f"{len(cases)} cases to do; {len(builds.missing)} GiMMiK kernels to build")
                records = measure_cases(cases, builds, cache, out, device, deadline)
    except (AutoptxError, CacheError) as error:
        _say(f"Error: {error}")
        sys.exit(error.exit_status)
    failed = sum("error" in record for record in records)
    _say(f"{len(records) - failed} measured, {failed} failed, {len(cases) - len(records)} left")
    sys.exit(1 if failed else 0)


def _is_tuned(case: SuiteCase, cache: Path, gpu: Gpu) -> bool:
    return bool(Catalog(cache).winners(case.problem, gpu, case.align, ((case.n, case.n),)))


def _describe(record: Record) -> str:
    title = f"{record['matrix']} ({set_name(record)})"
    if "error" in record:
        return f"{title}: {record['error']}"
    ours = record["autoptx_us"]
    text = f"{title}: {ours:.2f} us, {record['floor_us'] / ours:.2f} of floor"
    if peer := best_peer(record):
        text += f", {peer[1] / ours:.2f}x {peer[0]}"
    return f"{text}, {record['candidate']}"


def _say(message: str) -> None:
    click.echo(message, err=True)


if __name__ == "__main__":
    main()
