"""What the `cache` commands print."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from autoptx.cache.records import Entry, group_rivals
from autoptx.problem.results import Breadth, Trial
from autoptx.report.console import print_line, print_table
from autoptx.report.winners import (
    baseline_table,
    describe_problem,
    problem_json,
    winner_json,
    winner_notes,
    winner_table,
)
from autoptx.text import format_seconds

_TRIAL_HEADINGS = (">n", "candidate", "status", ">time", ">error/bound", "detail")


def print_entries(entries: Sequence[Entry]) -> None:
    """A table for each problem and GPU."""
    for index, group in enumerate(group_rivals(entries).values()):
        newest = max(group, key=lambda entry: entry.created)
        problem = describe_problem(newest)
        if index:
            print()
        print_line(
            f"{newest.label} {newest.matrix:.12} ({problem}) on {newest.gpu}".strip(), "bold"
        )
        headings, rows = winner_table(group)
        marked = ((entry.id, *row, _mark(entry)) for entry, row in zip(group, rows, strict=True))
        print_table((">entry", *headings, ""), marked)
        for note in winner_notes(group):
            print_line(note)


def print_tuning(entries: Sequence[Entry], trials: Sequence[Trial]) -> None:
    """The entries that one search chose, how it was made, and its trials, fastest first."""
    first = entries[0]
    print_entries(entries)
    print_line(
        f"Tuned {_timestamp(first)} by autoptx {first.version} (generator {first.generator}), "
        f"driver {first.driver}, {first.assembler}."
    )
    rate = first.copy_bytes_per_second / 1e9
    print_line(f"Search: {_describe_breadth(first.breadth)}. Copy rate: {rate:,.0f} GB/s.")
    print()
    if any(entry.baselines for entry in entries):
        print_table(*baseline_table(entries))
        print()
    if trials:
        ordered = sorted(trials, key=lambda trial: (trial.n, trial.seconds or math.inf))
        print_table(_TRIAL_HEADINGS, map(_trial_row, ordered))
    else:
        print_line("No trials: an exported cache leaves them out.")


def entry_json(entry: Entry) -> dict[str, Any]:
    tuning = "copy_bytes_per_second", "driver", "assembler", "version", "generator"
    return {
        "id": entry.id,
        **problem_json(entry),
        **winner_json(entry),
        "launch": entry.launch._asdict(),
        "breadth": asdict(entry.breadth),
        **{name: getattr(entry, name) for name in tuning},
        "created": _timestamp(entry),
    }


def trial_json(trial: Trial) -> dict[str, Any]:
    """JSON has no infinity, which is the error of a result that is not a number."""
    return asdict(trial) | ({"error": None} if trial.error == math.inf else {})


def _mark(entry: Entry) -> str:
    return "withdrawn" if entry.withdrawn else "outdated" * entry.outdated


def _trial_row(trial: Trial) -> tuple[str, ...]:
    seconds = "" if trial.seconds is None else format_seconds(trial.seconds)
    error = "" if trial.error is None else f"{trial.error:.2g}"
    return f"{trial.n:,}", trial.candidate, trial.status, seconds, error, trial.detail


def _describe_breadth(breadth: Breadth) -> str:
    families = f"only {', '.join(breadth.families)}" if breadth.families else "all families"
    budget = (
        f", ended by a budget of {breadth.budget_seconds:g} s" if breadth.budget_seconds else ""
    )
    return families + ", exhaustive" * breadth.exhaustive + budget


def _timestamp(entry: Entry) -> str:
    return datetime.fromtimestamp(entry.created, UTC).isoformat(timespec="seconds")
