"""Times `op @ b` in a Python loop beside each array library's own `A @ B`, in f64."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import click
import numpy as np

import autoptx

BASELINE = "A @ B"
_ROUNDS = 9
_SECONDS_PER_ROUND = 0.02


class Calls(NamedTuple):
    """Ways to multiply, each of which returns C or writes it to `out`."""

    ways: dict[str, Callable[[], Any]]
    out: Any
    wait: Callable[[Any], object]  # for the GPU, given the last result
    to_host: Callable[[Any], Any]


def _common_ways(op: autoptx.Operator, host_a: Any, a: Any, b: Any, c: Any) -> dict[str, Any]:
    step = op.bind(b, c)
    kernel = autoptx.open_cache().find(host_a, b.shape[1])
    return {
        BASELINE: lambda: a @ b,
        "op @ b": lambda: op @ b,
        "op(b, out=c)": lambda: op(b, out=c),
        "kernel(b, c)": lambda: kernel(b, c),
        "bound": step,
    }


def torch_calls(op: autoptx.Operator, host_a: Any, host_b: Any) -> Calls:
    import torch

    a, b = (torch.tensor(each, device="cuda") for each in (host_a, host_b))
    ways = _common_ways(op, host_a, a, b, c := a @ b)
    compile_whole = partial(torch.compile, fullgraph=True, dynamic=False)
    ways["A @ B compiled"] = partial(compile_whole(lambda b: a @ b), b)
    ways["op @ b compiled"] = partial(compile_whole(lambda b: op @ b), b)
    return Calls(ways, c, lambda _: torch.cuda.synchronize(), lambda c: c.cpu().numpy())


def cupy_calls(op: autoptx.Operator, host_a: Any, host_b: Any) -> Calls:
    import cupy

    a, b = cupy.asarray(host_a), cupy.asarray(host_b)
    ways = _common_ways(op, host_a, a, b, c := a @ b)
    return Calls(ways, c, lambda _: cupy.cuda.runtime.deviceSynchronize(), cupy.asnumpy)


def jax_calls(op: autoptx.Operator, host_a: Any, host_b: Any) -> Calls:
    import jax

    jax.config.update("jax_enable_x64", True)
    a, b = jax.numpy.asarray(host_a), jax.numpy.asarray(host_b)
    ways: dict[str, Callable[[], Any]] = {
        BASELINE: partial(jax.jit(lambda b: a @ b), b),
        "op @ b": partial(jax.jit(lambda b: op @ b), b),
    }
    return Calls(ways, None, jax.block_until_ready, np.asarray)


LIBRARIES = {"torch": torch_calls, "cupy": cupy_calls, "jax": jax_calls}


def checked_calls(library: str, a: Any, n: int) -> Calls:
    """Each way has been called once, and has matched numpy at columns from first to last."""
    b = np.random.default_rng(0).standard_normal((a.shape[1], n))
    calls = LIBRARIES[library](autoptx.Operator(a), a, b)
    sample = np.s_[:, n - 1 :: -max(1, n // 5000)]
    for name, call in calls.ways.items():
        if calls.out is not None:
            calls.out[...] = np.nan
        c = calls.to_host(calls.out if (result := call()) is None else result)
        np.testing.assert_allclose(c[sample], a @ b[sample], 0, 1e-12 * abs(a).sum(), False, name)
    return calls


def seconds_per_call(calls: Calls) -> dict[str, float]:
    """The median over rounds in which the ways take turns."""

    def loop(call: Callable[[], Any], count: int) -> float:
        began, result = time.perf_counter(), None
        for _ in range(count):
            result = call()
        calls.wait(result)
        return (time.perf_counter() - began) / count

    ways = calls.ways
    counts = {name: 1 + int(_SECONDS_PER_ROUND / loop(call, 50)) for name, call in ways.items()}
    rounds = [{name: loop(ways[name], counts[name]) for name in ways} for _ in range(_ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in ways}


def seconds_for_a_new_n(library: str, a: Any) -> float:
    """What a first call with some n in a tuned range takes beyond a later one, as a median."""
    sizes, k = range(4000, 4500), a.shape[1]
    op = autoptx.Operator(a, n=[(sizes[0], sizes[-1])])
    arrays, on_gpu = import_module(library), {"device": "cuda"} if library == "torch" else {}
    operands = [arrays.ones((k, n), dtype=arrays.float64, **on_gpu) for n in sizes]
    operands.reverse()  # or else the library's allocator would wait for new memory each time

    def once(b: Any) -> float:
        began = time.perf_counter()
        op @ b
        return time.perf_counter() - began

    return statistics.median(once(b) - once(b) for b in operands)


def print_times(library: str, n: int, times: dict[str, float]) -> None:
    for name, seconds in times.items():
        speedup = times[BASELINE] / seconds
        print(f"{library:5} n = {n:<9,} {name:15} {1e6 * seconds:8.1f} us {speedup:5.2f}x")


@click.command("calls")
@click.argument("matrix", type=click.Path(exists=True))
@click.option("--library", type=click.Choice(list(LIBRARIES)), required=True)
@click.option("--n", "sizes", type=click.IntRange(1), multiple=True, default=[5000, 10**6])
def calls(matrix: str, library: str, sizes: Sequence[int]) -> None:
    """Time `op @ b` beside `A @ B`. With few columns this is the cost of a call."""
    a = autoptx.load_matrix(matrix)
    for n in sizes:
        print_times(library, n, seconds_per_call(checked_calls(library, a, n)))
    if library != "jax":  # which compiles again for each shape
        print(f"{library:5} a new n adds {1e6 * seconds_for_a_new_n(library, a):.1f} us")
