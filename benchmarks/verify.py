"""Checks the cost model's first choices for many operators on the GPU, without timing them.

Each is checked in f64 and f32, with beta 0 and 1, at n = 1, 33 and 4097 and at the awkward sizes.
"""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click

from autoptx.gpu.device import Device
from autoptx.gpu.driver import Card
from autoptx.matrix import load_matrix
from autoptx.measure.verify import Verifier
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.problem import Problem
from autoptx.ptxas import find_ptxas
from autoptx.search.workers.build_tasks import Builder
from autoptx.tables import BareKernel

SIZES = (1, 33, 4097)


def build(card: Card, case: tuple[Path, str, int]) -> tuple[Problem, list[BareKernel]]:
    path, dtype, beta = case
    problem = make_problem(load_matrix(path), dtype=dtype, beta=beta)
    builder = Builder(card.target, card.arch, find_ptxas(card.driver_version, card.arch))
    picks = set(map(Planner(problem, card.target).first_choice, SIZES))
    return problem, [builder.build(problem, pick) for pick in picks]


@click.command(help=__doc__)
@click.argument("matrices", nargs=-1, required=True, type=click.Path(path_type=Path))
def main(matrices: tuple[Path, ...]) -> None:
    device, right, wrong = Device(), 0, 0
    cases = list(itertools.product(matrices, ("f64", "f32"), (0, 1)))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        results = pool.map(partial(build, device.card), cases)
        for case, (problem, kernels) in zip(cases, results, strict=True):
            verifier = Verifier(device, problem)
            for built in kernels:
                with device.load(built.kernel, built.cubin(problem)) as kernel:
                    verdicts = verifier.verify(kernel, *SIZES), verifier.check_awkward(kernel)
                if faults := [verdict.detail for verdict in verdicts if not verdict.ok]:
                    print(*case, built.kernel.candidate, *faults, flush=True)
                right, wrong = right + (not faults), wrong + bool(faults)
    print(f"{len(cases)} problems on {device.card.gpu.name}: {right} kernels right, {wrong} wrong")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
