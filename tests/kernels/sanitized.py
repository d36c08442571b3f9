"""Launches an algorithm's kernels on buffers of the exact size, for compute-sanitizer to watch."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from autoptx.assembler.ptxas import assemble, find_ptxas
from autoptx.gpu.device import Device
from autoptx.options import make_problem
from autoptx.problem.function import Function
from autoptx.templates import generate
from tests.fused import samples as functions
from tests.kernels import epilogue_samples, factored_samples, large_samples, rows_samples, samples


def gathered_cases(target):
    for dtype, beta in (("f32", 0), ("f16", 1)):
        problem = make_problem(samples.any_matrix(37, 69, dtype, 0.3), dtype=dtype, beta=beta)
        for candidate in samples.one_of_each_kind(problem, target):
            if dtype == "f32" or candidate.unit == "mma-sp":
                yield problem, candidate
    yield from samples.large_sparse_cases(target)


def large_cases(name, target):
    return large_samples.cases(name, target, [(131, 601)], dtypes=("f64", "f32", "f16", "s8"))


def epilogue_cases(target):
    """Each comes with its kernel. Some of the cases need Hopper's own instructions."""
    for name, make in epilogue_samples.CASES.items():
        if target.specific or name in ("direct", "packed", "rows", "blocked-mma", "factored"):
            yield make("several", target)


def fused_cases(target):
    for name in functions.NAMES:
        for variant in (("f64", "col"), ("f32", "row")):
            function = functions.sample(name, *variant)
            yield from ((function, kernel) for kernel in functions.kernels(function, target, name))


CASES = {
    "gathered": gathered_cases,
    "packed": lambda target: samples.packed_cases(target, ["f32"], every=2),
    "skinny": lambda target: large_cases("skinny", target),
    "blocked": lambda target: large_cases("blocked", target),
    "rows": lambda target: rows_samples.design_cases(target, ["f64", "f16"], every=2),
    "factored": lambda target: factored_samples.cases(target.name, names=["interp", "div"]),
    "epilogue": epilogue_cases,
    "fused": fused_cases,
}


def packed_lds(problem, n):
    if isinstance(problem, Function):
        return [array.least_ld(n) for array in problem.arguments + problem.results]
    return (n, n) if problem.layout == "row" else (problem.k, problem.m)


def launch_twice(device, problem, loaded):
    """With a tail of whole vectors, and a ragged one."""
    launch = loaded.kernel.launch
    for tail in (16, 3):
        n = 5 * launch.tile_columns + tail
        values = dict.fromkeys(problem.args, 0) | {"n": n, "alpha": 2.0, "beta": 1.0}
        buffers = []
        for operand, ld in zip(problem.signature.operands, packed_lds(problem, n), strict=True):
            buffers.append(device.upload(np.ones(operand.rows * n, operand.element.storage)))
            values |= {operand.name: buffers[-1].address, operand.ld: ld}
        loaded.launch(launch.grid(n), launch.block, [values[name] for name in problem.args])
        device.synchronize()


def kernels_of(algorithm, target):
    target = replace(target, sm_count=1, blocks_per_sm=1)
    for problem, candidate in CASES[algorithm](target):
        if isinstance(problem, Function):
            yield problem, candidate
        elif not (problem.b_rows or problem.c_rows):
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
