"""Runs one PyFR case on one backend, and prints its timings as JSON. Started by `pyfr_steps`."""

import json
import sys
import time
from statistics import median
from typing import Any

import numpy as np

from autoptx.pyfr import import_pyfr, make_solver
from autoptx.pyfr.supplier import Supplier

# The multiplies of one right-hand side, in order.
_MULTIPLIES = (
    "disu qptsu tgradpcoru_upts tgradcoru_upts gradcoru_fpts gradcoru_qpts tdivtpcorf tdivtconf"
)
_ROUNDS, _REPEATS = 5, 10


def time_multiplies(solver: Any) -> float:
    """The seconds for the multiplies alone, one after another in a graph."""
    kernels, backend = solver.system._get_kernels(0, 1)[0], solver.backend
    graph = backend.graph()
    previous: list[Any] = []
    for name in _MULTIPLIES.split():
        for kernel in kernels[f"eles/{name}"]:
            graph.add(kernel, deps=previous)
            previous = [kernel]
    graph.commit()
    times = []
    for _ in range(_ROUNDS):
        started = time.perf_counter()
        for _ in range(_REPEATS):
            backend.run_graph(graph)
        backend.wait()
        times.append((time.perf_counter() - started) / _REPEATS)
    return median(times)


def main(variant: str, mesh: str, config: str, cache: str, steps: str, started: str) -> None:
    """Saves the solution after the first and the last step as CONFIG.VARIANT.npy."""
    pyfr = import_pyfr()
    from pyfr.backends import CUDABackend

    from autoptx.pyfr.backend import define_backend

    supplier = Supplier(cache, print, spool=f"{config}.misses")
    backend = CUDABackend if variant == "stock" else define_backend(supplier, variant == "fused")
    with open(config) as file:
        settings = pyfr.Inifile.load(file)
    solver = make_solver(backend, mesh, settings)
    dt = settings.getfloat("solver-time-integrator", "dt")
    solver.advance_to(dt)
    start_up = time.time() - float(started)
    after_one = solver.soln[0]
    times = []
    for step in range(2, int(steps) + 1):
        before = time.perf_counter()
        solver.advance_to(step * dt)  # PyFR waits for the GPU after every step
        times.append(time.perf_counter() - before)
    np.save(f"{config}.{variant}.npy", [after_one, solver.soln[0]])
    result = {"start_up_s": start_up, "step_ms": 1e3 * median(times)}
    result["multiplies_ms"] = 1e3 * time_multiplies(solver)
    print(json.dumps(result | (supplier.tally._asdict() if variant != "stock" else {})))


if __name__ == "__main__":
    main(*sys.argv[1:])
