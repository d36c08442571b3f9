"""The time that a job may take."""

import time

_SCREENING_SHARE = 0.85  # of a budget; the rest is for the finalists
# Writing a table out as PTX, and storing that and the cubin, as measured on one core.
_STORING_SECONDS_PER_BYTE = 1e-7


class Budget:
    """Counts from when it is made. With `seconds` of None, it never runs out."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._started = seconds, time.monotonic()
        self.table_bytes = 0  # of the kernels that would be stored if the search ended now

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def is_spent(self, *, on_finalists: bool = False) -> bool:
        share = 1 if on_finalists else _SCREENING_SHARE
        storing = _STORING_SECONDS_PER_BYTE * self.table_bytes
        return self._seconds is not None and self.elapsed + storing > share * self._seconds
