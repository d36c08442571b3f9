"""From the arguments of `tune` (files, directories and TOML job files) to jobs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from autoptx.commands.shared.job_files import JobSource, read_job_file
from autoptx.commands.shared.problems import Settings, label_of, load_problem, report_rounding
from autoptx.errors import MatrixError, UsageError
from autoptx.matrix.names import MATRIX_SUFFIXES, TAR_SUFFIXES, is_hidden, suffix_of
from autoptx.options import parse_align, parse_budget, parse_families, parse_sizes
from autoptx.search import Job

_TAKEN_FROM_DIRECTORIES = *MATRIX_SUFFIXES, *TAR_SUFFIXES
# Any command can read the job files of `tune`, although it lacks these options.
_SEARCH_DEFAULTS = {"budget": None, "exhaustive": False, "force": False, "compare": None}

Refusal = tuple[str, MatrixError]  # a label, and why it has no job


def list_sources(paths: Sequence[str], settings: Settings) -> tuple[list[JobSource], list[Refusal]]:
    """A source for each operator, and the directories that gave none. No matrix is read yet."""
    sources: list[JobSource] = []
    refusals: list[Refusal] = []
    for source in _written_sources(paths, _SEARCH_DEFAULTS | dict(settings)):
        if source.settings["fuse"]:
            sources.append(source)
            continue
        for path in source.paths:
            try:
                sources += [source._replace(paths=[file]) for file in _matrix_files(path)]
            except MatrixError as error:
                refusals.append((label_of([path]) or path, error))
    return sources, refusals


def collect_jobs(paths: Sequence[str], settings: Settings) -> tuple[list[Job], list[Refusal]]:
    """The jobs, and the matrices that cannot be used. A mistyped option stops everything."""
    jobs: list[Job] = []
    sources, refusals = list_sources(paths, settings)
    for source in sources:
        options, label = source.settings, source.label
        try:
            search, problem = search_settings(options), load_problem(source.paths, options)
            job = Job(problem, parse_sizes(options["n"]), label=label, **search)
        except MatrixError as error:
            refusals.append((label, error))
        except UsageError as error:
            raise UsageError(f"{source.origin}{error}") from None
        else:
            report_rounding(job.problem, label)
            jobs.append(job)
    return jobs, refusals


def search_settings(settings: Settings) -> dict[str, Any]:
    """The fields of a `Job` that say how to search."""
    budget = settings["budget"]
    return {
        "all_forms": True,
        "align": parse_align(settings["align"]),
        "families": parse_families(settings["family"]),
        "budget_seconds": None if budget is None else parse_budget(budget),
        **{name: settings[name] for name in ("exhaustive", "force", "compare")},
    }


def _written_sources(paths: Sequence[str], settings: Settings) -> Iterator[JobSource]:
    if settings["fuse"]:
        yield JobSource("", paths, settings)
        return
    for path in paths:
        if path.lower().endswith(".toml"):
            yield from read_job_file(path, settings)
        else:
            yield JobSource("", [path], settings)


def _matrix_files(path: str) -> list[str]:
    try:
        if not path or not Path(path).is_dir():
            return [path]
        files = [
            file
            for file in Path(path).iterdir()
            if suffix_of(file.name) in _TAKEN_FROM_DIRECTORIES and not is_hidden(file.name)
        ]
    except OSError as error:
        raise MatrixError(f"{path}: {error.strerror}") from None
    if not files:
        raise MatrixError(f"the directory {path} has no {', '.join(_TAKEN_FROM_DIRECTORIES)} file")
    return sorted(map(str, files))
