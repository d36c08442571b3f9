"""Measures in another process, so that a peer which faults or hangs costs only itself."""

import gc
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from autoptx.gpu.device import Device
from autoptx.measure.timing import warm_up
from autoptx.search.workers.process import Process
from benchmarks.measure import Measurement, Task

HANG_SECONDS = 45
_WARM_UP_SECONDS = 0.2


class Worker:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._process = Process()
        self._folder = TemporaryDirectory()
        # cuSPARSE is the same code in every case, so its crash is not risked again.
        self._always_banned: set[str] = set()

    def measure(self, task: Task, deadline: float) -> dict[str, Any] | None:
        """The result, which may be an error, or None if `deadline` (monotonic) came first."""
        banned, on_trial = set(self._always_banned), Path(self._folder.name, "on-trial")
        while (left := deadline - time.monotonic()) > 0:
            on_trial.write_text("")
            args = replace(task, banned=tuple(banned)), self._ordinal, on_trial
            try:
                return self._process.call(measure_here, *args, timeout=min(left, HANG_SECONDS))
            except Exception as error:
                self._process.kill()
                if suspect := on_trial.read_text():
                    banned.add(suspect)
                    self._always_banned |= {suspect} & {"cusparse"}
                elif time.monotonic() < deadline:
                    return {"error": f"{type(error).__name__}: {error}"}
        return None

    def close(self) -> None:
        self._process.close()
        self._process.join()
        self._folder.cleanup()


def measure_here(task: Task, ordinal: int, on_trial: Path) -> dict[str, Any]:
    """`on_trial` outlives a crash, and names the peer that was having its first launch."""
    device = _open(ordinal)
    gc.collect()
    return Measurement(device, task, on_trial.write_text).run()


@cache
def _open(ordinal: int) -> Device:
    # Left to itself, the collector could free device memory during a graph's capture.
    gc.freeze()
    gc.disable()
    device = Device(ordinal)
    warm_up(device, _WARM_UP_SECONDS)
    return device
