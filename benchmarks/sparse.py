"""Sparse tensor cores against dense ones, on a matrix that has the pattern they ask for.

    python -m benchmarks.sparse

Tunes a 2:4 matrix in f16 and a 1:2 matrix in tf32, by default and with `--family mma`, and times
both winners beside cuBLAS. cuSPARSELt is reached through PyTorch, on buffers of its own.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

import click
import numpy as np

from autoptx.errors import AutoptxError
from autoptx.gpu.cublas import Cublas
from autoptx.gpu.device import Device
from autoptx.options import make_problem
from autoptx.problem import Problem
from autoptx.search import Job
from autoptx.search.bench import Bench
from benchmarks.cases import streaming_size
from benchmarks.tuning import tune_afresh

CELLS = {"f16": 4, "tf32": 2}
_MOST_ALGORITHMS = 8


def half_full(size: int, cell: int) -> np.ndarray:
    random = np.random.default_rng(0)
    kept = random.random((size, size // cell, cell)).argsort(axis=2) < cell // 2
    return random.standard_normal((size, size)) * kept.reshape(size, size)


def _graph_micros(torch: Any, product: Callable[[], Any]) -> float:
    graph, launches, times = torch.cuda.CUDAGraph(), 8, []
    with torch.cuda.graph(graph):
        for _ in range(launches):
            product()
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1e3 * start.elapsed_time(end) / launches)
    return median(times)


def cusparselt_micros(problem: Problem, n: int) -> float | str:
    """The time of its fastest right algorithm, or why there is none."""
    try:
        import torch
    except ImportError:
        return "PyTorch is not installed"
    dtype = torch.float16 if problem.dtype.name == "f16" else torch.float32
    a = torch.tensor(problem.rounded, dtype=dtype, device="cuda")
    b = torch.randn(problem.k, n, dtype=dtype, device="cuda")
    expected = a.double() @ b.double()
    times, reason = [], "no algorithm gave the right answer"
    for algorithm in range(_MOST_ALGORITHMS):
        try:
            product = partial(torch._cslt_sparse_mm, torch._cslt_compress(a), b, alg_id=algorithm)
            if (product() - expected).abs().max() <= 2**-8 * expected.abs().max():
                times.append(_graph_micros(torch, product))
        except RuntimeError as error:
            reason = str(error).splitlines()[0]
            break
    return min(times) if times else reason


@click.command(help=__doc__)
@click.option("--size", default=512, help="Rows and columns of A.")
def main(size: int) -> None:
    problems = [make_problem(half_full(size, cell), dtype=name) for name, cell in CELLS.items()]
    jobs = [Job(problem, ((streaming_size(problem),) * 2,)) for problem in problems]
    defaults, _ = tune_afresh(jobs)
    denses, _ = tune_afresh([Job(job.problem, job.ranges, families=("mma",)) for job in jobs])
    device = Device()
    for problem, *tunings in zip(problems, defaults, denses, strict=True):
        bench, n = Bench(device, problem), streaming_size(problem)
        winners = [tuning.winners[0] for tuning in tunings]
        with ExitStack() as stack:
            kernels = [stack.enter_context(device.load(w.kernel, w.cubin)) for w in winners]
            cublas = Cublas(device, problem)
            for launcher in (*kernels, cublas):
                if not (verdict := bench.verify(launcher, n, arithmetic=cublas.arithmetic)).ok:
                    raise AutoptxError(f"a wrong answer: {verdict.detail}")
            seconds = bench.time([*kernels, cublas], n, apart=True)
        device.reset_l2()
        record = {"gpu": device.card.gpu.name, "dtype": problem.dtype.name, "n": n}
        record |= {"winner": winners[0].kernel.candidate, "dense": winners[1].kernel.candidate}
        record |= {
            f"{k}_us": 1e6 * s for k, s in zip(("winner", "dense", "cublas"), seconds, strict=True)
        }
        print(json.dumps(record | {"cusparselt_us": cusparselt_micros(problem, n)}), flush=True)


if __name__ == "__main__":
    main()
