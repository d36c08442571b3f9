"""Winners and the libraries' times, as the tables, notes and JSON that the commands share."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any

from autoptx.cache.records import Entry
from autoptx.export.operators import baseline_json
from autoptx.lookup.baselines import StoredBaseline, nearest_baseline
from autoptx.lookup.withdrawn import INACCURATE
from autoptx.lookup.words import changed_options, describe_option, format_ranges
from autoptx.report.limits import MEMORY, flops_per_second, limit_of
from autoptx.text import format_seconds, format_span

# Headings, as `print_table` takes them, and rows.
HeadedRows = tuple[Sequence[str], list[Sequence[object]]]


def describe_problem(entry: Entry) -> str:
    """Such as `96 x 64, f32, beta=1`: the type, and each option that is not at its default."""
    subject = "{} x {}".format(*entry.shape)
    if entry.is_function:
        subject = f"function of {entry.bytes_per_column:,} bytes a column"
    shown = {"dtype": entry.options["dtype"]} | changed_options(entry.options, entry.align)
    return ", ".join([subject, *starmap(describe_option, shown.items())])


def winner_table(entries: Sequence[Entry]) -> HeadedRows:
    """A row for each of the entries of one problem and GPU."""
    limit, compared = limit_of(entries), any(entry.baseline for entry in entries)
    headings = ">n", "winner", ">timed at", ">time", f">{limit.unit}", f">of {limit.bound}"
    rows: list[Sequence[object]] = [
        (
            format_span(entry.n_low, entry.n_high),
            entry.candidate,
            f"{entry.timed_n:,}{'*' if entry.shrunk else ''}",
            format_seconds(entry.seconds),
            limit.format_rate(entry),
            f"{limit.share(entry):.0%}",
            *[_speedup(entry)] * compared,
        )
        for entry in entries
    ]
    return (*headings, *["speed-up"] * compared), rows


def _speedup(entry: Entry) -> str:
    if not (baseline := entry.baseline):
        return ""
    elsewhere = f" at {baseline.n:,}" * (baseline.n != entry.timed_n)
    return f"{baseline.speedup:.2f}x {baseline.library}{elsewhere}"


def baseline_table(entries: Sequence[Entry]) -> HeadedRows:
    """A row for each library at each size."""
    baselines = dict.fromkeys(one for entry in entries for one in _baselines_in_range(entry))
    rows: list[Sequence[object]] = [
        (
            f"{one.n:,}",
            format_seconds(one.winner_seconds),
            one.library,
            format_seconds(one.seconds),
            f"{one.speedup:.2f}x",
        )
        for one in baselines
    ]
    return (">n", ">autoptx", "library", ">time", ">speed-up"), rows


def _baselines_in_range(entry: Entry) -> list[StoredBaseline]:
    """An entry's baselines, less those at sizes that a later tuning has taken over."""
    inside = [one for one in entry.baselines if entry.n_low <= one.n <= entry.n_high]
    nearest = entry.baseline
    return inside or [one for one in entry.baselines if nearest and one.n == nearest.n]


def fastest_libraries(entries: Sequence[Entry]) -> list[StoredBaseline]:
    """The fastest library at each size, in order of n."""
    baselines = [one for entry in entries for one in _baselines_in_range(entry)]
    sizes = sorted({one.n for one in baselines})
    return [*filter(None, (nearest_baseline(baselines, n) for n in sizes))]


def winner_notes(entries: Sequence[Entry]) -> list[str]:
    notes = []
    losses = [one for one in fastest_libraries(entries) if one.library_wins]
    for library in dict.fromkeys(one.library for one in losses):
        where = (f"{one.n:,} ({1 / one.speedup:.2f}x)" for one in losses if one.library == library)
        notes.append(f"{library} is faster at n = {'; '.join(where)}.")
    if any(entry.shrunk for entry in entries):
        notes.append("* Timed below its range, which needs too much memory or time on this card.")
    if any(entry.breadth.budget_seconds for entry in entries):
        notes.append("The budget ended the search early; tuning without one may do better.")
    for why in dict.fromkeys(entry.withdrawn for entry in entries if entry.withdrawn):
        spans = format_ranges(entry.n_range for entry in entries if entry.withdrawn == why)
        notes.append(f"Withdrawn for n = {spans}: {why}. `autoptx tune` replaces it.")
    if any(entry.outdated and not entry.withdrawn for entry in entries):
        notes.append("Made by an older generator; tuning with --force may do better.")
    return notes


def problem_json(entry: Entry) -> dict[str, Any]:
    facts = {name: getattr(entry, name) for name in ("label", "shape", "nnz", "options", "align")}
    return facts | {"hash": entry.matrix, "function": entry.is_function, "gpu": entry.gpu._asdict()}


def winner_json(entry: Entry) -> dict[str, Any]:
    choice = "n_low", "n_high", "candidate", "families", "outdated", "algorithm"
    measured = "timed_n", "shrunk", "seconds", "bytes_per_second", "efficiency", "error"
    limit = limit_of([entry])
    return {name: getattr(entry, name) for name in choice + measured} | {
        "inaccurate": entry.withdrawn == INACCURATE,
        "withdrawn": entry.withdrawn or None,
        "limit": "memory" if limit is MEMORY else "arithmetic",
        "share_of_limit": limit.share(entry),
        "flops_per_second": flops_per_second(entry),
        "baseline": entry.baseline and baseline_json(entry.baseline),
        "baselines": [*map(baseline_json, _baselines_in_range(entry))],
    }
