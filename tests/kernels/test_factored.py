"""The factored algorithm: what it offers, its kernels in the interpreter, and their error bound."""

from dataclasses import replace

import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble
from autoptx.matrix.kronecker import find_factors
from autoptx.measure.reference import Reference, make_reference
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.plan.factored import Factored, FactoredCandidate
from autoptx.plan.factored.schedule import Schedule
from autoptx.plan.gathered import Gathered
from autoptx.problem.target import find_target, target_names
from benchmarks.matrices.tensor import KINDS, kron, lagrange, one_axis_each, tensor_operator
from tests.kernels import interpret as harness
from tests.kernels.factored_samples import MATRICES, candidates_for, cases, kernel_for, planner_for
from tests.kernels.interpret import interpret, product, rms_share
from tests.kernels.samples import slow_except
from tests.ptx import PtxError


class PackedBuffer(harness.Buffer):
    """With no padding asked for, it has none at all, as solvers hold their columns."""

    def __init__(self, space, element, values, problem, *, padding, **rest):
        if problem.layout == "col" and not padding:
            padding = -(-values.shape[1] % 16)
        super().__init__(space, element, values, problem, padding=padding, **rest)


@pytest.fixture(autouse=True)
def packed_columns(monkeypatch):
    monkeypatch.setattr(harness, "Buffer", PackedBuffer)


def check(problem, candidate, target="sm_90a"):
    """A whole tile and a tail; then off every boundary."""
    kernel = kernel_for(problem, candidate, target)
    case = candidate.name, problem.a.shape, problem.key
    assert interpret(problem, kernel, candidate.columns + 4) <= 1, case
    assert interpret(problem, kernel, candidate.columns + 1, padding=1, offset=1) <= 1, case


def first(problem, design):
    return next(each for each in candidates_for(problem) if each.design == design)


@pytest.mark.slow
def test_every_design_on_every_kind_of_product():
    for problem, candidate in cases():
        check(problem, candidate)


@pytest.mark.parametrize("target", slow_except("sm_80", ["sm_70", "sm_80", "sm_120"]))
def test_other_architectures(target):
    for problem, candidate in cases(target, names=["restrict", "even-odd-div"]):
        check(problem, candidate, target)


@pytest.mark.parametrize("padding", [0, 16, 1])
def test_columns_that_are_padded_in_shared_memory_take_any_pitch(padding):
    problem = make_problem(tensor_operator("grad", 8, 2), layout="col", alpha=2)
    candidate = FactoredCandidate(4, 1, 64, copies_b=True, copies_c=True)
    plan = planner_for(problem).plan(candidate)
    assert plan.bulk_load.runs == plan.bulk_store.runs == 4
    assert interpret(problem, kernel_for(problem, candidate), 9, padding=padding) <= 1


@pytest.mark.parametrize("layout", ["row", "col"])
def test_a_beta_of_zero_at_run_time_hides_the_old_c(layout):
    problem = make_problem(MATRICES["restrict"], dtype="tf32", layout=layout, beta="runtime")
    candidate = candidates_for(problem)[0]
    kernel = kernel_for(problem, candidate)
    assert interpret(problem, kernel, candidate.columns + 1, runtime_beta=0.0) <= 1


@pytest.mark.parametrize(("kind", "points", "axes"), [("interp", 7, 3), ("grad-t", 16, 2)])
def test_f32_keeps_the_rms_rule(kind, points, axes):
    problem = make_problem(tensor_operator(kind, points, axes), dtype="f32")
    assert rms_share(problem, kernel_for(problem, FactoredCandidate(16, 4, 256))) <= 1


@pytest.mark.parametrize(
    ("removed", "symptom"),
    [
        ("    fence.proxy.async.shared::cta;\n", "no proxy fence"),
        ("    cp.async.bulk.wait_group.read 0;\n", None),
    ],
)
def test_the_interpreter_notices_a_careless_bulk_store(removed, symptom):
    problem = make_problem(MATRICES["interp"], layout="col")
    candidate = first(problem, "inout")
    kernel = kernel_for(problem, candidate)
    careless = replace(kernel, ptx=kernel.ptx.replace(removed, ""))
    if symptom:
        with pytest.raises(PtxError, match=symptom):
            interpret(problem, careless, candidate.columns)
    else:
        assert interpret(problem, careless, candidate.columns) > 1


