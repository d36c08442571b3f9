"""What NVIDIA's libraries took beside a winner."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable

from autoptx.lookup.file import has_table
from autoptx.lookup.hints import NamedTuple

CUBLAS, CUSPARSE = "cuBLAS", "cuSPARSE"
TIE = 0.03  # two timings closer than this share are not told apart


class StoredBaseline(NamedTuple):
    """What a library, "cuBLAS" or "cuSPARSE", took at `n`, and what the kernel took there."""

    library: str
    n: int
    seconds: float
    winner_seconds: float

    @property
    def speedup(self) -> float:
        """How many times as fast as the library the kernel was."""
        return self.seconds / self.winner_seconds

    @property
    def library_wins(self) -> bool:
        return self.speedup * (1 + TIE) < 1


def nearest_baseline(baselines: Iterable[StoredBaseline], n: int) -> StoredBaseline | None:
    """The fastest library at the size that is nearest to n."""
    return min(baselines, key=lambda one: (max(one.n / n, n / one.n), one.seconds), default=None)


def is_possible(baseline: StoredBaseline) -> bool:
    """Whether a row of `baselines` makes sense. One that does not costs no kernel."""
    types = tuple(map(type, baseline)) == (str, int, float, float)
    return types and all(1e-30 < number < 1e30 for number in baseline[1:])


def read_baselines(db: sqlite3.Connection, uid: str, timed_n: int) -> tuple[StoredBaseline, ...]:
    """The baselines of one winner, by n and the fastest first."""
    if not has_table(db, "baselines"):
        return ()
    query = (
        "SELECT library, n, seconds, winner_seconds FROM baselines WHERE uid = ? AND timed_n = ? "
        "ORDER BY n, seconds"
    )
    return tuple(filter(is_possible, map(StoredBaseline._make, db.execute(query, (uid, timed_n)))))
