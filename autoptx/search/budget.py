"""The time that a job may take."""

import math
import threading
import time

from autoptx.problem.computation import matrix_bytes
from autoptx.search.job import Job

_SCREENING_SHARE = 0.85  # of a budget; the rest is for the finalists
# Seconds for each byte, as measured on one core with a random 4096 x 4096 matrix: to store A, and
# to write a table out as PTX and store that and the cubin.
_STORING_A, _STORING_A_TABLE = 3.5e-8, 1.3e-7


class Budget:
    """The time since a job began, held against its budget less the time to store its result.

    Once `cut_short` is set, every budget is spent.
    """

    def __init__(self, job: Job, cut_short: threading.Event) -> None:
        self._job, self._started, self.cut_short = job, time.monotonic(), cut_short
        self.table_bytes = 0  # of the kernels that would be stored if the search ended now

    @property
    def seconds(self) -> float | None:
        """The budget, or for a search that was cut short the time that it had."""
        if not self.cut_short.is_set():
            return self._job.budget_seconds
        return min(round(self.elapsed, 2), self._job.budget_seconds or math.inf)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def is_spent(self, *, on_finalists: bool = False) -> bool:
        if self.cut_short.is_set():
            return True
        share = 1 if on_finalists else _SCREENING_SHARE
        job = self._job
        storing = _STORING_A * matrix_bytes(job.problem) + _STORING_A_TABLE * self.table_bytes
        ends = self.elapsed + storing * job.store
        return job.budget_seconds is not None and ends > share * job.budget_seconds
