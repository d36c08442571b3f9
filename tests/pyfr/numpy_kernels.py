"""Stands in for the search, with "kernels" that hold their problem, and run it in numpy."""

import pickle

import numpy as np

from autoptx import search
from autoptx.cache.store import Store
from autoptx.errors import AutoptxError
from autoptx.lookup.launch import Launch
from autoptx.problem.function import Function
from autoptx.problem.kernel import PtxKernel
from autoptx.problem.results import Breadth, Tuning, Winner
from tests.benchmarks.fake_driver import CARD
from tests.evaluation import evaluate

MARK = "numpy "


def store_numpy_kernels(jobs, *, cache, devices, on_event, fits=lambda problem: True):
    outcomes = []
    for index, job in enumerate(jobs):
        problem, [(n, _)], tuning, error = job.problem, job.ranges, None, None
        if not fits(problem):
            error = AutoptxError("it is too large")
        elif Store(cache).uncovered(problem, CARD.gpu, job.align, job.ranges, Breadth()):
            launch = Launch("mm", "sm_90", problem.args, (1, 1, 1), 0, 1, 1, 1, 2**31, False)
            kernel = PtxKernel("numpy", (), MARK + pickle.dumps(problem).hex(), launch, "ieee", 1)
            winners = (Winner(n, n, kernel, kernel.ptx.encode(), n, 1e-6, 0),)
            tuning = Tuning(problem, CARD.gpu, job.align, Breadth(), winners, (), 1e9, "", "")
            Store(cache).save(tuning)
        if tuning or error:
            on_event(search.Started(index, job, CARD.gpu, (n,)))
        outcomes.append(search.Outcome(job, CARD.gpu, tuning, error))
        on_event(search.Finished(index, outcomes[-1]))
    return outcomes


def problem_in(image):
    return pickle.loads(bytes.fromhex(image.removeprefix(MARK)))


def run_problem(problem, values, view, scale=1):
    """`view(address)` gives the bytes from there on. A function's results are times `scale`."""
    args, signature = dict(zip(problem.args, values, strict=True)), problem.signature
    columns = np.arange(args["n"])

    def locate(operand, array=None):
        memory, ld = view(args[operand.name]).view(operand.element.storage), args[operand.ld]
        if array is None:
            return memory, np.arange(operand.rows)[:, None] * ld + columns
        indices = *np.indices((*array.shape, 1))[:-1], columns // array.run
        steps = zip(indices, array.steps, strict=True)
        return memory, sum(index * step.at(ld) for index, step in steps) + columns % array.run

    if not isinstance(problem, Function):
        b = np.vstack([memory[at] for memory, at in map(locate, signature.b)])
        memory, at = locate(*signature.c)
        old = problem.beta * memory[at] if problem.beta else 0
        memory[at] = problem.alpha * (problem.a @ b) + old
        return
    for result, c in enumerate(signature.c):
        for argument, b in enumerate(signature.b):
            assert args[b.name] != args[c.name] or (result, argument) in problem.overwrites
    arrays = [memory[at] for memory, at in map(locate, signature.b, problem.arguments)]
    results = evaluate(problem, arrays, [args[name] for name in signature.factors])
    for (memory, at), x in zip(map(locate, signature.c, problem.results), results, strict=True):
        memory[at] = scale * x
