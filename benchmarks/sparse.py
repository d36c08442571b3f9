"""Sparse tensor cores against dense ones, on a matrix that has the pattern they ask for.

    python -m benchmarks.sparse

Tunes a 2:4 matrix in f16 and a 1:2 matrix in tf32, by default and with `--family mma`, and times
both winners beside cuBLAS. cuSPARSELt is also timed with column-major B and C, as it may refuse
row-major ones.
"""

import json
from contextlib import ExitStack
from dataclasses import replace

import click
import numpy as np

from autoptx.errors import AutoptxError
from autoptx.gpu.device import Device
from autoptx.measure.cublas import Cublas
from autoptx.measure.reference import library_arithmetic
from autoptx.measure.timing import time_launchers
from autoptx.measure.verify import Verifier
from autoptx.options import make_problem
from autoptx.problem import Problem
from autoptx.search import Job
from benchmarks.cases import streaming_size
from benchmarks.cusparselt import Cusparselt
from benchmarks.peers import PeerError
from benchmarks.tuning import tune_afresh

CELLS = {"f16": 4, "tf32": 2}


def half_full(size: int, cell: int) -> np.ndarray:
    random = np.random.default_rng(0)
    kept = random.random((size, size // cell, cell)).argsort(axis=2) < cell // 2
    return random.standard_normal((size, size)) * kept.reshape(size, size)


def cusparselt_micros(device: Device, problem: Problem, n: int) -> float | str:
    """Its time, or why there is none."""
    verifier = Verifier(device, problem)
    try:
        peer = Cusparselt(device, problem)
        verdict = verifier.verify(peer, n, arithmetic=library_arithmetic(problem.dtype))
        return 1e6 * time_launchers(verifier.inputs, [peer], n)[0] if verdict.ok else verdict.detail
    except PeerError as error:
        return str(error)


@click.command(help=__doc__)
@click.option("--size", default=512, help="Rows and columns of A.")
def main(size: int) -> None:
    problems = [make_problem(half_full(size, cell), dtype=name) for name, cell in CELLS.items()]
    jobs = [Job(problem, ((streaming_size(problem),) * 2,)) for problem in problems]
    defaults, _ = tune_afresh(jobs)
    denses, _ = tune_afresh([Job(job.problem, job.ranges, families=("mma",)) for job in jobs])
    device = Device()
    for problem, *tunings in zip(problems, defaults, denses, strict=True):
        verifier, n = Verifier(device, problem), streaming_size(problem)
        winners = [tuning.winners[0] for tuning in tunings]
        with ExitStack() as stack:
            kernels = [stack.enter_context(device.load(w.kernel, w.cubin)) for w in winners]
            cublas = Cublas(device, problem)
            for launcher in (*kernels, cublas):
                if not (verdict := verifier.verify(launcher, n, arithmetic=cublas.arithmetic)).ok:
                    raise AutoptxError(f"a wrong answer: {verdict.detail}")
            seconds = time_launchers(verifier.inputs, [*kernels, cublas], n)
        record = {"gpu": device.card.gpu.name, "dtype": problem.dtype.name, "n": n}
        record |= {"winner": winners[0].kernel.candidate, "dense": winners[1].kernel.candidate}
        record |= {
            f"{k}_us": 1e6 * s for k, s in zip(("winner", "dense", "cublas"), seconds, strict=True)
        }
        record["cusparselt_us"] = cusparselt_micros(device, problem, n)
        record["cusparselt_col_us"] = cusparselt_micros(device, replace(problem, layout="col"), n)
        print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
