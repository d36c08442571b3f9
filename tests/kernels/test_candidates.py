"""What is offered, for which matrices and targets, and that ptxas takes it."""

import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble, find_ptxas
from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError
from autoptx.options import make_problem
from autoptx.plan import Planner, Unfit
from autoptx.problem.kernel import FAMILIES
from autoptx.problem.target import find_target, target_names
from autoptx.templates import generate
from autoptx.templates.syntax import divide
from tests.kernels import samples
from tests.kernels.samples import any_matrix, gathered_planner, integer_matrix

HOPPER = find_target("sm_90")
# CUDA 13's ptxas no longer knows sm_70.
ASSEMBLED = [name for name in target_names() if name != "sm_70"]


def with_gaps():
    a = integer_matrix(12, 9)
    a[[0, 5, 11]] = a[:, [0, 8]] = 0
    return a


ODD_MATRICES = {
    "zero": np.zeros((5, 7)),
    "single": np.array([[2.5]]),
    "gaps": with_gaps(),
    "column": integer_matrix(40, 1),
    "row": integer_matrix(1, 300),
}


@pytest.mark.slow
@pytest.mark.parametrize("target", ASSEMBLED)
def test_every_kind_assembles(target):
    ptxas = find_ptxas(arch=target)
    assert ptxas, "the tests need ptxas; `make test` fetches it"
    for problem, candidate in samples.design_cases(target, ["f64", "f32", "bf16"], every=18):
        kernel = generate(problem, find_target(target), candidate)
        assert kernel.launch.shared_bytes <= find_target(target).shared_per_block
        assert assemble(kernel.ptx, kernel.launch.target, ptxas).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ODD_MATRICES)
@pytest.mark.parametrize("target", samples.slow_except("sm_90a", ["sm_75", "sm_86", "sm_90a"]))
def test_the_first_choice_for_an_odd_matrix_assembles(name, target):
    problem, target = make_problem(ODD_MATRICES[name]), find_target(target)
    planner = Planner(problem, target)
    for n in (1, 10**6):
        kernel = generate(problem, target, planner.first_choice(n))
        assert assemble(kernel.ptx, kernel.launch.target, find_ptxas())


@pytest.mark.parametrize("target", ["sm_75", "sm_86"])
def test_candidates_fit_small_shared_memory(target):
    problem, target = (
        make_problem(any_matrix(60, 300, "f32", 0.3), dtype="f32"),
        find_target(target),
    )
    staged = Planner(problem, target, ["pipelined"]).menu().candidates
    sizes = [generate(problem, target, c).launch.shared_bytes for c in staged[::9]]
    assert target.shared_per_block / 2 < max(sizes) <= target.shared_per_block


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_the_largest_matrix_has_a_few_candidates(target):
    menu = gathered_planner(make_problem(np.ones((4096, 4096))), find_target(target)).menu()
    assert 1 <= len(menu.candidates) <= 3
    assert "too large" in dict(menu.skipped)["split-k"]


@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (17, 33)])
def test_every_family_serves_a_small_matrix(shape):
    problem = make_problem(integer_matrix(*shape), dtype="f16")
    for family in FAMILIES:
        candidates = Planner(problem, HOPPER, [family]).menu().candidates
        assert candidates and all(family in candidate.families for candidate in candidates)


@pytest.mark.slow
@pytest.mark.parametrize("target", target_names())
def test_every_type_has_a_first_choice_on_every_target(target):
    for dtype in DTYPES:
        problem = make_problem(integer_matrix(2, 3), dtype=dtype)
        assert Planner(problem, find_target(target), ["mma", "split-k"]).first_choice(1000)


def test_a_family_with_no_candidates_says_why():
    problem = make_problem(integer_matrix(16, 16))
    assert list(Planner(problem, HOPPER).menu().skipped) == [
        ("mma-sp", "sm_90 has no mma-sp instruction for f64")
    ]
    assert "no mma instruction" in dict(Planner(problem, find_target("75")).menu().skipped)["mma"]
    zero = make_problem(np.zeros((4, 4)))
    assert "all zero" in dict(Planner(zero, HOPPER).menu().skipped)["pipelined"]


