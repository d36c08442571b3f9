"""A kernel for each place where sums are repaired, for the interpreter and the GPU alike."""

from dataclasses import replace

import numpy as np

from autoptx.options import make_problem
from autoptx.plan.blocked import Blocked
from autoptx.plan.factored import Factored
from autoptx.plan.gathered import Gathered, GatheredCandidate
from autoptx.plan.packed import Packed, PackedCandidate
from autoptx.plan.rows import Rows
from autoptx.plan.skinny import Skinny
from autoptx.templates import render
from benchmarks.matrices.tensor import kron
from tests.kernels.samples import MEMBERS, SPLITTING, any_matrix

SMALL = any_matrix(19, 21, "f64", 0.2)
SMALL[:, 3] = SMALL[5] = 0
LARGE = any_matrix(70, 70, "f64", 0.03)
# Even and odd parts mix the points on either side of this factor's zeros.
_HALF = any_matrix(6, 12, "f64", 1.0) * (1 - np.eye(6, 12))
MIRRORED = kron(np.vstack([_HALF, _HALF[::-1, ::-1]]), np.array([[1.5, 2], [3, -1]]))
RUNTIME = {"alpha": "runtime", "beta": "runtime"}


def case(algorithm, candidate, a=SMALL, **options):
    """`candidate` may be a test, which the first that passes stands for."""

    def make(target):
        problem, chosen = make_problem(a, **options), candidate
        if callable(candidate):
            chosen = next(filter(candidate, algorithm.candidates(problem, target, ()).candidates))
        return problem, render(algorithm.plan(problem, target, chosen)).complete(problem)

    return make


def gathered(candidate, **options):
    return case(Gathered(), candidate, **options)


def blocked(wgmma, cluster=1, **options):
    def fits(each):
        return (each.wgmma, each.cluster, each.sparse) == (wgmma, cluster, False)

    return case(Blocked(), fits, LARGE, **options)


CASES = {
    "direct": gathered(replace(MEMBERS["mma"], strips=2), **RUNTIME),
    "direct-stored": gathered(replace(MEMBERS["mma"], strips=2, held=0), alpha="runtime"),
    "direct-3xtf32": gathered(MEMBERS["mma"], dtype="f32"),
    "sparse-3xtf32": gathered(MEMBERS["mma-sp"], dtype="f32"),
    "staged": gathered(MEMBERS["pipelined"], dtype="f16", batch=True),
    "sparse": gathered(MEMBERS["mma-sp"], dtype="bf16", beta=1),
    "wgmma": gathered(replace(SPLITTING[-1], height=24), dtype="f32"),
    "compact": gathered(replace(SPLITTING[2], row_warps=2), dtype="tf32"),
    "compact-old-c": gathered(replace(SPLITTING[2], row_warps=2), dtype="f32", beta=2),
    "compact-scalar": gathered(GatheredCandidate("fma", "direct", held=1, unroll=4, height=4)),
    "fused": gathered(MEMBERS["mma"], b_rows=(8, 13), c_rows=(9, 10), layout="col"),
    "split": gathered(MEMBERS["split-k"], dtype="f32", beta=2),
    "cluster": gathered(GatheredCandidate("mma", "staged", held=2, k_blocks=2)),
    "turned": gathered(MEMBERS["pipelined"], dtype="f16", layout="col"),
    "packed": case(
        Packed(), PackedCandidate("mma", "runs", held=2, strips=2), layout="col", beta=1
    ),
    "packed-narrow": case(
        Packed(),
        PackedCandidate("wgmma", "runs", 4, held=1, height=24, column_warps=4, a_home="shared"),
        dtype="f32",
        layout="col",
    ),
    "rows": case(Rows(), lambda each: each.unit == "mma" and each.vectors == 2, **RUNTIME),
    "rows-col": case(Rows(), lambda each: each.unit == "mma", dtype="f32", layout="col"),
    "rows-staged": case(Rows(), lambda each: each.staged, **RUNTIME),
    "skinny": case(Skinny(), lambda each: each.rows == 32, LARGE, dtype="f32", beta=1),
    "skinny-cluster": case(Skinny(), lambda each: each.cluster > 1, LARGE, layout="col"),
    "blocked-exchanging": blocked(wgmma=True, dtype="f16"),
    "blocked-col": blocked(wgmma=False, layout="col", beta=1),
    "blocked-cluster": blocked(wgmma=True, cluster=2, dtype="f32"),
    "factored": case(Factored(), lambda each: each.width > 1, MIRRORED, **RUNTIME),
    "factored-col": case(Factored(), lambda each: each.copies_c, MIRRORED, layout="col", alpha=2),
}
