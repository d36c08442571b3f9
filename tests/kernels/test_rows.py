"""The rows algorithm: its kernels on the interpreter, what it offers, and that ptxas takes it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble, find_ptxas
from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError
from autoptx.measure.reference import make_reference
from autoptx.options import make_problem
from autoptx.plan import Planner, Unfit
from autoptx.plan.rows import Rows, RowsCandidate
from autoptx.plan.rows.structure import structure_of
from autoptx.problem.target import find_target, target_names
from tests.kernels import rows_samples as samples
from tests.kernels.interpret import interpret, product, rms_share
from tests.kernels.rows_samples import build, listed
from tests.kernels.samples import slow_except

HOPPER = find_target("sm_90")
ONE_VECTOR = RowsCandidate("fma", 1, 1, 1, rounds=1)
WIDE = RowsCandidate("fma", 8, 2, 2, rounds=2)
TILES = RowsCandidate("mma", 8, 2, 1, rounds=1, shuffled=True)


def name_of(candidate):
    return candidate.name


def error(problem, candidate, n, target=HOPPER, **placement):
    return interpret(problem, build(problem, target, candidate), n, **placement)


def check_both_paths(problem, target, candidate):
    kernel, tile = build(problem, target, candidate), candidate.tile_columns
    case = problem.key, candidate.name
    assert interpret(problem, kernel, tile + candidate.width) <= 1, case
    assert interpret(problem, kernel, tile + 1, padding=1, offset=1) <= 1, case


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_designs_in_both_layouts_with_every_option(dtype):
    for problem, candidate in samples.design_cases(
        HOPPER, [dtype], every=2 if dtype == "f64" else 5
    ):
        check_both_paths(problem, HOPPER, candidate)


@pytest.mark.parametrize(
    ("target", "dtype"), [("sm_70", "bf16"), ("sm_75", "f16"), ("sm_80", "f64")]
)
def test_the_instructions_of_older_targets(target, dtype):
    problem, target = make_problem(samples.uneven(), dtype=dtype, beta=2), find_target(target)
    check_both_paths(problem, target, listed(problem, target)[-1])


def test_an_aligned_tail_that_ends_inside_a_vector():
    assert error(make_problem(samples.uneven()), WIDE, WIDE.tile_columns + 19) <= 1


@pytest.mark.parametrize("candidate", [WIDE, TILES], ids=name_of)
def test_c_is_not_read_when_beta_turns_out_to_be_zero(candidate):
    problem = make_problem(samples.uneven(), beta="runtime")
    assert error(problem, candidate, 18, runtime_beta=0.0) <= 1


@pytest.mark.parametrize("a", [np.zeros((5, 7)), [[2.5]], np.ones((1, 70)), np.ones((70, 1))])
@pytest.mark.parametrize("candidate", [ONE_VECTOR, replace(WIDE, reordered=True), TILES])
def test_odd_shapes(a, candidate):
    assert error(make_problem(a, beta=2), candidate, 2) <= 1


@pytest.mark.parametrize(("dtype", "lanes", "width"), [("f64", 1, 1), ("f32", 4, 4), ("s8", 8, 4)])
def test_long_rows_are_shared_over_a_cluster(dtype, lanes, width):
    problem = make_problem(samples.with_hubs(dtype), dtype=dtype, beta=1)
    candidate = RowsCandidate("fma", lanes, width, 1, rounds=1, cluster=8)
    assert Rows().plan(problem, HOPPER, candidate).grid.cluster == 8
    assert error(problem, candidate, candidate.tile_columns + width) <= 1


def test_clusters_are_offered_only_from_sm_90():
    problem = make_problem(samples.with_hubs())
    assert {candidate.cluster for candidate in listed(problem, HOPPER)} == {1, 8}
    assert {candidate.cluster for candidate in listed(problem, find_target("sm_89"))} == {1}


def test_reordering_changes_the_table_and_not_the_product():
    problem = make_problem(samples.with_lengths([0, 3, 9, 1, 40] * 30, 4000))
    reordered = replace(WIDE, reordered=True)
    assert reordered in listed(problem, HOPPER)
    assert table_of(problem, reordered).content(problem) != table_of(problem, WIDE).content(problem)
    assert error(problem, reordered, 4) <= 1


@pytest.mark.parametrize("candidate", [ONE_VECTOR, TILES], ids=name_of)
@pytest.mark.parametrize(
    ("last", "offset_bytes"), [(40_000, 2), (65_534, 2), (65_535, 4), (70_000, 4)]
)
def test_rows_of_b_past_the_reach_of_16_bits(candidate, last, offset_bytes):
    columns = [0, 32_767, 32_768, last, 5, last - 1]
    problem = make_problem(samples.with_values([0, 4, 4, 6], columns, last + 1))
    assert Rows().plan(problem, HOPPER, candidate).sections.offset_bytes == offset_bytes
    assert error(problem, candidate, 1) <= 1


def test_a_large_stencil_has_short_offsets_and_coded_values():
    problem, candidate = make_problem(samples.stencil(66_000)), replace(ONE_VECTOR, rounds=0)
    sections = Rows().plan(problem, HOPPER, candidate).sections
    assert (sections.offset_bytes, len(sections.few_values)) == (2, 3)
    assert error(problem, candidate, 1) <= 1


@pytest.mark.parametrize(("dtype", "width"), [("f64", 2), ("f32", 4)])
def test_an_infinity_in_b_reaches_only_the_rows_that_use_it(dtype, width):
    a = np.abs(samples.uneven())
    problem = make_problem(a, dtype=dtype)
    reference = make_reference(problem, width)
    reference.b[0] = np.inf
    got = product(build(problem, HOPPER, replace(WIDE, width=width)), reference)
    assert np.array_equal(got[:, 0] == np.inf, a[:, 0] != 0) and not np.isnan(got).any()


def test_f32_tiles_are_as_accurate_as_fma_on_long_rows():
    problem = make_problem(np.random.default_rng(0).random((8, 1000)), dtype="f32")
    assert rms_share(problem, build(problem, HOPPER, RowsCandidate("mma", 8, 4, 1))) <= 1


def table_of(problem, candidate):
    (table,) = Rows().plan(problem, HOPPER, candidate).tables
    return table


def test_candidates_that_share_out_a_alike_have_one_table():
    problem = make_problem(samples.uneven())
    others = replace(TILES, vectors=2, shuffled=False, prefetch=True), replace(TILES, rounds=2)
    table = pickle.loads(pickle.dumps(table_of(problem, TILES)))
    assert [table_of(problem, other) in {table} for other in others] == [True, False]


def test_a_sample_estimates_the_entries_of_tall_bands():
    structure = structure_of(make_problem(samples.stencil(66_000)))
    assert structure.histogram(8).entries == pytest.approx(len(structure.bands(8).columns), 0.02)


@pytest.mark.parametrize(
    ("a", "reason"),
    [(np.ones((300, 300)), "is nonzero"), (np.eye(100), "stay on an SM")],
)
def test_it_declines_what_is_not_its_kind(a, reason):
    with pytest.raises(Unfit, match=reason):
        Rows().roofline(make_problem(a), HOPPER, 1)


def test_without_clusters_a_short_dense_matrix_is_taken_for_few_columns():
    problem, ampere = make_problem(np.ones((20, 1024))), find_target("sm_80")
    planner = Planner(problem, ampere, algorithms=[Rows()])
    assert planner.shortlist(1) and not planner.shortlist(1000)
    assert error(problem, planner.first_choice(1), 1, ampere) <= 1
    assert not Planner(problem, HOPPER, algorithms=[Rows()]).shortlist(1)


def test_a_small_operator_is_taken_only_at_small_n():
    planner = Planner(make_problem(np.eye(600)), HOPPER, algorithms=[Rows()])
    assert planner.shortlist(16) and not planner.shortlist(100_000)


@pytest.mark.parametrize("a", [np.ones((3, 5000)), np.zeros((5000, 3))], ids=["dense", "zero"])
def test_every_matrix_with_a_long_side_is_taken(a):
    problem = make_problem(a)
    assert error(problem, Planner(problem, HOPPER, algorithms=[Rows()]).first_choice(3), 3) <= 1


def test_a_joined_product_is_declined_with_its_reason():
    problem = make_problem(samples.stencil(5000), b_rows=(2000, 3000))
    with pytest.raises(UsageError, match="cannot be joined"):
        Planner(problem, HOPPER, algorithms=[Rows()]).first_choice(16)


def test_shortlists_are_short_and_suit_n():
    blocks = samples.stencil(5000, diagonals=range(-30, 31))
    planner = Planner(make_problem(blocks), HOPPER, algorithms=[Rows()])
    names = [candidate.name for candidate in planner.menu().candidates]
    assert len(set(names)) == len(names)
    narrow, wide = planner.shortlist(1), planner.shortlist(4096)
    assert max(len(narrow), len(wide)) <= 19
    assert (narrow[0].tile_columns, wide[0].unit) == (1, "mma")


# CUDA 13's ptxas no longer knows sm_70, so that PTX is assembled for sm_75.
@pytest.mark.parametrize("name", slow_except("sm_90a", target_names()))
def test_kernels_assemble(name):
    target, arch = find_target(name), name.replace("sm_70", "sm_75")
    dtypes = list(DTYPES)[target_names().index(name) % 3 :: 3]
    hubs = make_problem(samples.with_hubs())
    cases = [*samples.design_cases(target, dtypes, every=19), (hubs, listed(hubs, target)[2])]
    for problem, candidate in cases:
        kernel = build(problem, target, candidate)
        assert kernel.launch.shared_bytes <= target.shared_per_block
        assert assemble(kernel.ptx, arch, find_ptxas(arch=arch)).startswith(b"\x7fELF")
