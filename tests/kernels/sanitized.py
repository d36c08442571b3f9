"""Launches each kind of kernel on buffers of the exact size, for compute-sanitizer to watch."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from autoptx.gpu.device import Device
from autoptx.options import make_problem
from autoptx.ptxas import assemble, find_ptxas
from autoptx.templates import generate
from tests.kernels import samples


def main():
    device = Device()
    target = replace(device.card.target, sm_count=1, blocks_per_sm=1)
    problems = [
        make_problem(samples.any_matrix(37, 69, dtype, 0.3), dtype=dtype, beta=beta)
        for dtype, beta in (("f32", 0), ("f16", 1))
    ]
    cases = [
        (problem, generate(problem, target, candidate))
        for index, problem in enumerate(problems)
        for candidate in samples.one_of_each_kind(problem, target)
        if index == 0 or candidate.unit in ("mma-ld", "mma-sp")
    ]
    cases += [
        (problem, generate(problem, target, candidate))
        for problem, candidate in (
            *samples.packed_cases(target, ["f32"], every=2),
            *samples.large_sparse_cases(target),
        )
        if len(problem.args) == 5
    ]

    def build(case):
        kernel = case[1]
        return assemble(kernel.ptx, kernel.arch_for(device.card.arch), find_ptxas())

    with ThreadPoolExecutor() as pool:
        for (problem, kernel), cubin in zip(cases, pool.map(build, cases), strict=True):
            launch = kernel.launch
            print(kernel.candidate, flush=True)
            with device.load(kernel, cubin) as loaded:
                for tail in (16, 3):
                    n = 5 * launch.tile_columns + tail
                    b = device.upload(np.ones((problem.k, n), problem.dtype.b.storage))
                    c = device.upload(np.ones((problem.m, n), problem.dtype.c.storage))
                    pitches = (n, n) if problem.layout == "row" else (problem.k, problem.m)
                    loaded.launch(launch.grid(n), launch.block, [b.address, c.address, n, *pitches])
                    device.synchronize()
    print(f"ran {len(cases)} kernels")


if __name__ == "__main__":
    main()
