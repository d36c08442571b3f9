"""The skinny and blocked algorithms, in the interpreter and through ptxas."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from autoptx import templates
from autoptx.assembler.ptxas import assemble_with_any
from autoptx.dtypes import DTYPES
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.plan.blocked import BlockedCandidate
from autoptx.plan.skinny import SkinnyCandidate
from autoptx.problem.target import find_target
from autoptx.templates import generate
from tests.kernels.interpret import interpret, rms_share
from tests.kernels.large_samples import ALGORITHMS, cases, half_empty, with_empty_tiles
from tests.kernels.samples import any_matrix, integer_matrix, slow_except, small_card
from tests.ptx import PtxError

HOPPER = small_card("sm_90a")
SMALL_TILE = BlockedCandidate(True, False, 64, 64, 4)


def check(problem, candidate, target=HOPPER):
    """A whole tile and a tail; then a few columns, off every boundary."""
    kernel = generate(problem, target, candidate)
    assert interpret(problem, kernel, kernel.launch.tile_columns + 4) <= 1, candidate.name
    assert interpret(problem, kernel, 3, padding=1, offset=1) <= 1, candidate.name


@pytest.mark.parametrize("dtype", slow_except("f32", DTYPES))
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_type_layout_and_pattern(name, dtype):
    stage = 128 // DTYPES[dtype].b.size
    shapes = [(67, 2 * stage + 5), (40, 4 * stage), (130, stage + 8)]
    seed = list(DTYPES).index(dtype)
    for problem, candidate in cases(name, HOPPER, shapes, dtypes=[dtype], seed=seed):
        check(problem, candidate)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_cards_without_wgmma_or_bulk_copies(name):
    target = small_card("sm_86")
    for problem, candidate in cases(name, target, [(70, 75)], dtypes=["f64", "f32", "bf16", "u8"]):
        check(problem, candidate, target)


@pytest.mark.parametrize(
    "target",
    slow_except("sm_90a", ["sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_120"]),
)
@pytest.mark.parametrize("name", ALGORITHMS)
def test_they_assemble_for_every_target(name, target):
    card = find_target(target)
    chosen = list(cases(name, card, [(70, 600)], dtypes=["f64", "f32", "f16", "s8"], seed=card.sm))
    for problem, candidate in chosen[card.sm % 4 :: 4]:
        kernel = templates.render(Planner(problem, card).plan(candidate)).kernel
        assert kernel.launch.shared_bytes <= card.shared_per_block
        assert assemble_with_any(kernel.ptx, kernel.launch.target).startswith(b"\x7fELF")


def test_a_short_k_leaves_f64_the_registers_that_its_instruction_needs():
    problem, target = make_problem(integer_matrix(20, 60)), find_target("sm_90a")
    kernel = generate(problem, target, SkinnyCandidate(False, 16, 8, 4, cluster=2))
    assert assemble_with_any(kernel.ptx, kernel.launch.target).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "candidate", [SkinnyCandidate(False, 16, 8, 4, cluster=2), replace(SMALL_TILE, cluster=2)]
)
@pytest.mark.parametrize(("has_fence", "version"), [(False, "8.0"), (True, "8.6")])
def test_a_cluster_has_the_newer_fence_only_if_the_driver_takes_it(candidate, has_fence, version):
    problem = make_problem(integer_matrix(20, 300), dtype="f16")
    target = replace(HOPPER, has_shared_fence=has_fence)
    kernel = generate(problem, target, candidate)
    assert ("sync_restrict" in kernel.ptx) == has_fence and f".version {version}" in kernel.ptx
    assert assemble_with_any(kernel.ptx, kernel.launch.target).startswith(b"\x7fELF")
    check(problem, candidate, target)


@pytest.mark.parametrize("cluster", [1, 2])
def test_tiles_of_zeros_are_skipped(cluster):
    problem = make_problem(with_empty_tiles(integer_matrix(520, 256)), dtype="f16", beta=1)
    candidate = BlockedCandidate(True, False, 256, 64, 8, cluster=cluster)
    needed = Planner(problem, HOPPER).plan(candidate).shape.needed
    assert needed.sum(axis=1).tolist() == [2, cluster, 4]
    assert interpret(problem, generate(problem, HOPPER, candidate), 8) <= 1


def test_blocks_share_out_tiles_of_rows_and_columns_and_the_ring_wraps():
    problem = make_problem(integer_matrix(190, 200), dtype="f16")
    kernel = generate(problem, replace(HOPPER, sm_count=2), SMALL_TILE)
    assert kernel.launch.grid(130) == (2, 1, 1)
    assert interpret(problem, kernel, 130) <= 1


@pytest.mark.parametrize(
    ("dtype", "layout", "stages"), [("f16", "col", 1), ("bf16", "row", 3), ("s8", "row", 2)]
)
def test_results_wait_in_registers_while_the_next_tile_begins(dtype, layout, stages):
    k = stages * 128 // DTYPES[dtype].b.size
    problem = make_problem(integer_matrix(100, k), dtype=dtype, layout=layout, alpha=-2)
    assert len(Planner(problem, HOPPER).plan(SMALL_TILE).deferred) in range(1, stages + 1)
    assert interpret(problem, generate(problem, HOPPER, SMALL_TILE), 128) <= 1


def four_sms(problem, candidate, n):
    """The plan's shape, once its kernel has been right with several tiles for each block."""
    target = replace(HOPPER, sm_count=4)
    assert interpret(problem, generate(problem, target, candidate), n) <= 1
    return Planner(problem, target).plan(candidate).shape


