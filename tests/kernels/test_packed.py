"""The packed algorithm: its kernels in the interpreter and in ptxas, and what it offers."""

from dataclasses import replace

import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble, find_ptxas
from autoptx.options import make_problem
from autoptx.plan import Planner, Unfit
from autoptx.plan.packed import Packed, PackedCandidate
from autoptx.problem.target import find_target
from autoptx.templates import generate
from tests.kernels.interpret import interpret, rms_share
from tests.kernels.samples import any_matrix, column_major, packed_cases, slow_except, small_card
from tests.ptx.memory import GlobalMemory, PtxError
from tests.ptx.shared import SharedMemory

HOPPER = small_card("sm_90a")
SCALAR = PackedCandidate("fma", "runs", vector_bytes=8, held=16, row_warps=2)
TENSOR = PackedCandidate("mma", "runs", held=2)
NARROW = PackedCandidate(
    "wgmma", "runs", 4, held=1, height=16, column_warps=4, row_warps=2, stages=2, a_home="shared"
)


def check(problem, candidate, target=HOPPER):
    """Packed tiles, more than there are stages, and a tail; then other pitches and pointers."""
    kernel = generate(problem, target, candidate)
    tile, case = kernel.launch.tile_columns, (candidate.name, problem.a.shape, problem.key)
    laps = candidate.stages + 2 if candidate.is_persistent else 1
    assert interpret(problem, kernel, laps * tile + 4, packed=True) <= 1, case
    assert interpret(problem, kernel, tile + 1, packed=True, offset=1) <= 1, case
    assert interpret(problem, kernel, tile + 3) <= 1, case


@pytest.mark.parametrize(
    ("target", "dtype", "every"),
    [
        ("sm_90a", "f64", 3),
        pytest.param("sm_90a", "f32", 3, marks=pytest.mark.slow),
        pytest.param("sm_80", "f64", 4, marks=pytest.mark.slow),
        pytest.param("sm_120", "tf32", 8, marks=pytest.mark.slow),
    ],
)
def test_every_kind_of_candidate(target, dtype, every):
    cases = list(packed_cases(small_card(target), [dtype], every))
    assert len(cases) >= 4
    for problem, candidate in cases:
        check(problem, candidate, small_card(target))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 2), (3, 4)])
@pytest.mark.parametrize("candidate", [SCALAR, TENSOR], ids=["scalar", "tensor"])
def test_tiny_matrices(shape, candidate):
    problem = column_major(any_matrix(*shape, "f32", 1.0), dtype="f32", beta=1)
    check(problem, replace(candidate, stages=2))


@pytest.mark.parametrize("feed", ["runs", "pieces"])
def test_a_runtime_beta_of_zero_never_reads_c(feed):
    problem = column_major(any_matrix(9, 20, "f64", 1.0), beta="runtime")
    kernel = generate(problem, HOPPER, replace(TENSOR, feed=feed, stages=2))
    assert interpret(problem, kernel, 100, packed=True, runtime_beta=0.0) <= 1


@pytest.mark.parametrize("candidate", [TENSOR, NARROW], ids=["tensor", "narrow"])
def test_tensor_cores_keep_fp32_accuracy(candidate):
    problem = column_major(np.abs(any_matrix(32, 96, "f32", 1.0)), dtype="f32")
    assert rms_share(problem, generate(problem, HOPPER, candidate)) <= 1


def test_a_tall_dense_matrix_gets_wgmma_with_one_stage_of_c():
    problem = column_major(any_matrix(330, 60, "f32", 1.0), dtype="f32")
    first = Planner(problem, find_target("sm_90a")).shortlist(10**6)[0]
    assert (first.unit, first.one_c) == ("wgmma", True)
    check(problem, first)


def test_one_stage_of_c_is_refused_where_the_old_c_is_read():
    problem = column_major(any_matrix(32, 8, "f32", 1.0), dtype="f32", beta=1)
    with pytest.raises(Unfit, match="old C"):
        generate(problem, HOPPER, replace(NARROW, one_c=True))


