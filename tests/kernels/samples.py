"""Problems and candidates that the interpreter and the GPU are both tried on."""

import itertools
import random
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from scipy import sparse

from autoptx.dtypes import DTYPES
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.plan.gathered import Gathered, GatheredCandidate
from autoptx.plan.packed import Packed
from autoptx.plan.units.instructions import INSTRUCTIONS
from autoptx.plan.units.tensor import TensorUnit
from autoptx.problem.kernel import FAMILIES
from autoptx.problem.target import find_target
from autoptx.templates import generate

HEIGHTS = (1, 7, 8, 9, 17)
DEPTHS = range(1, 34)

# One plain member of each family, made directly because listing takes longer than running.
MEMBERS = {
    "scalar": GatheredCandidate("fma", "direct", held=8),
    "mma": GatheredCandidate("mma", "direct", held=2),
    "mma-sp": GatheredCandidate("mma-sp", "direct", held=2),
    "split-k": GatheredCandidate("mma", "direct", held=3, k_warps=3),
    "pipelined": GatheredCandidate("mma", "staged", held=2, stages=2, a_home="shared"),
}
# One of each way to run 3xTF32.
SPLITTING = (
    MEMBERS["mma"],
    MEMBERS["mma-sp"],
    GatheredCandidate("mma", "direct", held=2, unroll=2),
    GatheredCandidate(
        "wgmma",
        "ring",
        held=1,
        height=16,
        column_warps=4,
        stages=2,
        chunks=4,
        producers=4,
        a_home="shared",
    ),
)
FAMILY_TYPES = [pair for pair in itertools.product(FAMILIES, DTYPES) if pair != ("mma-sp", "f64")]

OPTIONS = (
    {},
    {"alpha": -2, "beta": 1, "atomics": True},
    {"alpha": "runtime", "beta": "runtime"},
    {"layout": "col", "beta": 3},
    {"batch": True},
    {"b_rows": (11, 58), "c_rows": (30, 1, 6), "beta": 1},
)


def small_card(name):
    """With one block on one SM, a persistent kernel loops over a few hundred columns."""
    return replace(find_target(name), sm_count=1, blocks_per_sm=1)


def integer_matrix(m, k, density=1.0, seed=0):
    """No entry is zero by chance, so an element used twice or never changes the result."""
    rng = np.random.default_rng([seed, m, k])
    values = rng.integers(1, 8, (m, k)) * rng.choice([-1, 1], (m, k))
    return values * (rng.random((m, k)) < density)


def any_matrix(m, k, dtype, density, seed=0):
    values = integer_matrix(m, k, density, seed)
    if DTYPES[dtype].b.is_integer:
        return values
    return values * np.random.default_rng(seed).uniform(0.1, 1, (m, k))


def with_one_accumulator(problem, target):
    """A 3xTF32 kernel that leaves all of the sum to the tensor core."""

    def multiply(unit, sums, products, file, *, empty):
        return unit._accumulate(sums, products)

    with patch.object(TensorUnit, "multiply", multiply):
        return generate(problem, target, MEMBERS["mma"])


def small_shapes(family, dtype, shapes):
    for m, k in shapes:
        yield make_problem(integer_matrix(m, k), dtype=dtype), MEMBERS[family]


def gathered_planner(problem, target):
    return Planner(problem, target, algorithms=[Gathered()])


def one_of_each_kind(problem, target, seed=0, algorithm=Gathered):
    """A random candidate of each design, unit and feed. Rings are made to take several chunks."""
    kinds = {}
    for candidate in Planner(problem, target, algorithms=[algorithm()]).menu().candidates:
        kind = candidate.design, candidate.unit, candidate.feed, candidate.atomic
        kinds.setdefault(kind, []).append(candidate)
    rng = random.Random(seed)
    for alike in kinds.values():
        yield rng.choice([c for c in alike if c.chunks > 1] or alike)


def design_cases(target_name, dtypes, every=1):
    """Each kind of candidate for each type, with the options taken in turn."""
    for index, (dtype, options) in enumerate(itertools.product(dtypes, OPTIONS)):
        a = any_matrix(37, 69, dtype, density=(0.15, 1.0, 0.5)[index % 5 % 3], seed=index)
        problem = make_problem(a, dtype=dtype, **options)
        picks = list(one_of_each_kind(problem, find_target(target_name), seed=index))
        for candidate in picks[index % every :: every]:
            yield problem, candidate


@cache
def _menus(target):
    """Small problems that between them have a candidate of every design."""
    problems = (
        make_problem(any_matrix(m, 69, dtype, density), dtype=dtype, **options)
        for (m, dtype, density), options in zip(
            [(37, "f64", 0.15), (37, "f32", 0.5), (21, "f16", 0.3), (70, "f32", 0.2)],
            [*OPTIONS[:3], OPTIONS[-2]],
            strict=True,
        )
    )
    return [(each, gathered_planner(each, target).menu().candidates) for each in problems]


