"""Runs one PyFR case on one backend, and prints its timings as JSON. Started by `pyfr_steps`."""

import fcntl
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from autoptx import search
from autoptx.pyfr import import_pyfr, make_solver
from autoptx.pyfr.supplier import Supplier

_BUDGET_SECONDS = 10  # that of `autoptx pyfr run`
_START_UP_STEPS = 2  # the stepper's updates are fused from the second on


class Turns:
    """Gives the GPU to one process at a time, for all that is timed."""

    def __init__(self, folder: Path) -> None:
        self._gpu, self._host = (
            os.open(folder / name, os.O_CREAT | os.O_RDWR) for name in ("gpu.lock", "host.lock")
        )
        self._depth, self.waited = 0, 0.0
        self._wait_for(self._host, fcntl.LOCK_SH)

    def take_host(self) -> None:
        """Wait until no other run is starting up, since the host limits a small case's steps."""
        fcntl.flock(self._host, fcntl.LOCK_UN)
        self._wait_for(self._host, fcntl.LOCK_EX)

    @contextmanager
    def take(self) -> Iterator[None]:
        self._wait_for(self._gpu, fcntl.LOCK_EX)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                fcntl.flock(self._gpu, fcntl.LOCK_UN)

    def take_for(self, owner: object, name: str) -> None:
        setattr(owner, name, self.take()(getattr(owner, name)))

    def _wait_for(self, lock: int, mode: int) -> None:
        began = time.perf_counter()
        fcntl.flock(lock, mode)
        self.waited += time.perf_counter() - began


def main(variant: str, mesh: str, config: str, cache: str, steps: str, started: str) -> None:
    """Saves the solution after the start-up and after the last step as CONFIG.VARIANT.npy.

    The variants are stock, fused and unfused, and cold, which tunes its misses.
    """
    turns, pyfr = Turns(Path(config).parent), import_pyfr()
    from pyfr.backends import CUDABackend
    from pyfr.backends.cuda.provider import CUDAKernelProvider

    from autoptx.pyfr.backend import define_backend
    from autoptx.pyfr.trial import Trial

    for timing in (CUDAKernelProvider, "_benchmark"), (search, "tune_jobs"), (Trial, "judge"):
        turns.take_for(*timing)
    spool = None if variant == "cold" else f"{config}.misses"
    supplier = Supplier(cache, partial(print, file=sys.stderr), budget=_BUDGET_SECONDS, spool=spool)
    backend = CUDABackend if variant == "stock" else define_backend(supplier, variant != "unfused")
    with open(config) as file:
        settings = pyfr.Inifile.load(file)
    solver = make_solver(backend, mesh, settings)
    dt = settings.getfloat("solver-time-integrator", "dt")
    solver.advance_to(_START_UP_STEPS * dt)
    start_up = time.time() - float(started) - turns.waited
    first, times = solver.soln[0], []
    turns.take_host()
    for step in range(_START_UP_STEPS + 1, int(steps) + 1):
        before = time.perf_counter()
        solver.advance_to(step * dt)  # PyFR waits for the GPU after every step
        times.append(time.perf_counter() - before)
    np.save(f"{config}.{variant}.npy", [first, solver.soln[0]])
    result: dict[str, Any] = {"start_up_s": start_up, "step_ms": 1e3 * median(times)}
    if variant != "stock":
        result |= supplier.tally._asdict() | {"runs": supplier.runs}
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
