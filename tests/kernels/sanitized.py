"""Launches an algorithm's kernels on buffers of the exact size, for compute-sanitizer to watch."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from autoptx.assembler.ptxas import assemble, find_ptxas
from autoptx.gpu.device import Device
from autoptx.options import make_problem
from autoptx.templates import generate
from tests.kernels import factored_samples, large_samples, rows_samples, samples


def gathered_cases(target):
    for dtype, beta in (("f32", 0), ("f16", 1)):
        problem = make_problem(samples.any_matrix(37, 69, dtype, 0.3), dtype=dtype, beta=beta)
        for candidate in samples.one_of_each_kind(problem, target):
            if dtype == "f32" or candidate.unit == "mma-sp":
                yield problem, candidate
    yield from samples.large_sparse_cases(target)


def large_cases(name, target):
    return large_samples.cases(name, target, [(131, 601)], dtypes=("f64", "f32", "f16", "s8"))


CASES = {
    "gathered": gathered_cases,
    "packed": lambda target: samples.packed_cases(target, ["f32"], every=2),
    "skinny": lambda target: large_cases("skinny", target),
    "blocked": lambda target: large_cases("blocked", target),
    "rows": lambda target: rows_samples.design_cases(target, ["f64", "f16"], every=2),
    "factored": lambda target: factored_samples.cases(target.name, names=["interp", "div"]),
}


def launch_twice(device, problem, loaded):
    """With a tail of whole vectors, and a ragged one."""
    launch = loaded.kernel.launch
    for tail in (16, 3):
        n = 5 * launch.tile_columns + tail
        b = device.upload(np.ones((problem.k, n), problem.dtype.b.storage))
        c = device.upload(np.ones((problem.m, n), problem.dtype.c.storage))
        ldb, ldc = (n, n) if problem.layout == "row" else (problem.k, problem.m)
        values = {"b": b.address, "c": c.address, "n": n, "ldb": ldb, "ldc": ldc}
        values |= {"stride_b": 0, "stride_c": 0, "alpha": 2.0, "beta": 1.0}
        loaded.launch(launch.grid(n), launch.block, [values[name] for name in problem.args])
        device.synchronize()


def kernels_of(algorithm, target):
    target = replace(target, sm_count=1, blocks_per_sm=1)
    for problem, candidate in CASES[algorithm](target):
        if not (problem.b_rows or problem.c_rows):
            yield problem, generate(problem, target, candidate)


def main(algorithm):
    device = Device()
    cases = list(kernels_of(algorithm, device.card.target))

    def build(case):
        kernel = case[1]
        return assemble(kernel.ptx, kernel.arch_for(device.card.arch), find_ptxas())

    with ThreadPoolExecutor() as pool:
        for (problem, kernel), cubin in zip(cases, pool.map(build, cases), strict=True):
            print(kernel.candidate, flush=True)
            with device.load(kernel, cubin) as loaded:
                launch_twice(device, problem, loaded)
    print(f"ran {len(cases)} kernels")


if __name__ == "__main__":
    main(sys.argv[1])
