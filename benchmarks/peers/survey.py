"""What an earlier run over all of GiMMiK's variants found, which spares building them all."""

import csv
from pathlib import Path
from typing import NamedTuple

from autoptx.errors import UsageError
from benchmarks.cases import SuiteCase

_TYPE_NAMES = {"float64": "f64", "float32": "f32"}


class Finding(NamedTuple):
    variants: tuple[str, ...]
    hard: bool


class Survey:
    """A CSV with the columns matrix, dtype, n, beta, hard and gimmik_top3."""

    def __init__(self, path: Path | None) -> None:
        self._findings: dict[tuple[str, str, int, float], Finding] = {}
        lines = path.read_text("utf-8-sig").splitlines() if path else []
        for line, row in enumerate(csv.DictReader(lines), 2):
            try:
                dtype = _TYPE_NAMES.get(row["dtype"], row["dtype"])
                key = row["matrix"], dtype, int(row["n"]), float(row["beta"])
                self._findings[key] = Finding(tuple(row["gimmik_top3"].split()), row["hard"] == "1")
            except (KeyError, ValueError, TypeError, AttributeError) as error:
                raise UsageError(f"{path}, line {line}: missing or bad field {error}") from None

    def of(self, case: SuiteCase) -> Finding | None:
        product = case.product
        if product.layout != "row" or product.odd_pitch or product.batch:
            return None
        return self._findings.get((product.matrix, product.dtype, case.n, product.beta))