def case_of_design(design, target):
    """A random problem and candidate. It is an error if the design has none."""
    cases = [(p, each) for p, menu in _menus(target) for each in menu if each.design == design]
    return random.Random(design).choice(cases)


def column_major(a, **options):
    return replace(make_problem(a, **options), layout="col")


def with_unused_columns(a):
    a[:, :3] = a[:, -9:] = 0
    return a


# Sides that allow pieces of 4, 8 and 16 bytes in f32, each with other options.
PACKED_PROBLEMS = (
    ((35, 56, 0.3), {}),
    ((20, 21, 1.0), {"alpha": -2, "beta": 1}),
    ((10, 34, 0.5), {"alpha": "runtime", "beta": "runtime"}),
    ((24, 15, 0.1), {"batch": True, "alpha": 3}),
    ((20, 32, 0.5), {"b_rows": (12, 16, 4), "c_rows": (4, 16), "beta": 2}),
    ((17, 30, 0.5), {"b_rows": (11, 19), "c_rows": (10, 1, 6)}),
)


def packed_cases(target, dtypes, every=1):
    """Each kind of packed candidate for each type and problem."""
    for index, (dtype, (shape, options)) in enumerate(itertools.product(dtypes, PACKED_PROBLEMS)):
        m, k, density = shape
        a = any_matrix(m, k, dtype, density, seed=index)
        problem = column_major(a if index % 2 else with_unused_columns(a), dtype=dtype, **options)
        picks = list(one_of_each_kind(problem, target, index, Packed))
        for candidate in picks[index % every :: every]:
            # Matrices this small have no need of a single stage of C.
            yield problem, replace(candidate, one_c=candidate.unit == "wgmma" and problem.beta == 0)


def fused_column_major_cases(target, dtypes, every=1):
    """Each kind of gathered candidate, on buffers whose pitches differ."""
    for index, dtype in enumerate(dtypes):
        problem = column_major(any_matrix(37, 69, dtype, 0.3), dtype=dtype, **OPTIONS[-1])
        picks = list(one_of_each_kind(problem, target, index))
        for candidate in picks[index % every :: every]:
            yield problem, candidate


def node_blocks(m, k, nodes=None):
    """Three unknowns at each node, as in elasticity. Some rows are empty, and one node has many.

    With `nodes`, only so many have nonzeros, and they are spread from the first row to the last.
    """
    rng = np.random.default_rng([m, k])
    firsts = np.linspace(0, m - 3, nodes or m // 3).astype(int)
    near = firsts[:, None] * (k - 1) // (m - 3) + np.arange(-5, 6)
    a = sparse.lil_array((m, k))
    for index, (first, columns) in enumerate(zip(firsts, near.clip(0, k - 1), strict=True)):
        columns = np.unique(rng.integers(k, size=70) if index == 2 else columns)
        if index % 7 != 3:
            a[first : first + 3, columns] = rng.integers(1, 8, (3, len(columns)))
    return a.tocsr()


def large_sparse_cases(target):
    """Indices past 15 and past 16 bits on either side, each in another type and with options."""
    for index, (a, options) in enumerate(
        (
            (node_blocks(203, 40_000), {}),
            (node_blocks(99, 70_000), {"dtype": "f32", "alpha": "runtime", "beta": "runtime"}),
            (node_blocks(4101, 50), {"dtype": "f16", "beta": 1}),
            (node_blocks(61, 66_000), {"dtype": "s8", "batch": True}),
            (node_blocks(130, 5000), {"dtype": "tf32", "layout": "col"}),
            (node_blocks(130, 5000), {"b_rows": (7, 4993), "c_rows": (100, 30)}),
        )
    ):
        problem = make_problem(a, **options)
        candidates = gathered_planner(problem, target).menu().candidates
        narrow = [each for each in candidates if each.strips == 1 + (index == 2)]
        yield problem, narrow[index % 2 - 1]


def instruction_cases():
    """A kernel for each record; for integers, with each signedness of A and of B."""
    for record in INSTRUCTIONS:
        dtypes = {"tf32": ("tf32", "f32"), "s8": ("s8", "u8")}.get(
            record.operand, (record.operand,)
        )
        for dtype, offset in itertools.product(dtypes, (0, 200)[: 1 + (record.operand == "s8")]):
            problem = make_problem(integer_matrix(20, 70) + offset, dtype=dtype)
            yield record, problem, MEMBERS["mma-sp" if record.sparse else "mma"]


def slow_except(quick, values):
    """Parameters of a sweep, of which `make test` runs only the one."""
    return [pytest.param(each, marks=() if each == quick else pytest.mark.slow) for each in values]
