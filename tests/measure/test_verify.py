"""Verification, on the interpreter and on hardware."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from autoptx.measure import period
from autoptx.measure.cublas import Cublas
from autoptx.measure.placement import Case, Placement
from autoptx.measure.reference import library_arithmetic
from autoptx.measure.timing import largest_n
from autoptx.measure.verify import Verifier, awkward_cases
from autoptx.options import make_problem
from tests.gpu.interpreted import InterpretedDevice
from tests.search.handmade import make_kernel

A = np.random.default_rng(0).standard_normal((3, 5))
WHOLE = np.rint(4 * A)


@pytest.fixture(params=["interpreter", pytest.param("hardware", marks=pytest.mark.gpu)])
def any_device(request):
    on_hardware = request.param == "hardware"
    return request.getfixturevalue("device") if on_hardware else InterpretedDevice()


def check(device, problem, flaw):
    verifier = Verifier(device, problem)
    with device.load(make_kernel(problem, flaw, max_tiles=4)) as kernel:
        return verifier.check_awkward(kernel)


@pytest.mark.parametrize("options", [{}, {"alpha": -2, "beta": 0.5, "single_kernel": True}])
def test_a_right_kernel_passes(any_device, options):
    verdict = check(any_device, make_problem(A, **options), "right")
    assert verdict.ok and not verdict.detail


@pytest.mark.parametrize(
    ("flaw", "detail"),
    [
        ("rounds-to-f32", "C[0, 0] is wrong at n = 1"),
        ("misses-one-entry", "C[0, 300] is wrong at n = 389"),
        ("skips-the-last-column", "C[0, 0] is wrong at n = 1"),
        ("writes-past-n", "the padding of C is wrong at n = 1"),
        ("writes-before-c", "the guard band of C is wrong at n = 1"),
        ("takes-ldc-for-ldb", "C[0, 0] is wrong at n = 1"),
        ("needs-aligned-b", "C[0, 0] is wrong at n = 256, offset B"),
        ("never-loops", "C[0, 512] is wrong at n = 2689"),
        ("reads-c", "C[0, 0] is wrong at n = 1"),
    ],
)
def test_a_flaw_is_found_and_placed(any_device, flaw, detail):
    verdict = check(any_device, make_problem(A), flaw)
    assert not verdict.ok
    assert verdict.detail == detail


def test_a_single_kernel_may_not_change_its_bits_with_the_position(any_device):
    problem = make_problem(A, single_kernel=True)
    kernel = make_kernel(problem, "misses-one-entry", max_tiles=4)
    one_ulp_off = replace(
        kernel, ptx=kernel.ptx.replace("0d3FF0000000010000", "0d3FF0000000000001")
    )
    with any_device.load(one_ulp_off) as loaded:
        verifier = Verifier(any_device, problem)
        assert verifier.verify(loaded, 400).ok
        assert "bits depend on n or position" in verifier.check_awkward(loaded).detail


def multiply_on_host(device, problem, operands, spoil=False):
    def view(buffer, element):
        steps = (buffer.ld, 1) if problem.layout == "row" else (1, buffer.ld)
        strides = [step * element.size for step in (buffer.stride, *steps)]
        first = device.view(buffer.address, 1, element.storage)
        shape = operands.batch, buffer.rows, operands.n
        return np.lib.stride_tricks.as_strided(first, shape, strides)

    dtype = problem.dtype
    b = np.hstack([dtype.b.decode(view(buffer, dtype.b)) for buffer in operands.b])
    product = operands.alpha * (problem.rounded @ b)
    product[-1, -1, -1] += 16 * spoil
    for buffer in operands.c:
        c, part, product = view(buffer, dtype.c), *np.split(product, [buffer.rows], axis=1)
        c[:] = dtype.c.encode(part + (operands.beta * dtype.c.decode(c) if operands.beta else 0))


PROBLEMS = [
    *({"dtype": dtype} for dtype in ("f64", "f32", "tf32", "f16", "bf16")),
    {"dtype": "s8", "layout": "col"},
    {"dtype": "f32", "layout": "col", "beta": 1},
    {"dtype": "f16", "batch": True, "alpha": "runtime", "beta": "runtime"},
    {"layout": "col", "batch": True},
    {"b_rows": (2, 3), "c_rows": (1, 2), "beta": 1},
]


@pytest.mark.parametrize("options", [*PROBLEMS, {"dtype": "u8", "beta": 1}], ids=str)
def test_every_kind_of_problem_is_filled_and_checked(options):
    problem = make_problem(WHOLE if "8" in options.get("dtype", "") else A, **options)
    device = InterpretedDevice()
    verifier, launcher = Verifier(device, problem), partial(multiply_on_host, device, problem)
    assert verifier.verify(launcher, Case(260, odd="b", offset="bc", odd_stride=True)).ok
    verdict = verifier.verify(partial(launcher, spoil=True), 7)
    assert verdict.detail == f"C[2, 6]{' of item 2' * problem.batch} is wrong at n = 7"


@pytest.mark.parametrize(
    "options",
    [{"layout": "col", "batch": True, "beta": "runtime"}, {"b_rows": (2, 3), "c_rows": (1, 2)}],
    ids=str,
)
def test_a_drift_within_the_bound_of_each_entry_is_inaccurate_for_f32(options):
    problem, device = make_problem(A, dtype="f32", **options), InterpretedDevice()
    verifier, launcher = Verifier(device, problem), partial(multiply_on_host, device, problem)

    def drifting(operands):
        launcher(replace(operands, alpha=operands.alpha * (1 - 12 * 2.0**-24)))

    assert verifier.check_accuracy(launcher).ok
    assert verifier.verify(drifting, 40, arithmetic="3xtf32").ok
    verdict = verifier.check_accuracy(drifting)
    assert verdict.error == pytest.approx(12 / 8, rel=0.05)
    assert verdict.detail.endswith("x 2^-24 of the result, and f32 allows 8.0")


def test_a_flaw_is_found_with_the_shortest_period(monkeypatch):
    monkeypatch.setattr(period, "_PERIOD_ENTRIES", 1)
    problem = make_problem(A, single_kernel=True)
    assert period.period_for(problem) == 7
    assert check(InterpretedDevice(), problem, "right").ok
    assert "C[0, 300]" in check(InterpretedDevice(), problem, "misses-one-entry").detail


def test_awkward_cases_keep_their_traits_when_they_must_shrink():
    problem, launch = make_problem(np.ones((4000, 2))), make_kernel(make_problem(A)).launch
    cases = awkward_cases(problem, launch, 1 << 20)
    assert max(Placement(problem, case).size for case in cases) <= 1 << 20
    assert {case.odd + case.offset.upper() for case in cases} == {"", "b", "c", "B", "C"}


def test_the_largest_n_is_the_last_that_fits():
    device = InterpretedDevice()
    problem = make_problem(A)
    assert largest_n(device, problem, 1000) == 1000
    assert (
        0.99 * device.arena_limit() < 64 * largest_n(device, problem, 10**12) < device.arena_limit()
    )


@pytest.mark.gpu
@pytest.mark.parametrize("options", PROBLEMS, ids=str)
def test_cublas_computes_the_same_product(device, options):
    a = np.random.default_rng(1).standard_normal((24, 32))
    if "b_rows" in options:
        a = A
    problem = make_problem(np.rint(9 * a) if options.get("dtype") == "s8" else a, **options)
    cublas = Cublas(device, problem)
    arithmetic = library_arithmetic(problem.dtype)
    verdict = Verifier(device, problem).verify(cublas, 4096, 100_000, arithmetic=arithmetic)
    assert verdict.ok, verdict.detail


@pytest.mark.gpu
def test_entries_past_four_gibibytes_are_checked(device):
    problem, n = make_problem(A), 2**28
    verifier = Verifier(device, problem)
    if largest_n(device, problem, n) < n:
        pytest.skip("the GPU has too little memory")
    with device.load(make_kernel(problem)) as kernel:
        assert verifier.verify(kernel, n).ok
        verdict = verifier.verify(lambda operands: kernel(replace(operands, n=n - 1)), n)
    assert verdict.detail == f"C[0, {n - 1}] is wrong at n = {n}"
