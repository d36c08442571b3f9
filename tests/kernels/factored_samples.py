"""Kronecker products and options that between them reach every part of the factored algorithm."""

import itertools

import numpy as np

from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.plan.factored import Factored
from autoptx.problem.target import find_target
from autoptx.templates import render
from benchmarks.matrices.tensor import kron, lagrange, one_axis_each, tensor_operator


def _random(*shapes, seed=0):
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape) for shape in shapes]


def _odd_terms():
    """An identity, a term twice, and a term that is the first step of another."""
    (f, g), eye = _random((3, 3), (3, 3)), np.eye(3)
    return [kron(eye, eye), kron(f, eye), kron(f, g), kron(f, g)]


MATRICES = {
    "interp": tensor_operator("interp", 4, 3),
    "restrict": tensor_operator("interp-t", 3, 3),
    "even-odd": tensor_operator("interp", 8, 2),
    "even-odd-t": tensor_operator("interp-t", 7, 2),
    "grad": tensor_operator("grad", 4, 3),
    "div": tensor_operator("grad-t", 3, 3),
    "even-odd-grad": tensor_operator("grad", 9, 2),
    "even-odd-div": tensor_operator("grad-t", 8, 2),
    "shared-stacked": np.vstack(one_axis_each(lagrange(3, 4, 1), lagrange(3, 4), 3)),
    "shared-side-by-side": np.hstack(one_axis_each(lagrange(4, 3, 1), lagrange(4, 3), 3)),
    "unequal": kron(*_random((2, 5), (7, 3), (3, 2))),
    "face": kron(*_random((1, 5)), np.eye(3), *_random((2, 3))),
    "odd-stacked": np.vstack(_odd_terms()),
    "odd-side-by-side": np.hstack(_odd_terms()),
    "whole": kron(np.array([[3.0, -7], [0, 0], [5, 2]]), np.array([[6.0, 14, 2], [10, 0, -4]])),
}

OPTIONS = (
    {},
    {"alpha": -2, "beta": 1},
    {"alpha": 3, "batch": True},
    {"alpha": "runtime", "beta": "runtime"},
    {"beta": -2, "batch": True},
)


def planner_for(problem, target="sm_90a"):
    return Planner(problem, find_target(target), algorithms=[Factored()])


def candidates_for(problem, target="sm_90a"):
    """Also those of a product that the search leaves to another algorithm."""
    return Factored().candidates(problem, find_target(target), ()).candidates


def kernel_for(problem, candidate, target="sm_90a"):
    return render(planner_for(problem, target).plan(candidate)).complete(problem)


def cases(target="sm_90a", layouts=("row", "col"), names=MATRICES):
    """Each design for each matrix. Types, options and sizes of tile take turns."""
    turns = itertools.count()
    for name, layout in itertools.product(names, layouts):
        designs = {each.design for each in candidates_for(_problem(name, layout, 0), target)}
        for design, turn in zip(sorted(designs), turns, strict=False):
            problem = _problem(name, layout, turn // 2 + turn // 7)
            choices = [each for each in candidates_for(problem, target) if each.design == design]
            yield problem, choices[turn % len(choices)]


def _problem(name, layout, turn):
    options = OPTIONS[turn % len(OPTIONS)]
    return make_problem(MATRICES[name], dtype=("f64", "f32")[turn % 2], layout=layout, **options)
