"""The figures of the report: one section for each problem, GPU and alignment."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autoptx.cache.catalog import Catalog
from autoptx.cache.records import Entry, group_rivals
from autoptx.lookup.paths import absolute_path, default_cache_path
from autoptx.lookup.words import changed_options, option_flags, path_argument
from autoptx.problem.kernel import FAMILIES
from autoptx.problem.results import Status
from autoptx.report.limits import Limit, limit_of
from autoptx.report.winners import fastest_libraries, problem_json, winner_json

_PART = re.compile(r" \[part \d+\]$")  # ends the label of one of several kernels of a function

Curves = dict[str, list[tuple[int, float]]]  # for each family, (n, efficiency) in order of n


@dataclass(frozen=True)
class Section:
    winners: Sequence[Entry]  # in order of n
    curves: Curves  # of the memory floor
    statuses: Counter[Status]
    cache: str | None  # its path, unless it is the default one

    @property
    def largest(self) -> Entry:
        return self.winners[-1]

    @property
    def label(self) -> str:
        return self.largest.label or self.largest.matrix[:12]

    @cached_property
    def limit(self) -> Limit:
        return limit_of(self.winners)

    @cached_property
    def plotted(self) -> Curves:
        """The families and the fastest library, as shares of `limit`."""
        last = self.largest
        scale = self.limit.share(last) / last.efficiency
        curves = {
            family: [(n, scale * efficiency) for n, efficiency in curve]
            for family, curve in self.curves.items()
        }
        least = self.limit.column_seconds(last)
        library = [(one.n, least * one.n / one.seconds) for one in fastest_libraries(self.winners)]
        return curves | ({"library": library} if library else {})

    @property
    def emit_line(self) -> str:
        """The command that writes the last winner. The cache knows A's file only by its label."""
        last = self.largest
        file = _PART.sub("", self.label)
        words = ["autoptx", "emit", path_argument(file), "--n", str(last.n_high)]
        words += ["--format", "json"] * (file != self.label)  # which alone holds several kernels
        options = {} if last.is_function or file != self.label else last.options
        if " + " in self.label and (options.get("b_rows") or options.get("c_rows")):
            words[2:3] = map(path_argument, self.label.split(" + "))
            words += ["--fuse", "sum" if options["b_rows"] else "fan-out"]
        words += [*option_flags(options, last.align), "--gpu", last.gpu.name]
        return shlex.join([*words, *(["--cache", self.cache] if self.cache else [])])

    @property
    def find_line(self) -> str:
        last = self.largest
        subject, options = (repr(last.matrix), {}) if last.is_function else ("a", last.options)
        request = {"n": last.n_high, **changed_options(options, last.align)}
        arguments = ", ".join(f"{name}={value!r}" for name, value in request.items())
        cache = repr(self.cache) if self.cache else ""
        return f"kernel = autoptx.open_cache({cache}).find({subject}, {arguments})"


def gather_sections(catalog: Catalog, entries: Iterable[Entry]) -> list[Section]:
    sections = [_section(catalog, winners) for winners in group_rivals(entries).values()]
    return sorted(sections, key=lambda section: section.label)


def _section(catalog: Catalog, winners: list[Entry]) -> Section:
    best: dict[str, dict[int, float]] = {family: {} for family in FAMILIES}
    statuses: Counter[Status] = Counter()
    # Each tuning measured its own copy rate, and so its own floor.
    for entry in {winner.tuning: winner for winner in winners}.values():
        for trial in catalog.trials([entry]):
            statuses[trial.status] += 1
            # A trial that was cut short is one launch, whose time includes the host's delay.
            if not trial.seconds or trial.status is not Status.OK:
                continue
            floor = entry.bytes_per_column * trial.n / entry.copy_bytes_per_second
            for family in best.keys() & trial.families:
                best[family][trial.n] = max(floor / trial.seconds, best[family].get(trial.n, 0))
    curves = {family: sorted(points.items()) for family, points in best.items() if points}
    is_default = catalog.path == absolute_path(default_cache_path())
    return Section(winners, curves, statuses, None if is_default else catalog.path)


def section_json(section: Section) -> dict[str, Any]:
    return problem_json(section.largest) | {
        "label": section.label,
        "winners": [winner_json(winner) for winner in section.winners],
        "efficiency": section.curves,
        "trials": section.statuses,
        "emit": section.emit_line,
        "find": section.find_line,
    }
