"""A worker process, as the search's own process sees it."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple


class Child(NamedTuple):
    """It leads a process group. `wait` gives its exit status, and until then its pid is its own."""

    pid: int
    connection: Connection
    wait: Callable[[], int]

    @property
    def has_died(self) -> bool:
        """An idle child sends nothing, so anything to read is the end of its connection."""
        return self.connection.poll()

    def kill(self) -> None:
        """Kill it, and all that it has started."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def end(self) -> int:
        self.kill()
        self.connection.close()
        return self.wait()