@pytest.mark.parametrize("target", slow_except("sm_90a", target_names()))
def test_the_largest_operators_fit_and_assemble_on_every_target(target, ptxas):
    limit = find_target(target).shared_per_block
    arch = "sm_75" if target == "sm_70" else target
    for index, (kind, layout) in enumerate(zip(KINDS, ("row", "col", "col", "row"), strict=True)):
        problem = make_problem(tensor_operator(kind, 10, 3), layout=layout, beta=index % 2)
        candidates = candidates_for(problem, target)
        assert len({each.name for each in candidates}) == len(candidates) <= 14
        if index == target_names().index(target) % len(KINDS):
            kernel = kernel_for(problem, candidates[0], target)
            assert kernel.launch.shared_bytes <= limit
            assert assemble(kernel.ptx, arch, ptxas)


def sweeps_of(a):
    problem = make_problem(a)
    factoring = find_factors(problem.a, problem.dtype.accumulator)
    return Schedule(factoring, range(3), FactoredCandidate(1, 1, 1), "row")


def factors_applied(schedule):
    parts = (part for sweep in schedule.sweeps for box in sweep.results for part in box.parts)
    return sum(part.factor is not None for part in parts)


def test_identities_cost_nothing_and_terms_share_sweeps():
    for name in ("grad", "div"):
        schedule = sweeps_of(MATRICES[name])
        assert (factors_applied(schedule), schedule.work_buffers) == (3, 1)
    for name in ("shared-stacked", "shared-side-by-side"):
        assert factors_applied(sweeps_of(MATRICES[name])) == 8


@pytest.mark.parametrize(
    ("a", "options", "reason"),
    [
        (np.random.default_rng(0).random((36, 36)), {}, "not a Kronecker product"),
        (MATRICES["interp"].round(8), {}, "A is nearly 1 product"),
        (MATRICES["interp"], {"dtype": "f16"}, "only f64, f32, tf32"),
        (MATRICES["interp"], {"b_rows": (60, 4)}, "joined"),
        (MATRICES["grad"], {}, "saves little: 768 operations"),
        (kron(lagrange(37, 2), lagrange(2, 3)), {}, "sides up to 32"),
    ],
)
def test_it_says_why_it_declines(a, options, reason):
    menu = planner_for(make_problem(a, **options)).menu()
    assert not menu.candidates
    assert reason in menu.declined[0].reason


@pytest.mark.parametrize("n", [1, 10**6])
def test_it_is_tried_beside_the_gathered_algorithm(n):
    problem = make_problem(MATRICES["interp"])
    planner = Planner(problem, find_target("sm_90"), algorithms=[Gathered(), Factored()])
    assert {each.algorithm for each in planner.shortlist(n)[:4]} == {"gathered", "factored"}


def one_nonzero_in_each_column(problem):
    return Reference(problem, np.eye(problem.k) / 3, np.zeros((problem.m, problem.k)), 1.0, 0.0)


@pytest.mark.parametrize(
    "a",
    [
        np.vstack(one_axis_each(lagrange(5, 5, 1), lagrange(5, 5), 2)),
        kron(*[np.eye(8) + 1e-9 * lagrange(8, 8, 1) ** 2] * 2),
    ],
    ids=["round-off in place of zeros", "even and odd parts that cancel"],
)
def test_the_bound_holds_where_that_of_a_plain_sum_would_not(a):
    problem = make_problem(a)
    reference = one_nonzero_in_each_column(problem)
    got = product(kernel_for(problem, candidates_for(problem)[0]), reference)
    assert reference.error(got, "factored") <= 1 < reference.error(got, "ieee")


@pytest.mark.parametrize(("dtype", "slip"), [("f64", 1e-12), ("f32", 1e-4)])
def test_the_bound_notices_a_factor_that_is_slightly_wrong(dtype, slip):
    factor = lagrange(8, 9)
    problem = make_problem(kron(factor, factor), dtype=dtype)
    reference, wrong = make_reference(problem, 32), factor.copy()
    wrong[4, 3] *= 1 + slip
    assert reference.error(kron(factor, factor) @ reference.b, "factored") <= 1
    assert reference.error(kron(factor, wrong) @ reference.b, "factored") > 1


def test_a_matrix_without_factors_gets_no_wider_bound_by_the_claim():
    reference = make_reference(make_problem(MATRICES["interp"].round(8)), 16)
    assert np.array_equal(reference.bound("factored"), reference.bound("ieee"))


def test_small_whole_numbers_must_come_out_exactly():
    bound = make_reference(make_problem(MATRICES["whole"], dtype="f32"), 16).bound("factored")
    assert not bound[:, 5].any()
    assert bound[:, 4].all()
