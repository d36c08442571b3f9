"""Times a tuned kernel and cuSPARSE, in f64, on a B in which some rows are NaN."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import click
import numpy as np

import autoptx
from autoptx.gpu.buffers import DeviceMatrix, Operands
from autoptx.gpu.device import Device
from autoptx.gpu.timing import Action, graph_of
from autoptx.measure.cusparse import Cusparse
from autoptx.measure.timing import time_in_turn, warm_up
from autoptx.options import make_problem

_SHARES = 0, 0.002, 0.3
_LAUNCHES, _ROUNDS, _WARM_SECONDS = 20, 9, 0.05


def _in_memory(array: Any) -> tuple[DeviceMatrix]:
    return (DeviceMatrix(array.data.ptr, len(array), max(array.strides) // array.itemsize, 0),)


def _seconds(device: Device, actions: list[Action]) -> list[float]:
    def repeat(action: Action) -> None:
        for _ in range(_LAUNCHES):
            action()

    with ExitStack() as stack:
        graphs = [stack.enter_context(graph_of(device, partial(repeat, each))) for each in actions]
        warm_up(device, _WARM_SECONDS)
        return [total / _LAUNCHES for total in time_in_turn(device, graphs, _ROUNDS)]


@click.command("nan")
@click.argument("matrix", type=click.Path(exists=True))
@click.option("--n", type=click.IntRange(2), required=True)
@click.option("--layout", type=click.Choice(["row", "col"]), default="row")
def nan(matrix: str, n: int, layout: str) -> None:
    """Time a sparse product on data with NaN, once it has matched SciPy's."""
    import cupy

    a, order = autoptx.load_matrix(matrix, sparse=True), "C" if layout == "row" else "F"
    autoptx.tune(a, n, layout=layout, compare=False)
    kernel, device = autoptx.open_cache().find(a, n, layout=layout), Device()
    problem, random = make_problem(a, layout=layout), np.random.default_rng(0)
    peers = [Cusparse(device, problem, third_algorithm=third) for third in (False, True)]
    for share in _SHARES:
        host = random.standard_normal((problem.k, n))
        host[random.random(problem.k) < share] = np.nan
        b, c = cupy.asarray(host, order=order), cupy.zeros((problem.m, n), order=order)
        operands, wanted = Operands(n, 1, _in_memory(b), _in_memory(c), 1, 0), a @ host
        actions: list[Action] = [partial(kernel, b, c, int(device.stream))]
        actions += [partial(peer, operands) for peer in peers]
        for action in actions:
            c.fill(0)
            cupy.cuda.runtime.deviceSynchronize()
            action()
            device.synchronize()
            np.testing.assert_allclose(c.get(), wanted, 0, 1e-12 * abs(a).sum(axis=1).max())
        ours, *theirs = (1e6 * each for each in _seconds(device, actions))
        print(f"{share:.1%} NaN: {kernel.candidate} {ours:.1f} us, cuSPARSE {min(theirs):.1f} us")
