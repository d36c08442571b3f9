"""The time that a job may take."""

import time

_SCREENING_SHARE = 0.85  # of a budget; the rest is for the finalists


class Budget:
    """Counts from when it is made. With `seconds` of None, it never runs out."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._started = seconds, time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def is_spent(self, *, on_finalists: bool = False) -> bool:
        share = 1 if on_finalists else _SCREENING_SHARE
        return self._seconds is not None and self.elapsed > share * self._seconds
