"""Enumerate, rank, assemble, verify, time, and choose a winner for every range of n."""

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

__all__ = ["Comparison", "Event", "Finished", "Job", "Notice", "Outcome", "Progress", "Started"]
