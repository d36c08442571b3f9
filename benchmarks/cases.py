"""What to measure: each operator in each set of options."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError
from autoptx.matrix import load_matrix
from autoptx.options import make_problem, parse_sizes
from autoptx.problem import Problem

STREAMING_BYTES = 512 << 20
STREAMING_STEP = 256
# The fields of a record that say which case it is.
KEY_FIELDS = ("matrix", "dtype", "beta", "layout", "odd_pitch", "n")


@dataclass(frozen=True)
class OptionSet:
    """What one `--set` says. An `n` of None is the streaming size."""

    dtype: str = "f64"
    beta: str = "0"
    n: int | None = None
    layout: str = "row"
    odd_pitch: bool = False
    only: str = "*"
    listed: bool = False


@dataclass(frozen=True)
class Survey:
    """What an earlier run over all of GiMMiK's variants found for one case."""

    variants: tuple[str, ...]
    hard: bool


@dataclass(frozen=True)
class SuiteCase:
    """One product. A sum of operators has one of `parts` for each launch that a peer needs."""

    matrix: str
    problem: Problem
    parts: tuple[Problem, ...]
    n: int
    streaming: bool
    odd_pitch: bool
    survey: Survey | None

    @property
    def align(self) -> int:
        return self.problem.dtype.b.size if self.odd_pitch else 16

    @property
    def facts(self) -> dict[str, Any]:
        problem = self.problem
        return {
            "matrix": self.matrix,
            "dtype": problem.dtype.name,
            "beta": problem.beta,
            "layout": problem.layout,
            "odd_pitch": self.odd_pitch,
            "n": self.n,
            "streaming": self.streaming,
            "m": problem.m,
            "k": problem.k,
            "nnz": problem.a.nnz,
            "hard": self.survey.hard if self.survey else None,
        }


Surveys = dict[tuple[str, str, int, float], Survey]


def case_key(record: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(record[name] for name in KEY_FIELDS)


def parse_set(text: str) -> OptionSet:
    fields: dict[str, Any] = {}
    for word in text.split(","):
        name, _, value = word.strip().partition("=")
        if name in DTYPES and not value:
            fields["dtype"] = name
        elif name in ("row", "col") and not value:
            fields["layout"] = name
        elif name in ("odd", "listed") and not value:
            fields["odd_pitch" if name == "odd" else name] = True
        elif name in ("beta", "only") and value:
            fields[name] = value
        elif name == "n" and value:
            fields[name] = None if value == "streaming" else _parse_size(value)
        else:
            raise UsageError(f"cannot understand {word!r} in --set {text}")
    return OptionSet(**fields)


def read_surveys(path: Path | None) -> Surveys:
    """A CSV with the columns matrix, dtype, n, beta, hard and gimmik_top3."""
    if path is None:
        return {}
    names = {"float64": "f64", "float32": "f32"}
    surveys = {}
    with path.open(newline="") as file:
        for line, row in enumerate(csv.DictReader(file), 2):
            try:
                dtype = names.get(row["dtype"], row["dtype"])
                key = row["matrix"], dtype, int(row["n"]), float(row["beta"])
                surveys[key] = Survey(tuple(row["gimmik_top3"].split()), row["hard"] == "1")
            except (KeyError, ValueError, TypeError, AttributeError) as error:
                raise UsageError(f"{path}, line {line}: missing or bad field {error}") from None
    return surveys


def streaming_size(problem: Problem) -> int:
    column = problem.k * problem.dtype.b.size + problem.m * problem.dtype.c.size
    return STREAMING_BYTES // column // STREAMING_STEP * STREAMING_STEP


def list_cases(
    operators: Sequence[str], sets: Iterable[OptionSet], surveys: Surveys
) -> list[SuiteCase]:
    """An operator is a matrix file, or several that are joined by `+` into a sum."""
    load = cache(load_matrix)
    cases = {}
    for options in sets:
        for operator in operators:
            paths = [operator] if Path(operator).exists() else operator.split("+")
            name = "+".join(Path(path).stem for path in paths)
            if not any(fnmatchcase(name, pattern) for pattern in options.only.split("|")):
                continue
            case = _make_case(name, [load(path) for path in paths], options, surveys)
            if case.survey or not options.listed:
                cases[case_key(case.facts)] = case
    return list(cases.values())


def _make_case(name: str, matrices: list[Any], options: OptionSet, surveys: Surveys) -> SuiteCase:
    if len({len(matrix) for matrix in matrices}) > 1:
        raise UsageError(f"the terms of {name} differ in their numbers of rows")
    shared: dict[str, Any] = {"dtype": options.dtype, "layout": options.layout}
    b_rows = [matrix.shape[1] for matrix in matrices]
    problem = make_problem(np.hstack(matrices), beta=options.beta, b_rows=b_rows, **shared)
    if not isinstance(problem.beta, float):
        raise UsageError("the peers need a beta that is a number")
    parts = tuple(
        make_problem(matrix, beta=1 if index else options.beta, **shared)
        for index, matrix in enumerate(matrices)
    )
    n = options.n or streaming_size(problem)
    surveyed = options.layout == "row" and not options.odd_pitch
    survey = surveys.get((name, options.dtype, n, problem.beta)) if surveyed else None
    return SuiteCase(name, problem, parts, n, options.n is None, options.odd_pitch, survey)


def _parse_size(text: str) -> int:
    [(low, high)] = parse_sizes(text)
    if low != high:
        raise UsageError(f"a set has one n, not the range {text}")
    return low
