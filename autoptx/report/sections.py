"""The figures of the report: one section for each problem, GPU and alignment."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from autoptx.cache.catalog import Catalog, Entry, group_rivals
from autoptx.kernel import FAMILIES
from autoptx.report.winners import winner_json
from autoptx.results import Status

Curves = dict[str, list[tuple[int, float]]]  # for each family, (n, efficiency) in order of n


@dataclass(frozen=True)
class Section:
    winners: Sequence[Entry]  # in order of n
    curves: Curves
    statuses: Counter[Status]

    @property
    def largest(self) -> Entry:
        return self.winners[-1]

    @property
    def label(self) -> str:
        return self.largest.label or self.largest.matrix[:12]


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
    return Section(winners, curves, statuses)


def sections_json(sections: Iterable[Section]) -> dict[str, Any]:
    return {
        "problems": [
            {
                "label": section.label,
                "hash": section.largest.matrix,
                "shape": section.largest.shape,
                "nnz": section.largest.nnz,
                "options": section.largest.options,
                "align": section.largest.align,
                "gpu": section.largest.gpu._asdict(),
                "winners": [winner_json(winner) for winner in section.winners],
                "efficiency": section.curves,
                "trials": section.statuses,
            }
            for section in sections
        ]
    }
