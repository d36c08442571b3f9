"""What `tune` prints when a job ends."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from autoptx.cache.catalog import Entry
from autoptx.cache.reader import KEY_DEFAULTS, describe_option, format_ranges, key_options
from autoptx.report.console import print_line, print_table
from autoptx.search import Comparison, Outcome
from autoptx.text import format_seconds, format_span

WINNER_HEADINGS = (">n", "winner", ">timed at", ">time", ">GB/s", ">of floor")

# Two timings closer than this share are not told apart.
_TIE = 0.03


def describe_problem(shape: tuple[int, int], key: str, align: int) -> str:
    """Such as `96 x 64, f32, beta=1`: the type, and each option that is not at its default."""
    options = [
        describe_option(name, value)
        for name, value in key_options(key).items()
        if name == "dtype" or value != KEY_DEFAULTS.get(name)
    ]
    return ", ".join([f"{shape[0]} x {shape[1]}", *options, *[f"align={align}"] * (align != 16)])


def winner_row(entry: Entry) -> tuple[str, ...]:
    return (
        format_span(entry.n_low, entry.n_high),
        entry.candidate,
        f"{entry.timed_n:,}{'*' if entry.shrunk else ''}",
        format_seconds(entry.seconds),
        f"{entry.bytes_per_second / 1e9:,.0f}",
        f"{entry.efficiency:.0%}",
    )


def winner_notes(entries: Sequence[Entry]) -> list[str]:
    notes = []
    if any(entry.shrunk for entry in entries):
        notes.append("* The range does not fit the card: timed at the largest n that does.")
    if any(entry.breadth.budget_seconds for entry in entries):
        notes.append("The budget ended the search early; tuning without one may do better.")
    if spans := [entry.n_range for entry in entries if entry.inaccurate]:
        notes.append(
            f"Inaccurate for n = {format_ranges(spans)}: an old 3xTF32 kernel, with more error "
            "than FP32 arithmetic has. `autoptx tune` replaces it."
        )
    if any(entry.outdated and not entry.inaccurate for entry in entries):
        notes.append("Made by an older generator; tuning with --force may do better.")
    return notes


def print_outcome(outcome: Outcome, entries: Sequence[Entry]) -> None:
    job = outcome.job
    problem = describe_problem((job.problem.m, job.problem.k), job.problem.key, job.align)
    how = "cache hit" if outcome.cached else f"tuned in {outcome.seconds:.1f} s"
    how = "stopped by an error" if outcome.error else how
    print_line(f"{job.label} ({problem}) on {outcome.gpu.name}: {how}", "bold")
    print_table(WINNER_HEADINGS, map(winner_row, entries))
    for note in winner_notes(entries):
        print_line(note)
    if outcome.wrong:
        names = ", ".join(sorted({trial.candidate for trial in outcome.wrong}))
        print_line(f"WRONG ANSWERS, a bug in autoptx, were not stored: {names}", "bold red")
    if outcome.comparisons:
        print()
        print_table((">n", ">autoptx", ">cuBLAS", "choice"), map(_compared, outcome.comparisons))


def _compared(comparison: Comparison) -> tuple[str, ...]:
    ours, theirs = comparison.seconds, comparison.cublas_seconds
    if max(ours, theirs) < (1 + _TIE) * min(ours, theirs):
        choice = "either: they are level"
    elif ours < theirs:
        choice = f"autoptx, {theirs / ours:.2f}x as fast"
    else:
        choice = f"cuBLAS is the better choice, {ours / theirs:.2f}x as fast"
    return f"{comparison.n:,}", format_seconds(ours), format_seconds(theirs), choice


def winner_json(entry: Entry) -> dict[str, Any]:
    choice = "n_low", "n_high", "candidate", "families", "outdated", "inaccurate"
    measured = "timed_n", "shrunk", "seconds", "bytes_per_second", "efficiency", "error"
    return {name: getattr(entry, name) for name in choice + measured}


def outcome_json(outcome: Outcome, entries: Sequence[Entry]) -> dict[str, Any]:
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
        "wrong": sorted({trial.candidate for trial in outcome.wrong}),
        "comparisons": [asdict(comparison) for comparison in outcome.comparisons],
    }