@pytest.mark.parametrize("dtype", ["f64", "f32"])
@pytest.mark.parametrize("shape", [(35, 56), (84, 35), (56, 42), (42, 120)])
@pytest.mark.parametrize("candidate", [SCALAR, TENSOR], ids=["scalar", "tensor"])
def test_no_access_has_a_bank_conflict(monkeypatch, dtype, shape, candidate):
    problem = column_major(any_matrix(*shape, dtype, 1.0), dtype=dtype)
    kernel, passes = generate(problem, HOPPER, candidate), []
    pieces = SharedMemory.pieces

    def count_passes(shared, places, size):
        if len(places) in (32, 64):  # whole warps; a bulk copy has many more
            for together in places.reshape(-1, 128 // size):
                passes.append(np.bincount(np.unique(together) % 128).max())
        return pieces(shared, places, size)

    monkeypatch.setattr(SharedMemory, "pieces", count_passes)
    assert interpret(problem, kernel, kernel.launch.tile_columns, packed=True) <= 1
    assert set(passes) == {1}


def test_pieces_leave_out_the_unused_end_of_each_column(monkeypatch):
    a = any_matrix(8, 56, "f64", 1.0)
    a[:, 35:] = 0
    problem, moved, read = column_major(a), [], GlobalMemory.read

    def count_bytes(memory, addresses, size, *rest):
        moved.append(len(addresses) * size)
        return read(memory, addresses, size, *rest)

    monkeypatch.setattr(GlobalMemory, "read", count_bytes)
    kernel = generate(problem, HOPPER, replace(SCALAR, feed="pieces"))
    assert interpret(problem, kernel, 32, packed=True) <= 1
    assert sum(moved) == 32 * 36 * 8


@pytest.mark.parametrize("one_c", [False, True])
def test_a_stage_of_c_is_not_written_while_it_leaves(one_c):
    problem = column_major(any_matrix(8, 8, "f64", 1.0))
    kernel = generate(problem, HOPPER, replace(TENSOR, stages=2, one_c=one_c))
    assert interpret(problem, kernel, 128, packed=True) <= 1
    hasty = replace(kernel, ptx=kernel.ptx.replace("wait_group.read 0", "wait_group.read 9", 1))
    assert interpret(problem, hasty, 128, packed=True) > 1
    unfenced = replace(kernel, ptx=kernel.ptx.replace("    fence.proxy.async.shared::cta;", ""))
    with pytest.raises(PtxError, match="proxy fence"):
        interpret(problem, unfenced, 128, packed=True)


@pytest.mark.parametrize(
    "name", slow_except("sm_90a", ["sm_80", "sm_86", "sm_90a", "sm_100", "sm_120"])
)
def test_every_kind_assembles(name):
    target = find_target(name)
    for problem, candidate in packed_cases(target, ["f64", "f32"], every=11):
        kernel = generate(problem, target, candidate)
        assert kernel.launch.shared_bytes <= target.shared_per_block
        assert assemble(kernel.ptx, kernel.launch.target, find_ptxas(arch=name))


@pytest.mark.parametrize(("density", "unit"), [(1.0, "mma"), (0.03, "fma")])
def test_it_leads_the_shortlist_and_leaves_room_for_gathered_kernels(density, unit):
    problem = column_major(any_matrix(56, 84, "f64", density))
    shortlist = Planner(problem, find_target("sm_90")).shortlist(10**6)[:20]
    assert shortlist[0].algorithm == "packed" and unit in {each.unit for each in shortlist[:8]}
    assert sum(each.algorithm == "gathered" for each in shortlist) == 5


def test_gathered_kernels_lead_where_few_rows_of_b_are_used():
    a = np.zeros((4, 200))
    a[:, ::66] = 1
    assert Planner(column_major(a), HOPPER).first_choice(10**6).algorithm == "gathered"


@pytest.mark.parametrize(
    ("a", "options", "target", "reason"),
    [
        (np.ones((4, 4)), {}, "sm_90", "column-major"),
        (np.ones((4, 4)), {"layout": "col", "dtype": "f16"}, "sm_90", "only f64"),
        (np.ones((4, 4)), {"layout": "col"}, "sm_75", "sm_80"),
        (np.ones((1, 2000)), {"layout": "col"}, "sm_90", "shared memory"),
        (np.ones((300, 300)), {"layout": "col"}, "sm_90", "nonzeros"),
        (np.zeros((4, 4)), {"layout": "col"}, "sm_90", "all zero"),
    ],
)
def test_it_says_why_it_declines(a, options, target, reason):
    with pytest.raises(Unfit, match=reason):
        Packed().roofline(make_problem(a, **options), find_target(target), 1)
