"""Finding the factors of Kronecker products."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoptx.dtypes import F32, F64, S32
from autoptx.matrix.constant import ConstantMatrix
from autoptx.matrix.kronecker import NotFactored, find_factors, is_identity, mirror_sign
from benchmarks.matrices.tensor import kron, lagrange, one_axis_each, tensor_operator

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)


def factors_of(a, sums=F64):
    return find_factors(ConstantMatrix(a), sums)


def multiplied_out(factoring):
    join = np.hstack if factoring.side_by_side else np.vstack
    return join([kron(*term) for term in factoring.terms])


@st.composite
def products(draw, smallest_side=2):
    """A matrix of random factors, and how many numbers those have."""
    sides = st.integers(smallest_side, 6)
    shapes = draw(st.lists(st.tuples(sides, sides), min_size=2, max_size=3))
    random = np.random.default_rng(draw(seeds))

    def factor(height, width):
        if height == width and random.random() < 0.3:
            return np.eye(height)
        return random.uniform(0.25, 1, (height, width)) * random.choice([-1, 1], (height, width))

    terms = [kron(*(factor(*shape) for shape in shapes)) for _ in range(draw(st.integers(1, 4)))]
    join = draw(st.sampled_from([np.vstack, np.hstack]))
    return join(terms), len(terms) * sum(height * width for height, width in shapes)


@quick
@given(products(smallest_side=3), st.sampled_from([1e-200, -3.0, 1.0, 1e200]))
def test_random_factors_are_found_again(product, scale):
    a, numbers = product[0] * scale, product[1]
    factoring = factors_of(a)
    assert sum(factor.size for term in factoring.terms for factor in term) <= numbers
    np.testing.assert_allclose(multiplied_out(factoring), a, rtol=2e-15, atol=0)
    np.testing.assert_allclose(factoring.rows(np.arange(len(a))), a, rtol=2e-15, atol=0)


@quick
@given(seeds, st.integers(2, 7), st.integers(2, 7), st.integers(2, 3), st.integers(1, 4))
def test_one_entry_changed_by_1e_9_is_refused_in_f64_but_not_in_f32(seed, q, p, axes, terms):
    random = np.random.default_rng(seed)
    a = np.vstack([kron(*random.uniform(0.5, 1, (axes, q, p))) for _ in range(terms)])
    a.flat[random.integers(a.size)] += 1e-9
    with pytest.raises(NotFactored, match="is nearly") as refusal:
        factors_of(a)
    assert refusal.value.is_near_miss
    np.testing.assert_allclose(multiplied_out(factors_of(a, F32)), a, rtol=1e-7)


@quick
@given(seeds, st.integers(1, 130), st.integers(1, 130), st.sampled_from([F64, F32]))
def test_a_random_matrix_is_never_factored(seed, m, k, sums):
    with pytest.raises(NotFactored, match="not a Kronecker product"):
        factors_of(np.random.default_rng(seed).standard_normal((m, k)), sums)


@quick
@given(products(), seeds, st.floats(-17, -13))
def test_whatever_is_accepted_keeps_the_rule(product, seed, noise):
    a = product[0] * (1 + 10**noise * np.random.default_rng(seed).normal(size=product[0].shape))
    try:
        found = factors_of(a).rows(np.arange(len(a)))
    except NotFactored as refusal:
        assert refusal.is_near_miss
    else:
        allowed = np.count_nonzero(a, axis=1) * 2.0**-53 * np.abs(a).sum(axis=1)
        assert (np.abs(a - found).sum(axis=1) <= allowed).all()


def test_a_file_of_eight_digits_is_explained():
    with pytest.raises(NotFactored, match=r"nearly 1 product: \(6x5, 6x5, 6x5\), but row \d+ .*17"):
        factors_of(tensor_operator("interp", 5, 3).round(8))


def test_f32_refuses_a_residual_that_would_use_up_its_rms_limit():
    a = tensor_operator("interp", 6, 3)
    assert factors_of(F32.round(a), F32).shapes == [(7, 6)] * 3
    with pytest.raises(NotFactored, match="the whole is off by"):
        factors_of(a * (1 + 5e-7 * np.random.default_rng(0).normal(size=a.shape)), F32)


def test_a_gradient_has_identities_even_with_round_off_in_place_of_its_zeros():
    nearly_identity = lagrange(5, 5)
    assert not is_identity(nearly_identity)
    a = np.vstack(one_axis_each(lagrange(5, 5, 1), nearly_identity, 3))
    described = "3 products, stacked: (I5, I5, 5x5), (I5, 5x5, I5), (5x5, I5, I5)"
    assert factors_of(a).describe() == described
    assert factors_of(a.T).facts()["arrangement"] == "side by side"


def test_terms_share_their_factors_and_mirror_symmetry_is_made_exact():
    a = np.hstack(one_axis_each(lagrange(7, 6, 1), lagrange(7, 6), 3))
    terms = factors_of(a).terms
    assert [len({id(term[axis]) for term in terms}) for axis in range(3)] == [2, 2, 2]
    assert [mirror_sign(factor) for factor in terms[0]] == [1, 1, -1]


def test_whole_numbers_have_whole_factors_and_integer_sums_allow_no_residual():
    a = kron(np.array([[3.0, -7], [5, 11], [1, 0]]), np.array([[6.0, 14, 2], [10, 4, 22]]))
    factoring = factors_of(a, S32)
    assert not any((factor % 1).any() for factor in factoring.terms[0])
    assert np.array_equal(multiplied_out(factoring), a)
    a[1, 1] = np.nextafter(a[1, 1], 0)
    assert factors_of(a).shapes == [(3, 2), (2, 3)]
    with pytest.raises(NotFactored):
        factors_of(a, S32)


def test_terms_stay_apart_if_together_they_would_have_a_factor_too_long_for_a_kernel():
    random = np.random.default_rng(0)
    factoring = factors_of(kron(random.random((33, 8)), random.random((7, 7))))
    assert (len(factoring.terms), factoring.shapes) == (3, [(11, 8), (7, 7)])


def test_a_product_whose_rows_are_nearly_all_zero():
    corner = np.zeros((31, 3))
    corner[17] = 1, 2, 5
    a = kron(corner, corner)
    assert np.array_equal(multiplied_out(factors_of(a)), a)


def test_zeros_and_a_side_over_4096_are_refused():
    with pytest.raises(NotFactored, match="not a Kronecker product"):
        factors_of(np.zeros((16, 16)))
    with pytest.raises(NotFactored, match="sides up to 4096"):
        factors_of(np.ones((4, 4100)))
