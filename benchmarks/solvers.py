"""Times the solvers in examples/, fused, beside the same mathematics under `torch.compile`.

There are two peers, both with plain matrices. *Compiled* is the example's own function. *Stacked*
is written again with its matrices stacked, for fewer products and fewer passes over memory. All
three are captured in CUDA graphs, and share the example's compiled vector updates.
"""

import csv
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import click
import numpy as np

from benchmarks.calls import Calls, seconds_per_call

# The examples are scripts, which import their neighbours by name.
sys.path.append(str(Path(__file__).parents[1] / "examples"))
acoustics, backends, poisson = map(import_module, ("acoustics", "backend", "poisson"))

WAYS = "autoptx", "compiled", "stacked"
_CHECKED_STEPS = 3
_TOLERANCE = 1e-10  # as a share of the largest change; conjugate gradients amplify rounding

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


class Solver(NamedTuple):
    """Each `step` changes `state`."""

    step: Callable[[], object]
    state: Any


class _Captured(NamedTuple):
    replay: Callable[[], object]
    step: Callable[[], object]  # keeps the graph's arrays alive

    def __call__(self) -> None:
        self.replay()


def _stacked_stiffness(solver: Any) -> Callable[..., Any]:
    """For the layout col, as products on the right, so that nothing is transposed."""
    import torch

    gradient = solver.backend.array(np.vstack(solver.gradient))

    def stiffness(vector: Any, index: Any, geometry: Any) -> Any:
        x, y, z = (vector[index.T] @ gradient.T).chunk(3, dim=1)
        g = geometry.mT
        rows = (0, 1, 2), (1, 3, 4), (2, 4, 5)
        fluxes = torch.cat([g[a] * x + g[b] * y + g[c] * z for a, b, c in rows], dim=1)
        return solver.backend.scatter_add(fluxes @ gradient, index.T, solver.size)

    return stiffness


def start_poisson(
    problem: str, nodes: int, side: int, way: str, backend: Any, jit: Compile
) -> Solver:
    solver = poisson.Poisson(backend, problem, nodes, side, "row" if way == "compiled" else "col")
    if way == "autoptx":
        return Solver(solver.step, solver.solution)
    stiffness = jit(_stacked_stiffness(solver) if way == "stacked" else solver.make_stiffness())
    update, r = jit(poisson.update), solver.residual
    x, p = solver.solution[: len(r)], solver.direction[: len(r)]

    def step() -> None:  # with no `out`, which would cost a copy
        update(x, r, p, stiffness(solver.direction, solver.index, solver.geometry)[: len(r)])

    return Solver(step, solver.solution)


def _stacked_stage(solver: Any) -> Callable[..., Any]:
    import torch

    _, derivatives, face_nodes, lifts = solver.element
    stacks = np.vstack(derivatives), np.hstack(derivatives), np.stack(face_nodes), np.stack(lifts)
    gradient, divergence, faces, lift = map(solver.backend.array, stacks)
    is_pressure = solver.backend.array(np.arange(4)[:, None, None] == 0)

    def stage(*arguments: Any) -> tuple[Any, Any]:
        q, flat_q, residual, neighbours, metric, waves, kept, dt = arguments
        lifted = lift @ (waves.swapaxes(0, 1) * (flat_q[:, neighbours] - q[:, faces])).sum(0)
        of_velocity = divergence @ (metric * q[1:]).sum(1).flatten(0, 1)
        slopes = (gradient @ q[0]).unflatten(0, (3, 1, -1))
        # A row of zeros and a choice, in place of a concatenation, leave one pointwise kernel.
        of_pressure = (torch.nn.functional.pad(metric, (0, 0, 0, 0, 1, 0)) * slopes).sum(0)
        volume = torch.where(is_pressure, of_velocity, of_pressure)
        residual = kept * residual + (waves * lifted[:, None]).sum(0) - volume
        return q + dt * residual, residual

    return stage


def start_acoustics(order: int, side: int, way: str, backend: Any, jit: Compile) -> Solver:
    solver = acoustics.Acoustics(backend, order, side)
    if way != "autoptx":
        stage = _stacked_stage(solver) if way == "stacked" else solver.make_stage()
        call_into = jit(lambda out, *args: backends.call_into(out, stage, *args))

        def bind(*args: Any, out: Any) -> Callable[[], object]:
            # As tensors, the numbers do not make each stage compile again.
            tensors = [backend.array(np.array(x)) if isinstance(x, float) else x for x in args]
            return partial(call_into, out, *tensors)

        solver.stages = solver.bind_stages(bind)
    return Solver(solver.step, solver.state)


Program = Callable[[str, Any, Compile], Solver]
PROGRAMS: dict[str, Program] = {
    **{f"bp3 {side**3}": partial(start_poisson, "bp3", 5, side) for side in (48, 14)},
    **{f"bp5 {side**3}": partial(start_poisson, "bp5", 8, side) for side in (28, 14)},
    **{f"acoustics {6 * side**3}": partial(start_acoustics, 4, side) for side in (32, 8)},
}


def checked_steps(program: Program, jit: Compile, **fuse_options: Any) -> dict[str, Any]:
    """The step of each way, as a graph if there is a GPU. They agree after a few steps."""
    import torch

    steps, changes = {}, {}
    for way in WAYS:
        backend = backends.Backend("torch", way == "autoptx", **fuse_options)
        step, state = program(way, backend, jit)
        start = state.clone()
        step()
        steps[way] = _Captured(backend.capture(step), step) if backend.has_gpu else step
        backend.time(steps[way], _CHECKED_STEPS - 1)
        changes[way] = state - start
    tolerance = _TOLERANCE * changes["compiled"].abs().max().item()
    for way, change in changes.items():
        torch.testing.assert_close(
            change, changes["compiled"], rtol=0, atol=tolerance, msg=f"{way}: {{}}".format
        )
    return steps


@click.command("solvers")
@click.option("--only", default="", metavar="REGEX", help="Pick programs, such as 'bp5 21952'.")
@click.option("--budget", type=float, help="Seconds for which to tune each function.")
@click.option("--mode", default="default", help="That of torch.compile, for the peers.")
@click.option("--out", type=click.File("w"), help="Also write the times to this file, as CSV.")
def solvers(only: str, budget: float | None, mode: str, out: TextIO | None) -> None:
    """Time an iteration or a step of each example beside `torch.compile`, in f64."""
    import torch

    jit = partial(torch.compile, fullgraph=True, dynamic=False, mode=mode)
    rows = csv.writer(out, lineterminator="\n") if out else None
    if rows:
        rows.writerow(["program", "elements", "gpu", *(f"{way}_us" for way in WAYS)])
    for name in filter(re.compile(only).search, PROGRAMS):
        torch.compiler.reset()  # it compiles one function for only a few shapes
        steps = checked_steps(PROGRAMS[name], jit, budget=budget)
        seconds = seconds_per_call(Calls(steps, None, lambda _: torch.cuda.synchronize(), np.array))
        ours, *peers = micros = [round(1e6 * seconds[way], 1) for way in WAYS]
        gains = (f"{peer / ours:.2f}x {way}" for way, peer in zip(WAYS[1:], peers, strict=True))
        print(f"{name}: {ours} us, {', '.join(gains)}", flush=True)
        if rows:
            rows.writerow([*name.split(), torch.cuda.get_device_name(), *micros])
