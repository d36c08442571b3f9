"""The time that a job may take."""

import time

from autoptx.search.job import Job

_SCREENING_SHARE = 0.85  # of a budget; the rest is for the finalists
# Seconds for each byte, as measured on one core with a random 4096 x 4096 matrix: to store A, and
# to write a table out as PTX and store that and the cubin.
_STORING_A, _STORING_A_TABLE = 3.5e-8, 1.3e-7


class Budget:
    """Counts from when it is made, and leaves time to store the result."""

    def __init__(self, job: Job) -> None:
        self._job, self._started = job, time.monotonic()
        self.table_bytes = 0  # of the kernels that would be stored if the search ended now

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def is_spent(self, *, on_finalists: bool = False) -> bool:
        share = 1 if on_finalists else _SCREENING_SHARE
        job = self._job
        storing = _STORING_A * job.problem.a.nbytes + _STORING_A_TABLE * self.table_bytes
        ends = self.elapsed + storing * job.store
        return job.budget_seconds is not None and ends > share * job.budget_seconds
