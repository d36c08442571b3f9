"""Measures in another process, so that a peer which faults or hangs costs only itself."""

import gc
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from autoptx.gpu.device import Device
from autoptx.measure.timing import warm_up
from autoptx.problem.product import Problem
from autoptx.search.workers.process import Process
from autoptx.search.workers.spawn import Role
from benchmarks.measure import Measurement, Task
from benchmarks.records import Record

_HANG_SECONDS = 90
_WARM_UP_SECONDS = 0.2


class Worker:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._process = Process(Role(__name__))
        self._folder = TemporaryDirectory()

    def measure(self, problem: Problem, task: Task) -> Record:
        """The result, which may be an error."""
        on_trial = Path(self._folder.name, "on-trial")
        while True:
            on_trial.write_text("")
            try:
                args = problem, task, self._ordinal, on_trial
                return self._process.call(measure_here, *args, timeout=_HANG_SECONDS)
            except Exception as error:
                self._process.kill()
                if (suspect := on_trial.read_text()) in ("", *task.banned):
                    return {"error": f"{type(error).__name__}: {error}"}
                task = replace(task, banned=(*task.banned, suspect))

    def close(self) -> None:
        self._process.close()
        self._process.join()
        self._folder.cleanup()


def measure_here(problem: Problem, task: Task, ordinal: int, on_trial: Path) -> Record:
    """`on_trial` outlives a crash, and names the peer that was having its first launch."""
    device = _open(ordinal)
    gc.collect()
    return Measurement(device, problem, task, on_trial.write_text).run()


@cache
def _open(ordinal: int) -> Device:
    # Left to itself, the collector could free device memory during a graph's capture.
    gc.freeze()
    gc.disable()
    device = Device(ordinal)
    warm_up(device, _WARM_UP_SECONDS)
    return device
