"""Tunes the cases of a set by the default search, and times each winner beside its peers."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import closing
from fnmatch import fnmatchcase
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from autoptx import search
from autoptx.errors import UsageError
from autoptx.gpu import describe_gpu
from autoptx.lookup.paths import default_cache_path
from autoptx.options import parse_sizes
from benchmarks.cases import Product, SuiteCase
from benchmarks.measure import Task
from benchmarks.peers.gimmik_build import Recipe, build, list_recipes
from benchmarks.peers.survey import Survey
from benchmarks.records import Record, append_record, describe, read_records
from benchmarks.sets import SETS, WITH_GIMMIK
from benchmarks.summary import render_tables
from benchmarks.worker import Worker

_BUILDS_NICE = 10  # so that the search which runs beside them keeps its pace


class GimmikBuilds:
    """GiMMiK's kernels for some cases. The missing ones are built in `pool`, dearest first."""

    def __init__(
        self, cases: Sequence[SuiteCase], survey: Survey, arch: str, folder: Path, pool: Executor
    ) -> None:
        self._recipes = {case: list_recipes(case, survey.of(case), arch, folder) for case in cases}
        wanted = {r.path: r for parts in self._recipes.values() for part in parts for r in part}
        self._builds: dict[Path, Future[None]] = {
            recipe.path: pool.submit(build, recipe)
            for recipe in sorted(wanted.values(), key=lambda recipe: -recipe.cost)
            if not recipe.path.exists()
        }

    def wait_for(self, case: SuiteCase) -> list[list[Recipe]]:
        """The recipes for each part of the case, once they are built."""
        parts = self._recipes.get(case, [[] for _ in case.product.terms])
        for recipe in (recipe for part in parts for recipe in part):
            if recipe.path in self._builds:
                self._builds[recipe.path].result()
        return parts


def tune(cases: Sequence[SuiteCase], device: int) -> dict[Product, search.Outcome]:
    """One search for each product, at all of its sizes. Nothing is stored."""
    jobs = {
        product: search.Job(
            product.problem,
            parse_sizes([case.n for case in its]),
            product.align,
            compare=False,
            store=False,
            label=str(product),
        )
        for product, its in _by_product(cases).items()
    }

    def show(event: search.Event) -> None:
        if isinstance(event, search.Notice):
            click.echo(event.message, err=True)

    with TemporaryDirectory() as folder:
        unused = Path(folder, "cache.sqlite")
        outcomes = search.tune_jobs([*jobs.values()], cache=unused, devices=[device], on_event=show)
    return dict(zip(jobs, outcomes, strict=True))


def measure(
    case: SuiteCase, outcome: search.Outcome, recipes: list[list[Recipe]], worker: Worker
) -> Record:
    product, tuning, n = case.product, outcome.tuning, case.n
    winners = [each for each in tuning.winners if each.n_low <= n <= each.n_high] if tuning else []
    if not (tuning and winners):
        return {"error": f"tune: {outcome.error}"}
    parts = product.parts if len(product.parts) > 1 else ()
    result = worker.measure(product.problem, Task(winners[0], n, product.align, parts, recipes))
    trials = {
        trial.candidate: round(1e6 * trial.seconds, 2) if trial.seconds else trial.status
        for trial in tuning.trials
        if trial.n == n
    }
    return result | {"trials_us": trials}


def _by_product(cases: Sequence[SuiteCase]) -> dict[Product, list[SuiteCase]]:
    found = defaultdict(list)
    for case in cases:
        found[case.product].append(case)
    return found


def _rounds(cases: Sequence[SuiteCase], size: int) -> Iterator[list[SuiteCase]]:
    groups = list(_by_product(cases).values())
    for first in range(0, len(groups), size):
        yield [case for group in groups[first : first + size] for case in group]


@click.command("run", context_settings={"show_default": True})
@click.argument("name", metavar="SET", type=click.Choice(list(SETS)))
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--only", multiple=True, help="A pattern for cases, as in 'p3-* f64 row streaming'.")
@click.option("--list", "only_list", is_flag=True, help="Name the cases, and run none.")
@click.option("--out", type=Path, default="results.jsonl", help="Cases already in it are skipped.")
@click.option("--together", type=click.IntRange(1), default=64, help="Products tuned in one call.")
@click.option("--device", type=int, default=0)
@click.option(
    "--survey",
    "survey_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV (matrix, dtype, n, beta, hard, gimmik_top3) that names the only GiMMiK variants "
    "to try in the cases that it has.",
)
@click.option(
    "--gimmik-cache",
    type=Path,
    default=Path(default_cache_path()).with_name("gimmik"),
    help="Keeps GiMMiK's cubins.",
)
@click.option("--no-gimmik", is_flag=True, help="Leave GiMMiK out; its builds can take minutes.")
@click.option("--build-only", metavar="TARGET", help="Only build GiMMiK's kernels, as for sm_90.")
def run(
    name: str,
    files: Sequence[Path],
    only: Sequence[str],
    only_list: bool,
    out: Path,
    together: int,
    device: int,
    survey_path: Path | None,
    gimmik_cache: Path,
    no_gimmik: bool,
    build_only: str | None,
) -> None:
    """Tune a set of cases, and time each winner beside its peers and the memory floor.

    SET is pyfr, solvers, large, sparse or tensor-product. A run that is stopped can be resumed.
    """
    cases = [c for c in SETS[name](files) if any(fnmatchcase(str(c), x) for x in only or "*")]
    if not cases:
        raise UsageError("no case matches; --list without --only names them")
    if only_list:
        click.echo("\n".join(map(str, cases)))
        return
    survey, has_gimmik = Survey(survey_path), name in WITH_GIMMIK and not no_gimmik
    arch = build_only or describe_gpu(device).arch
    pool = ProcessPoolExecutor(None, get_context("spawn"), os.nice, (_BUILDS_NICE,))
    try:
        if build_only:
            builds = GimmikBuilds(cases * has_gimmik, survey, arch, gimmik_cache, pool)
            for case in cases:
                click.echo(f"{case}: {sum(map(len, builds.wait_for(case)))} kernels of GiMMiK")
            return
        out.touch()
        done = {key for key, record in read_records([out]).items() if "error" not in record}
        for some in _rounds([case for case in cases if (name, str(case)) not in done], together):
            builds = GimmikBuilds(some * has_gimmik, survey, arch, gimmik_cache, pool)
            outcomes = tune(some, device)
            with closing(Worker(device)) as worker:
                for case in some:
                    result = measure(case, outcomes[case.product], builds.wait_for(case), worker)
                    record = _facts(name, case, survey) | result
                    append_record(out, record)
                    click.echo(describe(record))
    finally:
        pool.shutdown(cancel_futures=True)
    known = read_records([out])
    records = [known[name, str(case)] for case in cases]
    click.echo(f"\n{render_tables(records)}")
    sys.exit(any("error" in record for record in records))


def _facts(name: str, case: SuiteCase, survey: Survey) -> Record:
    problem, finding = case.product.problem, survey.of(case)
    return {
        **{"set": name, "group": case.group, "case": str(case)},
        **{"n": case.n, "m": problem.m, "k": problem.k, "nnz": problem.a.nnz},
        "hard": finding.hard if finding else None,
    }
