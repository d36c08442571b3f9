"""Operands with an inner axis, for the interpreter and the GPU alike."""

import itertools
import random

import numpy as np

from autoptx.options import make_problem
from autoptx.plan import ALGORITHMS
from autoptx.templates import render
from tests.kernels.samples import any_matrix

# Shorter than a vector, odd, a whole number of vectors, and longer than a tile.
INNERS = (2, 3, 4, 100, 5, 16, 24, 261)
OPTIONS = ({}, {"alpha": -2, "beta": 1}, {"alpha": "runtime", "beta": "runtime"}, {})
BY_NAME = {algorithm.name: algorithm for algorithm in ALGORITHMS}


def _matrix(name, dtype, seed):
    if name == "factored":
        return np.kron(any_matrix(4, 3, dtype, 1.0, seed), any_matrix(3, 5, dtype, 1.0, seed))
    return any_matrix(*((19, 21) if name in ("gathered", "packed") else (70, 45)), dtype, 0.3, seed)


def cases(name, target, count):
    """Random candidates of an algorithm. Inner lengths, types and options take turns."""
    algorithm, rng = BY_NAME[name], random.Random(name)
    dtypes = (
        ("f64", "f32", "tf32")
        if name in ("packed", "factored")
        else ("f64", "f32", "f16", "s8", "f32")
    )
    turns = map(itertools.cycle, (INNERS[:-1] if name == "packed" else INNERS, dtypes, OPTIONS))
    for seed, inner, dtype, options in zip(range(count), *turns, strict=False):
        problem = make_problem(_matrix(name, dtype, seed), dtype=dtype, inner=inner, **options)
        families = ("scalar", "mma", "mma-sp")
        candidate = rng.choice(algorithm.candidates(problem, target, families).candidates)
        yield problem, render(algorithm.plan(problem, target, candidate)).complete(problem)


def paired_cases(target, count):
    """Rows in pairs, with and without an inner axis, for each algorithm that serves them."""
    rng, names = random.Random(0), ("gathered", "skinny", "blocked", "rows", "gathered")
    turns = map(itertools.cycle, (names, (0, 3, 0), ("f32", "f64"), OPTIONS))
    for seed, name, inner, dtype, options in zip(range(count), *turns, strict=False):
        a = any_matrix(*((18, 22) if name == "gathered" else (70, 46)), dtype, 0.3, seed)
        problem = make_problem(a, dtype=dtype, inner=inner, pairs=True, **options)
        candidate = rng.choice(
            BY_NAME[name].candidates(problem, target, ("scalar", "mma")).candidates
        )
        yield problem, render(BY_NAME[name].plan(problem, target, candidate)).complete(problem)
