"""Enumerate, rank, assemble, verify, time, and choose a winner for every range of n."""

from typing import TYPE_CHECKING, Any

from autoptx.search.job import (
    Comparison,
    Event,
    Finished,
    Job,
    Notice,
    Outcome,
    Progress,
    Started,
)

if TYPE_CHECKING:
    from autoptx.search.coordinator import tune_jobs

__all__ = [
    "Comparison",
    "Event",
    "Finished",
    "Job",
    "Notice",
    "Outcome",
    "Progress",
    "Started",
    "tune_jobs",
]


def __getattr__(name: str) -> Any:
    # Every worker process imports this package, and none of them needs SQLAlchemy.
    if name != "tune_jobs":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from autoptx.search.coordinator import tune_jobs

    return tune_jobs
