"""Generated kernels against numpy, in the interpreter."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from autoptx.config import read_config
from autoptx.dtypes import DTYPES
from autoptx.options import make_problem
from autoptx.plan import ALGORITHMS, Planner
from autoptx.plan.gathered import GatheredCandidate
from autoptx.templates import generate
from tests.kernels import samples
from tests.kernels.interpret import interpret, rms_share
from tests.kernels.samples import any_matrix, integer_matrix, small_card
from tests.ptx import PtxError

HOPPER = small_card("sm_90a")


def check(problem, candidate, target=HOPPER):
    """Whole tiles and a tail, more of them than a pipeline has stages; then off every boundary."""
    kernel = generate(problem, target, candidate)
    tile = kernel.launch.tile_columns
    laps = getattr(candidate, "stages", 1)
    n = (laps + 1 if laps > 1 else 1) * tile + 3
    assert interpret(problem, kernel, n) <= 1, candidate.name
    assert interpret(problem, kernel, tile + 1, padding=1, offset=1) <= 1, candidate.name


@pytest.mark.parametrize("design", [each["name"] for each in read_config("spaces")["design"]])
def test_every_design(design):
    problem, candidate = samples.case_of_design(design, HOPPER)
    check(problem, candidate)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_kind_of_candidate(dtype):
    every = 4 if dtype in ("f64", "f32") else 12
    for problem, candidate in samples.design_cases("sm_90a", [dtype], every):
        check(problem, candidate)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_70", "sm_75", "sm_80", "sm_120"])
def test_other_architectures(target):
    for problem, candidate in samples.design_cases(target, ["f64", "bf16"], every=14):
        check(problem, candidate, small_card(target))


@pytest.mark.slow
def test_column_major_operands_can_be_fused():
    for problem, candidate in samples.fused_column_major_cases(HOPPER, ["f64", "f16"], every=3):
        check(problem, candidate)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "dtype"), samples.FAMILY_TYPES)
def test_every_small_depth(family, dtype):
    shapes = zip(itertools.cycle(samples.HEIGHTS), samples.DEPTHS, strict=False)
    for problem, candidate in samples.small_shapes(family, dtype, shapes):
        kernel = generate(problem, HOPPER, candidate)
        assert family in kernel.families
        assert interpret(problem, kernel, kernel.launch.tile_columns + 1) <= 1, problem.a.shape


@pytest.mark.parametrize(("record", "problem", "candidate"), list(samples.instruction_cases()))
def test_every_instruction(record, problem, candidate):
    target = small_card(f"sm_{record.min_sm}")
    assert f".m{record.m}n8k{record.k}." in generate(problem, target, candidate).ptx
    check(problem, candidate, target)


@st.composite
def problems_for(draw, name):
    """A problem of the kind that an algorithm serves."""
    dtypes = ["f64", "f32", "tf32"] if name in ("packed", "factored") else list(DTYPES)
    dtype, seed = draw(st.sampled_from(dtypes)), draw(st.integers(0, 99))
    options = draw(st.sampled_from(samples.OPTIONS[:-1]))
    options = options | {"layout": "col"} if name in ("packed", "factored") else options
    sides = {"skinny": (33, 70), "blocked": (182, 200), "factored": (2, 6), "rows": (300, 400)}
    densities = {"gathered": [0.0, 0.03, 0.3, 1.0], "rows": [0.003, 0.02]}.get(name, [0.7, 1.0])

    def matrix():
        m, k = (draw(st.integers(*sides.get(name, (1, 70)))) for _ in "mk")
        return any_matrix(m, k, dtype, draw(st.sampled_from(densities)), seed)

    a = np.kron(matrix(), matrix()) if name == "factored" else matrix()
    return make_problem(a, dtype=dtype, **options)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
@settings(
    max_examples=5,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data(), pick=st.integers(0, 10**6))
def test_any_candidate_on_any_shape(algorithm, data, pick):
    problem = data.draw(problems_for(algorithm.name))
    candidates = Planner(problem, HOPPER, algorithms=[algorithm]).menu().candidates
    assume(candidates)  # hypothesis fails if no draw has any
    check(problem, candidates[pick % len(candidates)])


@pytest.mark.parametrize("unit", ["fma", "mma", "mma-sp", "wgmma"])
@pytest.mark.parametrize("feed", ["ring", "bulk"])
def test_chunks_of_a_gathered_matrix(unit, feed):
    line = np.eye(5)
    derivative = integer_matrix(5, 5)
    a = np.hstack([np.kron(line, derivative), np.kron(derivative, line), np.zeros((25, 3))])
    candidate = GatheredCandidate(unit, feed, held=25, row_warps=2, stages=2, chunks=3, producers=2)
    if unit == "wgmma":
        candidate = replace(candidate, column_warps=4, height=16, a_home="shared")
    check(make_problem(a, dtype="f32"), candidate)


@pytest.mark.parametrize("blocks", [1, 4])
def test_parts_of_k_may_be_empty(blocks):
    problem = make_problem(integer_matrix(9, 5), beta=1)
    check(problem, GatheredCandidate("mma", "staged", held=2, k_warps=3, k_blocks=blocks))


def test_a_that_fits_neither_registers_nor_shared_memory():
    target = replace(HOPPER, shared_per_block=48 << 10)
    problem = make_problem(any_matrix(96, 64, "f64", 1.0))
    candidate = GatheredCandidate("mma", "staged", strips=2, held=2, stages=2, a_home="registers")
    ptx = generate(problem, target, candidate).ptx
    assert "[%a_shared+" in ptx and "[%a_global+" in ptx
    check(problem, candidate, target)


@pytest.mark.parametrize("family", samples.MEMBERS)
def test_a_runtime_beta_of_zero_never_reads_c(family):
    problem = make_problem(integer_matrix(9, 40), dtype="f32", beta="runtime")
    kernel = generate(problem, HOPPER, samples.MEMBERS[family])
    assert interpret(problem, kernel, kernel.launch.tile_columns + 1, runtime_beta=0.0) <= 1


def test_the_check_sees_a_missing_correction_term():
    problem = make_problem(any_matrix(8, 64, "f32", 1.0), dtype="f32")
    kernel = generate(problem, HOPPER, samples.MEMBERS["mma"])
    crippled = replace(kernel, ptx=kernel.ptx.replace("0xffffe000", "0xffffffff"))
    assert interpret(problem, kernel, 64) <= 1 < interpret(problem, crippled, 64)


def dominant_first_column(m, k):
    """Every later term is then added to a sum that is already at its full size."""
    a = np.abs(any_matrix(m, k, "f32", 1.0))
    a[:, 0] *= 10 * k
    return a


@pytest.mark.parametrize("candidate", samples.SPLITTING, ids=lambda candidate: candidate.name)
@pytest.mark.parametrize(
    "a",
    [
        any_matrix(16, 384, "f32", 1.0),
        np.abs(any_matrix(16, 96, "f32", 1.0)),
        dominant_first_column(16, 64),
    ],
    ids=["mixed", "positive", "dominant"],
)
def test_tensor_cores_keep_fp32_accuracy(a, candidate):
    problem = make_problem(a, dtype="f32")
    assert rms_share(problem, generate(problem, HOPPER, candidate)) <= 1


def test_one_long_accumulator_is_not_accurate():
    problem = make_problem(any_matrix(16, 384, "f32", 1.0), dtype="f32")
    kernel = samples.with_one_accumulator(problem, HOPPER)
    assert interpret(problem, kernel, 32) <= 1
    assert rms_share(problem, kernel) > 2


def test_b_is_not_read_as_a_constant_under_dependent_launch():
    problem = make_problem(integer_matrix(8, 8))
    kernel = generate(problem, HOPPER, samples.MEMBERS["scalar"])
    hoistable = replace(kernel, ptx=kernel.ptx.replace("ld.global.v2", "ld.global.nc.v2"))
    with pytest.raises(PtxError, match="the earlier kernel may write"):
        interpret(problem, hoistable, 64)


def test_a_bulk_copy_is_fenced_from_the_reads_before_it():
    problem = make_problem(integer_matrix(8, 8))
    kernel = generate(
        problem, HOPPER, GatheredCandidate("mma", "bulk", held=1, stages=2, producers=1)
    )
    unfenced = replace(kernel, ptx=re.sub(".*fence.proxy.async.*", "", kernel.ptx))
    assert interpret(problem, kernel, 64) <= 1
    with pytest.raises(PtxError, match="proxy fence"):
        interpret(problem, unfenced, 64)
