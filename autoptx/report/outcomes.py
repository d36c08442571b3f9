"""What `tune` prints when a job ends."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from autoptx.cache.records import Entry
from autoptx.lookup.baselines import CUBLAS, TIE
from autoptx.problem.forms import Form
from autoptx.problem.results import Baseline
from autoptx.report.console import print_line, print_table
from autoptx.report.winners import (
    describe_problem,
    problem_json,
    winner_json,
    winner_notes,
    winner_table,
)
from autoptx.search import Outcome
from autoptx.search.rounds import FormEntries
from autoptx.text import format_seconds


def print_outcome(outcome: Outcome, entries: Sequence[Entry], fastest: FormEntries) -> None:
    """`fastest` has the forms that a function is best computed by, and is empty for a product."""
    job, cut = outcome.job, {form: x for form, x in fastest.items() if form.name != "fused"}
    problem = describe_problem(entries[0]) if entries else f"function, {job.problem.dtype.name}"
    how = "cache hit" if outcome.cached else f"tuned in {outcome.seconds:.1f} s"
    how = "stopped by an error" if outcome.error else how
    print_line(f"{job.label} ({problem}) on {outcome.gpu.name}: {how}", "bold")
    if entries:
        _print_winners(entries)
    for form, stages in cut.items():
        lead = "At some n, it is faster" if entries or len(cut) > 1 else "It runs"
        print_line(f"{lead} as {len(stages)} kernel(s), in its {form.name} form:")
        for number, own in enumerate(stages, 1):
            print_line(f"Kernel {number} ({describe_problem(own[0])})")
            _print_winners(own)
    if outcome.wrong:
        names = ", ".join(sorted({trial.candidate for trial in outcome.wrong}))
        print_line(
            f"WRONG ANSWERS, a bug in autoptx or ptxas, were not stored: {names}", "bold red"
        )
    if outcome.comparisons:
        best = (next(at_n) for _, at_n in groupby(outcome.comparisons, lambda one: one.n))
        print()
        print_table((">n", ">autoptx", ">library", "choice"), map(_compared, best))


def _print_winners(entries: Sequence[Entry]) -> None:
    print_table(*winner_table(entries))
    for note in winner_notes(entries):
        print_line(note)


def _compared(comparison: Baseline) -> tuple[str, ...]:
    ours, theirs = comparison.winner_seconds, comparison.seconds
    if max(ours, theirs) < (1 + TIE) * min(ours, theirs):
        choice = f"autoptx or {comparison.library}: they are level"
    elif ours < theirs:
        choice = f"autoptx, {theirs / ours:.2f}x as fast as {comparison.library}"
    else:
        choice = f"{comparison.library} is the better choice, {ours / theirs:.2f}x as fast"
    return f"{comparison.n:,}", format_seconds(ours), format_seconds(theirs), choice


def outcome_json(
    outcome: Outcome, entries: Sequence[Entry], fastest: FormEntries
) -> dict[str, Any]:
    job = outcome.job
    return {
        "label": job.label,
        "hash": job.problem.hash,
        "options": job.problem.options,
        "align": job.align,
        "gpu": outcome.gpu._asdict(),
        "cached": outcome.cached,
        "seconds": outcome.seconds,
        "error": str(outcome.error) if outcome.error else None,
        "winners": [winner_json(entry) for entry in entries],
        "forms": [_form_json(form, stages) for form, stages in fastest.items()],
        "wrong": sorted({trial.candidate for trial in outcome.wrong}),
        "comparisons": [
            {"n": one.n, "seconds": one.winner_seconds, "cublas_seconds": one.seconds}
            for one in outcome.comparisons
            if one.library == CUBLAS
        ],
        "library_comparisons": [asdict(comparison) for comparison in outcome.comparisons],
    }


def _form_json(form: Form, stages: Sequence[Sequence[Entry]]) -> dict[str, Any]:
    kernels = [problem_json(own[0]) | {"winners": list(map(winner_json, own))} for own in stages]
    return {"name": form.name, "kernels": kernels}
