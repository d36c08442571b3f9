"""The graph has as few nodes as it can, with the user's own matrices."""

import numpy as np
import pytest

from autoptx.tracing import trace

RNG = np.random.default_rng(0)
A, B, C = RNG.normal(size=(3, 4, 4))


def matrices(function, *shapes, **options):
    products = trace(function, *shapes, **options).products
    return [[a.dense().tolist() for a in node.matrices] for node in products]


def lists(*products):
    return [[a.tolist() for a in each] for each in products]


def test_equal_subexpressions_are_one_node():
    function = trace(lambda u, g: np.exp(g * (A @ u)) / np.exp((A.copy() @ u) * g + 0), (4,), (4,))
    kinds = sorted(node.kind for node in function.nodes)
    assert kinds == ["argument", "argument", "div", "exp", "mul", "product"]


def test_a_sum_of_products_is_one_product():
    def function(g):
        return 3 * (A @ g[0] + g[0] - (B @ g[1] - C @ g[2]))

    assert matrices(function, (3, 4)) == lists([A, -B, C])
    assert matrices(lambda u: u + 0.1 * -(A @ u + B @ u), (4,)) == lists([A, B])
    assert len(matrices(lambda u: A @ u + 2 * (B @ u), (4,))) == 2
    assert matrices(lambda g: (np.stack([A, B]) @ g).sum(0), (2, 4)) == lists([A, B])


def test_a_product_that_is_used_again_is_not_repeated():
    assert matrices(lambda u: (A @ u + B @ u, A @ u), (4,)) == lists([A], [B])


@pytest.mark.parametrize(
    ("dtype", "factor", "count"), [("f16", 3, 2), ("f16", 4, 1), ("f32", 3, 1), ("f32", 1e-38, 2)]
)
def test_a_factor_joins_a_stencil_only_if_it_loses_nothing(dtype, factor, count):
    assert len(matrices(lambda u: u[1:] + factor * u[:-1], (4,), dtype=dtype)) == count


def test_matrices_are_not_multiplied_together():
    assert matrices(lambda u: A @ (B @ u), (4,)) == lists([B], [A])


def test_selections_join_the_matrix_beside_them():
    assert matrices(lambda u: A @ u[::-1], (4,)) == lists([A[:, ::-1]])
    assert matrices(lambda u: (A @ u)[:2] * (A @ u)[2:], (4,)) in (
        lists([A[:2]], [A[2:]]),
        lists([A[2:]], [A[:2]]),
    )
    stencil = np.diff(np.eye(4), 2, axis=0)
    assert matrices(lambda u: u[2:] - 2 * u[1:-1] + u[:-2], (4,)) == lists([stencil])


def test_components_and_single_rows_need_no_product():
    def function(g, s):
        x, y, z = g
        return np.stack([x * s[0], y, z])[::-1].sum(0), np.stack([s[0, 0], s[1, 0] * 2]) * 2

    assert len(matrices(function, (3, 4), (2, 1))) == 1  # which makes the second result's rows


def test_a_contraction_of_reshaped_rows_is_a_kronecker_product():
    def function(u):
        return np.einsum("ai,bj,ije->abe", A, B, u.reshape(4, 4, -1)).reshape(16, -1)

    assert matrices(function, (16,)) == lists([np.kron(A, np.eye(4))], [np.kron(np.eye(4), B)])
