"""Small functions that each need another part of the fused kernels, and candidates of each kind."""

import random
from dataclasses import replace
from functools import reduce

import numpy as np

from autoptx.plan import Planner
from autoptx.plan.fused import Fused
from autoptx.templates import render
from autoptx.tracing import trace

_values = np.random.default_rng(0)
F, D, SQUARE = _values.normal(size=(4, 3)), _values.normal(size=(4, 3)), _values.normal(size=(3, 3))
GRADIENT = [reduce(np.kron, (D if i == axis else F for i in range(3))) for axis in range(3)]
STACKED = np.vstack([np.kron(SQUARE, np.eye(3)), np.kron(np.eye(3), SQUARE)])
ALONG = np.split(STACKED, 2)
TO_FACE = np.kron(F[:1], np.eye(3))[::-1], np.kron(np.eye(3), D[:1])[[1, 2, 0]]
DENSE, LIFT = _values.normal(size=(11, 11)), _values.normal(size=(11, 14))
SPARSE = _values.normal(size=(16, 16)) * (_values.random((16, 16)) < 0.3)
FACES, BIAS = _values.integers(11, size=14), _values.normal(size=(16, 1))


def stiffness(u, g):
    x, y, z = (d @ u for d in GRADIENT)
    parts = g[0] * x + g[1] * y, g[1] * x + g[2] * y, g[3] * z
    return sum(d.T @ part for d, part in zip(GRADIENT, parts, strict=True))


def stacked(u, weights):
    return STACKED.T @ (weights * (STACKED @ u))


def mixed(u):
    return SPARSE[:5] @ (np.kron(F, D) @ u) ** 2


def with_faces(u, outside, metric, dt):
    jump = outside - u[:, FACES]
    return u + dt * (metric * (DENSE @ u) + LIFT @ jump)


def corrected(u, outside):
    slopes = [ALONG[i] @ u + TO_FACE[i].T @ outside[i] for i in range(2)]
    flux = slopes[0] * slopes[1]
    return ALONG[0] @ flux + ALONG[1] @ (flux * u), np.stack([a @ flux for a in TO_FACE])


def normalised(x):
    y = np.exp(SPARSE @ x + BIAS)
    return y / y.sum(axis=0), y[3:4]


def exchanged(u):
    return np.stack([DENSE @ u[1], u[0], u[2] * u[0]])


def pointwise(x, scale):
    return np.maximum(x * scale, 0.5), scale + 1


_SHAPES = {
    stiffness: [(27,), (4, 64)],
    stacked: [(9,), (18,)],
    mixed: [(9,)],
    with_faces: [(2, 11), (2, 14), (1,), float],
    corrected: [(9,), (2, 3)],
    normalised: [(16,)],
    exchanged: [(3, 11)],
    pointwise: [(300,), (1,)],
}
NAMES = [function.__name__ for function in _SHAPES]


def sample(name, dtype, layout):
    """Its first result may overwrite its first argument, if they are alike."""
    python = globals()[name]
    function = trace(python, *_SHAPES[python], dtype=dtype, layout=layout)
    is_alike = function.results[0] == function.arguments[0]
    return replace(function, overwrites=((0, 0),) * is_alike)


def kernels(function, target, seed, most=None):
    """One for each method, staging and reuse that it has, with small blocks where there are any."""
    planner, choose = Planner(function, target, algorithms=[Fused()]), random.Random(seed)
    candidates = list(planner.menu().candidates)
    choose.shuffle(candidates)
    candidates.sort(key=lambda each: max(each.threads, each.columns) > 128)
    chosen = {}
    for trait in ("is_tensor", "method", "staging", "reuses", "slots"):
        for value in dict.fromkeys(getattr(each, trait) for each in candidates):
            if all(getattr(each, trait) != value for each in chosen):
                chosen[next(each for each in candidates if getattr(each, trait) == value)] = None
    return [complete(planner, each, function) for each in list(chosen)[:most]]


def complete(planner, candidate, function):
    return render(planner.plan(candidate)).complete(function)
