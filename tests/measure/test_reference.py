"""The error bound admits right arithmetic, and is narrow enough to catch wrong arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoptx.dtypes import round_to_tf32
from autoptx.measure.reference import make_reference
from autoptx.options import make_problem

A = np.random.default_rng(0).standard_normal((6, 200))


def multiply(reference, a=None):
    """One rounding for each product and each sum, in the type that sums are kept in."""
    problem = reference.problem
    kept = problem.dtype.accumulator.round
    total = np.zeros_like(reference.c)
    for column, row in zip(
        (problem.rounded.dense() if a is None else a).T, reference.b, strict=True
    ):
        total = kept(total + kept(np.outer(column, row)))
    total = kept(kept(reference.alpha) * total) + kept(kept(reference.beta) * reference.c)
    return problem.dtype.c.round(kept(total))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    dtype=st.sampled_from(["f64", "f32", "tf32", "f16", "bf16"]),
    k=st.integers(1, 40),
    magnitude=st.floats(-1.1, 0.95),
    alpha=st.sampled_from([1, -0.3, 1000, "runtime"]),
    beta=st.sampled_from([0, 1, 60000, "runtime"]),
)
def test_plain_arithmetic_is_within_the_bound_at_any_scale(dtype, k, magnitude, alpha, beta):
    exponent = {"f64": 1023, "f16": 14}.get(dtype, 127)
    a = A[:, :k] * 2.0 ** (magnitude * exponent)
    reference = make_reference(make_problem(a, dtype=dtype, alpha=alpha, beta=beta), 40)
    assert np.isfinite(reference.bound()).all()
    assert reference.error(multiply(reference)) <= 1


def test_a_missing_correction_of_3xtf32_shows_only_in_a_column_with_one_nonzero():
    reference = make_reference(make_problem(np.tile(A, 4), dtype="f32"), 19)
    without_low_half = multiply(reference, round_to_tf32(reference.problem.a.dense()))
    wrong = np.abs(without_low_half - reference.expected) > reference.bound("3xtf32")
    assert list(np.flatnonzero(wrong.any(axis=0))) == [2, 18]


def test_only_dtype_tf32_may_give_up_bits():
    errors = {}
    for dtype in ("f32", "tf32"):
        reference = make_reference(make_problem(A, dtype=dtype), 19)
        errors[dtype] = reference.error(multiply(reference, round_to_tf32(A)), "tf32")
    assert errors["tf32"] <= 1 < errors["f32"]


def test_small_integers_must_come_out_exactly():
    reference = make_reference(make_problem(np.rint(9 * A), dtype="tf32", alpha=-2, beta=3), 16)
    assert list(np.flatnonzero(~reference.bound("tf32").any(axis=0))) == [5]


@pytest.mark.parametrize("dtype", ["s8", "u8"])
def test_integers_are_exact_and_wrap(dtype):
    reference = make_reference(make_problem([[127, -128]], dtype=dtype, alpha=2**30 + 1, beta=1), 8)
    exact = [
        (2**30 + 1) * (127 * int(x) - 128 * int(y)) + int(c)
        for x, y, c in zip(*reference.b, reference.c[0], strict=True)
    ]
    assert list(reference.expected[0]) == [(value + 2**31) % 2**32 - 2**31 for value in exact]
    assert reference.error(reference.expected + 1) == np.inf


def test_nan_never_passes():
    reference = make_reference(make_problem(A), 4)
    got = reference.expected.copy()
    assert reference.error(got) == 0
    got[3, 1] = np.nan
    assert reference.error(got) == np.inf
