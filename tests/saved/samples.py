"""Small functions, built without the tracer."""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import diags_array, eye_array

from autoptx.cache.store import Store
from autoptx.dtypes import DTYPES
from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem.function import FLAT, Array, Function
from autoptx.problem.graph import (
    apply,
    argument,
    as_node,
    gather,
    named,
    product,
    row_values,
    scatter,
)
from tests.cache.samples import make_tuning, make_winner, operator

D = ConstantMatrix(operator(0, (6, 4)))


def weighted(dtype="f64", layout="row"):
    """x0 * D.T @ (g[0] * (D @ u) + g[1]), for u of 4 rows and g of 2 x 6. It may overwrite u."""
    u, g = Array.of((4,), layout), Array.of((2, 6), layout)
    at_points = product([(D, argument(0, 0, 4))])
    scaled = apply("add", apply("mul", argument(1, 0, 6), at_points), argument(1, 1, 6))
    result = apply("mul", named("x0"), product([(D.transposed(), scaled)]))
    return Function(DTYPES[dtype], (u, g), (u,), ((result,),), 1, ((0, 0),))


def of_every_kind():
    """It has each kind of node, a large matrix, an infinity, and columns on a middle axis."""
    u, wide = argument(0, 1, 4), argument(1, 0, 5000)
    summed = product([(D, u), (ConstantMatrix(eye_array(6, 5000).tocsr()), wide)])
    bias = row_values(ConstantMatrix(np.arange(6.0)[:, None]))
    chosen = apply("where", apply("lt", summed, bias), apply("pow", summed, 0.3), -math.inf)
    arguments = Array((2, 4), (1, 2, 0)), Array.of((5000,), "col")
    results = Array.of((2, 6), "row"), Array.of((4,), "col")
    return Function(DTYPES["bf16"], arguments, results, ((chosen, named("x1")), (u,)), 2)


def assembled(kind="s32"):
    """D @ u[index[0]] is scattered by another array of indices, and so is a constant."""
    reads, writes = Array.of((2, 4), "col", kind), Array.of((6,), "col", "s32")
    values = product([(D, gather(0, argument(1, 0, 4)))])
    scatters = tuple(scatter(x, argument(2, 0, 6)) for x in (values, as_node(1.0)))
    return Function(DTYPES["f64"], (FLAT, reads, writes), (FLAT,), (scatters,))


def store(path, function, winners=None, label="f.npz", **settings):
    """Store made-up kernels for it. `winners` maps a candidate's name to its range of n."""
    tuning = make_tuning(winners=winners, **settings)
    made = [make_winner(function, x.kernel.candidate, x.n_low, x.n_high) for x in tuning.winners]
    Store(path).save(replace(tuning, problem=function, winners=tuple(made)), label)


def two_large_products():
    """tanh(x0 * W @ u) through W again, for a W that no kernel can keep on chip twice."""
    w = ConstantMatrix(diags_array([1.0, 2.0], offsets=[0, 7], shape=(70_000, 70_000)).tocsr())
    array = Array.of((70_000,), "row")
    inner = apply("tanh", apply("mul", named("x0"), product([(w, argument(0, 0, 70_000))])))
    return Function(DTYPES["f32"], (array,), (array,), ((product([(w, inner)]),),), 1)