@pytest.mark.parametrize(("dtype", "k", "steps"), [("f16", 70, 1), ("f32", 52, 3), ("s8", 256, 4)])
def test_a_block_keeps_its_rows_of_a_and_leaves_out_steps_of_padding(dtype, k, steps):
    problem = make_problem(any_matrix(100, k, dtype, 1.0), dtype=dtype)
    shape = four_sms(problem, replace(SMALL_TILE, loaders=8, keeps_a=True), 270)
    assert (shape.stage_bytes, shape.last_steps) == (shape.stage.b_bytes, steps)


def test_an_a_that_is_kept_has_room_only_for_its_stages_that_are_not_zero():
    a = integer_matrix(128, 256)
    a[:64, :128] = a[64:, 192:] = 0
    shape = four_sms(make_problem(a, dtype="f16"), replace(SMALL_TILE, keeps_a=True), 200)
    assert shape.barriers_at - shape.kept_at == 3 * shape.stage.a_bytes


@pytest.mark.parametrize(("rows", "m", "last_rows"), [(128, 170, 64), (256, 330, 128)])
def test_a_warpgroup_that_has_only_padding_idles(rows, m, last_rows):
    problem = make_problem(integer_matrix(m, 70), dtype="f16")
    assert four_sms(problem, BlockedCandidate(True, False, rows, 64, 8), 330).last_rows == last_rows


@pytest.mark.parametrize("n", [3, 130, 330])
def test_the_last_rows_of_an_a_that_is_kept_get_fewer_blocks(n):
    problem = make_problem(integer_matrix(200, 40), dtype="f16")
    candidate = BlockedCandidate(True, False, 192, 64, 12, keeps_a=True)
    target = replace(HOPPER, sm_count=6)
    assert Planner(problem, target).plan(candidate).shape.work_share == Fraction(4, 6)
    assert interpret(problem, generate(problem, target, candidate), n) <= 1


def test_a_stage_may_not_be_released_while_wgmma_reads_it():
    problem = make_problem(integer_matrix(64, 896), dtype="f16")
    kernel = generate(problem, HOPPER, SMALL_TILE)
    early = replace(kernel, ptx=kernel.ptx.replace("aligned 1;", "aligned 2;"))
    with pytest.raises(PtxError, match="race"):
        interpret(problem, early, 64)


@pytest.mark.parametrize(
    "candidate",
    [SkinnyCandidate(False, 16, 16, 4), SMALL_TILE, replace(SMALL_TILE, wgmma=False)],
    ids=lambda candidate: candidate.name,
)
def test_f32_keeps_fp32_accuracy(candidate):
    problem = make_problem(np.abs(any_matrix(16, 384, "f32", 1.0)), dtype="f32")
    assert rms_share(problem, generate(problem, HOPPER, candidate)) <= 1


def test_the_size_decides_the_algorithm_and_the_pattern_the_instruction():
    dense = any_matrix(1024, 1024, "f16", 1.0)
    for a, unit in ((dense, "mma"), (half_empty(dense, "f16"), "mma-sp")):
        planner = Planner(make_problem(a, dtype="f16"), find_target("sm_90a"))
        few, many = planner.first_choice(1), planner.first_choice(10**6)
        assert (few.algorithm, many.algorithm) == ("skinny", "blocked")
        assert unit in many.families
        assert all(each.algorithm != "gathered" for each in planner.shortlist(10**6))


@pytest.mark.parametrize(("shape", "dtype"), [((320, 288), "f16"), ((250, 80), "f32")])
def test_keeping_a_short_a_is_among_the_first_tries(shape, dtype):
    problem = make_problem(any_matrix(*shape, dtype, 1.0), dtype=dtype)
    first = Planner(problem, find_target("sm_90a")).shortlist(400_000)[:4]
    assert any(each.algorithm == "blocked" and each.keeps_a for each in first)


@pytest.mark.parametrize("shape", [(16, 1500), (128, 128), (32, 32)])
def test_skinny_is_tried_on_a_small_matrix_too_but_gives_way_with_many_columns(shape):
    problem = make_problem(any_matrix(*shape, "f16", 1.0), dtype="f16")
    planner = Planner(problem, find_target("sm_90a"))
    assert "skinny" in {each.algorithm for each in planner.shortlist(16)[:4]}
    tried = [each.algorithm for each in planner.shortlist(10**6)]
    # A single tile of rows reads B once, so it may still compete.
    assert tried[0] == "gathered" and (shape[0] == 16 or set(tried) == {"gathered"})


@pytest.mark.parametrize(
    ("a", "options", "target", "reason"),
    [
        (np.eye(300), {}, "sm_90", "nonzero"),
        (np.ones((200, 200)), {"b_rows": (100, 100)}, "sm_90", "joined products"),
        (np.ones((200, 200)), {}, "sm_75", "sm_80 or later"),
    ],
)
def test_they_decline_what_is_not_their_kind(a, options, target, reason):
    problem, algorithms = make_problem(a, **options), list(ALGORITHMS.values())
    menu = Planner(problem, find_target(target), algorithms=algorithms).menu()
    assert not menu.candidates
    assert [reason in one.reason for one in menu.declined] == [True, True]


@pytest.mark.parametrize(
    ("name", "side", "least"), [("skinny", 30, "1,024"), ("blocked", 100, "32,768")]
)
def test_each_declines_a_matrix_below_its_own_size(name, side, least):
    problem = make_problem(np.ones((side, side)))
    menu = Planner(problem, find_target("sm_90"), algorithms=[ALGORITHMS[name]]).menu()
    assert not menu.candidates
    assert menu.declined == ((name, f"A has fewer than {least} entries"),)