def test_entries_that_would_overflow_tf32_keep_to_fma():
    problem = make_problem([[float(np.finfo(np.float32).max), 1.0]], dtype="f32")
    menu = Planner(problem, HOPPER).menu()
    assert {candidate.unit for candidate in menu.candidates} == {"fma"}
    assert "overflow" in dict(menu.skipped)["mma"]


def test_atomics_need_permission():
    def atomic(**options):
        menu = gathered_planner(make_problem(integer_matrix(32, 64), **options), HOPPER).menu()
        return any(candidate.atomic for candidate in menu.candidates)

    assert atomic(beta=1, atomics=True)
    assert not atomic(beta=1) and not atomic(beta=2, atomics=True)


def test_only_sm_90a_gets_wgmma():
    problem = make_problem(integer_matrix(64, 64), dtype="f32")
    units = [
        {c.unit for c in gathered_planner(problem, find_target(name)).menu().candidates}
        for name in ("sm_90", "sm_90a", "sm_100")
    ]
    assert ["wgmma" in each for each in units] == [False, True, False]


def test_wgmma_needs_a_in_shared_memory():
    problem = make_problem(integer_matrix(16, 16), dtype="f32")
    with pytest.raises(Unfit, match="wgmma reads A from shared memory"):
        generate(problem, find_target("sm_90a"), replace(samples.SPLITTING[-1], a_home="global"))


def test_names_identify_candidates():
    problem = make_problem(any_matrix(40, 90, "f32", 0.4), dtype="f32", beta=1, atomics=True)
    candidates = Planner(problem, HOPPER).menu().candidates
    assert len({candidate.name for candidate in candidates}) == len(candidates)
    assert Planner(problem, HOPPER).find(candidates[-1].name) == candidates[-1]
    with pytest.raises(UsageError, match="unknown candidate 'fast'"):
        Planner(problem, HOPPER).find("fast")


def test_a_problem_sent_to_another_process_gives_the_same_kernel():
    problem = make_problem(any_matrix(20, 20, "f32", 1.0), dtype="f32")
    arguments = problem, HOPPER, samples.MEMBERS["mma"]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(generate, *arguments).result() == generate(*arguments)


def test_the_ranking_follows_the_problem():
    dense = make_problem(any_matrix(112, 84, "f64", 1.0))
    planner = gathered_planner(dense, HOPPER)
    streaming, tiny = (planner.first_choice(n) for n in (10**6, 64))
    assert "mma" in streaming.families and tiny.row_blocks > 1
    near = planner.neighbours(streaming, 10**6)[:5]
    assert len(near) == 5 and streaming not in near


def test_the_body_moves_sixteen_bytes_and_skips_zeros():
    a = np.array([[1.5, 0.0, 0.0], [0.0, 0.0, -2.0]])
    ptx = generate(make_problem(a), HOPPER, samples.MEMBERS["scalar"]).ptx
    assert len(re.findall(r"ld\.global\.v2\.b64", ptx)) == 2
    assert set(re.findall(r"fma\.rn\.f64 .*(0d\w+)", ptx)) == {
        "0d3FF8000000000000",
        "0dC000000000000000",
    }


@pytest.mark.parametrize("divisor", [3, 7, 11, 37, 147, 1029, 4095])
def test_division_by_a_constant(divisor):
    reciprocal, shift, _ = map(int, re.findall(r"(\d+)[;,]", divide("q", "r", "x", divisor)))
    top = (2**31 - 1) // divisor * divisor
    assert reciprocal < 2**32
    for value in (0, divisor - 1, divisor, top - 1, top, 2**31 - 1):
        assert value * reciprocal >> 32 >> shift == value // divisor


def test_the_opening_comment_gives_factors_of_zero():
    problem = make_problem([[1.0]], alpha=0, beta=0)
    ptx = generate(problem, HOPPER, samples.MEMBERS["scalar"]).ptx
    assert "// alpha: 0.0\n// beta: 0.0\n" in ptx and "// batch" not in ptx
