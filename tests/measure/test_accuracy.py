"""The RMS rule admits FP32 arithmetic in any usual order, and rejects sums that drift."""

import re

import numpy as np
import pytest

from autoptx.dtypes import F32
from autoptx.measure import accuracy
from autoptx.measure.accuracy import make_accuracy_probe
from autoptx.options import make_problem


def normal(m, k, seed=1):
    return np.random.default_rng(seed).standard_normal((m, k))


def probe_for(a, **options):
    return make_accuracy_probe(make_problem(a, dtype="f32", **options))


def truncate(values):
    return (values.view(np.uint64) >> np.uint64(29) << np.uint64(29)).view(np.float64)


def multiply(probe, parts=1, backwards=False, rounding=F32.round):
    """FMA loops over interleaved parts of k, whose sums are then added."""
    reference, total = probe.reference, 0.0
    a, b = reference.problem.rounded.dense(), reference.b
    for part in range(parts):
        partial = np.zeros_like(reference.c)
        for index in range(part, len(b), parts)[:: -1 if backwards else 1]:
            partial = rounding(partial + np.outer(a[:, index], b[index]))
        total = F32.round(total + partial)
    return F32.round(F32.round(reference.alpha) * total + reference.beta * reference.c)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (1, 1500), (2, 700), (70, 96)], ids=str)
def test_fma_loops_pass_in_any_order_even_with_one_row(shape):
    for seed in range(3):
        for a in (normal(*shape, seed), np.abs(normal(*shape, seed))):
            probe = probe_for(a)
            for order in ({}, {"backwards": True}, {"parts": 4}):
                assert probe.share(multiply(probe, **order)) <= 1


@pytest.mark.parametrize("scale", [1e-50, 1e-42, 1e-37, 1, 5e37])
@pytest.mark.parametrize("alpha", [0, 1e-43, -0.3, 3e38, "runtime"])
def test_an_fma_loop_passes_at_any_scale(scale, alpha):
    probe = probe_for(scale * normal(3, 40), alpha=alpha, beta=1e30)
    assert probe.share(multiply(probe)) <= 1


@pytest.mark.parametrize("scale", [1e-36, 1, 5e37])
@pytest.mark.parametrize("options", [{}, {"alpha": 1e-9, "beta": 1e9}], ids=str)
def test_a_truncating_sum_fails_at_any_scale(scale, options):
    probe = probe_for(scale * normal(4, 96), **options)
    assert probe.share(multiply(probe, rounding=truncate)) > 2


@pytest.mark.parametrize(("first", "name"), [(0, "normal"), (1, "positive")])
def test_a_short_sum_may_err_by_eight_units_with_each_kind_of_b(first, name):
    probe = probe_for(normal(5, 8))
    assert (probe.reference.b[:, first::2].min() >= 0) == (name == "positive")
    got = probe.reference.expected.copy()
    got[:, first::2] *= 1 + 10 * 2.0**-24
    assert probe.share(got) == pytest.approx(10 / 8)
    assert probe.describe(got) == (
        f"the RMS error with {name} B is 10.0 x 2^-24 of the result, and f32 allows 8.0"
    )


@pytest.mark.parametrize("large_rows", [slice(None), slice(77, 78)], ids=["even", "one-large-row"])
def test_a_long_sum_may_err_twice_as_much_as_the_loop(large_rows, monkeypatch):
    monkeypatch.setattr(accuracy, "_EMULATED_ROWS", 8)
    a = normal(80, 900)
    a[large_rows] *= 1000
    a[::5] = 0
    probe = make_accuracy_probe(make_problem(a, dtype="f32"), 64)
    expected = probe.reference.expected
    got = expected + 3 * (multiply(probe) - expected)
    assert probe.share(got) == pytest.approx(3 / 2, rel=0.15)
    assert float(re.search(r"allows (.*)", probe.describe(got))[1]) > 8


def test_a_zero_product_must_be_zero_and_nan_never_passes():
    probe = probe_for(np.zeros((70, 2)))
    got = np.zeros_like(probe.reference.c)
    assert probe.share(got) == 0
    assert probe.share(got + 1e-30) > 1
    got[0, 1] = np.nan
    assert probe.share(got) == np.inf
