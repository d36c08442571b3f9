"""A traced function computes what the same code computes on NumPy's arrays."""

import copy

import numpy as np
import pytest
import scipy.sparse
import scipy.special

from autoptx.problem.function_file import save_function
from autoptx.tracing import TraceError, trace
from tests.evaluation import evaluate

RNG = np.random.default_rng(0)
D, E, STACK = RNG.normal(size=(4, 4)), RNG.normal(size=(6, 4)), RNG.normal(size=(3, 5, 4))
B, MIX, W = RNG.normal(size=(3, 2)), RNG.normal(size=(2, 3)), RNG.normal(size=4)
SPARSE = scipy.sparse.csr_array(np.triu(D))
N = 7


def agrees(function, *shapes, columns=-1):
    rng = np.random.default_rng(1)
    given = [0.3 if s is float else rng.uniform(-2, 2, (*s, N)) for s in shapes]
    arrays = [x for x in given if not isinstance(x, float)]
    traced = trace(function, *shapes, columns=columns)
    got = evaluate(traced, arrays, [x for x in given if isinstance(x, float)])
    with np.errstate(all="ignore"):
        wanted = function(*(x if np.isscalar(x) else np.moveaxis(x, -1, columns) for x in given))
    for one, other in zip(got, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        other = np.atleast_2d(np.moveaxis(np.asarray(other, float), columns, -1))
        np.testing.assert_allclose(one, other, 1e-9, 1e-11, strict=True)
    return traced


def changed_through_views(u, g, dt):
    x = D @ g
    first, alias = x[0], x
    first += u
    alias *= dt
    x[1, 1:3] = u[:2]
    x[2, -1] = 0
    x[..., 0, :] -= x[..., 1, :]
    kept = copy.copy(x)
    x[x < 0] = 0.5
    dt *= 2
    np.multiply(x, dt, out=x)
    return x, first, kept


def filled(u, g, dt):
    n = u.shape[-1]
    flux = np.zeros_like(u, shape=(2, 6, n))
    flux[0, :4], flux[1, 1:5], flux[1, 5] = u, W[:, None], dt
    total = np.ones_like(u[0])
    total.fill(3)
    return flux, np.full_like(g, 2.5), total, np.empty_like(u).shape == u.shape and u


def sum_factorised(u, g, dt):
    x = np.einsum("ai,bj,ije->abe", B, B, u.reshape(2, 2, -1))
    return np.einsum("ai,bj,abe->ije", B, B, x * x).reshape(-1, u.shape[1])


ON_U_G_DT = [
    changed_through_views,
    filled,
    sum_factorised,
    lambda u, g, dt: sum(a * (D @ u) for a in g) + g.sum(0) + g.sum(axis=(0, 1)) + sum(u),
    lambda u, g, dt: (u.sum(0), g.sum(-2, keepdims=True), np.add.reduce(g), g.mean(1), u.std(0)),
    lambda u, g, dt: (g.max(0), u.min(axis=0), g.prod(0), np.linalg.norm(g, axis=0)),
    lambda u, g, dt: (STACK @ u, STACK @ g, (STACK.swapaxes(1, 2) @ (STACK @ u)).sum(0), W @ g),
    lambda u, g, dt: (STACK[:, None] @ g[None, :2], STACK[:1] @ g, np.dot(E, u), E.dot(0 * D) @ u),
    lambda u, g, dt: (np.tensordot(MIX, g, 1), np.tensordot(E, g, (1, 1)), np.dot(E, g)),
    lambda u, g, dt: (np.einsum("cre,cre->re", g, g), np.einsum("cqr,cr...", STACK, g).T),
    lambda u, g, dt: (np.einsum("r,re->re", W, u), np.einsum("iie->e", u[:, None] * u)),
    lambda u, g, dt: np.einsum("rc,cre,re->e", STACK[:, 0].T, g, u, optimize=True),
    lambda u, g, dt: (g[-1], g[..., 1:, :], g[::-1, None, 2], u[[3, 0, 0]], g[[0, 2], [1, 3]]),
    lambda u, g, dt: (u[W > 0], g[:, np.array([[0, 1], [3, 2]])], u[1], u[None], u[:, None]),
    lambda u, g, dt: u[2:] - 2 * u[1:-1] + u[:-2] + np.diff(u, 2, axis=0),
    lambda u, g, dt: (np.stack([u, -u]), np.stack([u, u * u], 1), np.vstack([u[0], E @ u, u[:0]])),
    lambda u, g, dt: D @ np.concatenate([np.exp(u[:1]), np.ones_like(u[:1]), g[1, 2:]]),
    lambda u, g, dt: B @ np.stack([u[0] * u[1], np.tanh(u[2])]) * np.stack(list(u)[1:]),
    lambda u, g, dt: (np.roll(u, 1, 0), np.flip(g, (0, 1)), np.repeat(u, 2, 0), np.tile(u, (2, 1))),
    lambda u, g, dt: (np.pad(u, ((1, 2), (0, 0))), np.pad(u, ((1, 1), (0, 0)), "wrap")),
    lambda u, g, dt: (*np.split(E @ u, 3), np.take(g, [1], 1).squeeze(), np.delete(u, 1, 0)),
    lambda u, g, dt: ((u.T @ E.T).T, g.transpose(1, 0, 2) * 2, np.moveaxis(g, 0, 1) + u[:, None]),
    lambda u, g, dt: (g.reshape(12, -1) ** 2, (E @ u).reshape(3, 2, -1) * g[:, :1]),
    lambda u, g, dt: (np.broadcast_to(u[0], g.shape), *np.broadcast_arrays(u[:1], u)),
    lambda u, g, dt: (
        u * W[:, None],
        g * MIX[0, :, None, None],
        u[0] + STACK[:, :, :1],
        D @ (0 * u),
    ),
    lambda u, g, dt: (SPARSE @ u, SPARSE.T.dot(u), (u.T @ SPARSE).T, (dt * SPARSE) @ u),
    lambda u, g, dt: (scipy.sparse.csr_matrix(D) * u, SPARSE.tocoo() @ u[::-1], D.tolist() @ u),
    lambda u, g, dt: (dt * D @ u, (np.eye(4) - D * dt / 2).T @ u, (-(dt * STACK))[1] @ u),
    lambda u, g, dt: (np.exp(-dt * W)[:, None] * u, (dt * W)[1] + u, np.sqrt(dt) / u, dt**2 - u),
    lambda u, g, dt: (u**2, u**-3, u**0, u**0.5, abs(u) ** -0.5, abs(u) ** 1.4, 1 / u, +u),
    lambda u, g, dt: (g ** np.arange(3)[:, None, None], np.sign(u), np.square(u), np.log10(u)),
    lambda u, g, dt: (scipy.special.erf(u), scipy.special.expit(u), np.log(u), u.clip(-1, dt)),
    lambda u, g, dt: (
        np.where(u > g, u, -np.inf),
        np.where(u, 1, 2),
        np.where(W[:, None] > 0, u, g),
    ),
    lambda u, g, dt: ((u > 0) & ~(g <= 1) | (u == g), (u >= 0) ^ (g != u), np.isnan(np.sqrt(u))),
    lambda u, g, dt: ((u > 0) + (g > 0), (u > 0).astype(float) + (g > 0), (g > 0).sum(0)),
    lambda u, g, dt: ((u > 0) * 1 + (u > 1), (g > 1).any(0), np.logical_and(u, g), (dt > 0) * u),
    lambda u, g, dt: (np.maximum(u, 0).astype(u.dtype), np.minimum(dt, g), u, u.copy()),
    lambda u, g, dt: 2 * (D @ u - (D.T @ g[0] + u) / 3) - dt * (D @ g[1]) + -(D @ g[2]) + 1,
    lambda u, g, dt: (E @ u)[:4] + (E @ u)[2:] + (E @ g[0])[:2].sum(0) + W @ g[1],
]


@pytest.mark.parametrize("index", range(len(ON_U_G_DT)))
def test_columns_last(index, tmp_path):
    save_function(agrees(ON_U_G_DT[index], (4,), (3, 4), float), tmp_path / "well_formed.npz")


ON_X_Q_S = [
    lambda x, q, s: np.maximum(x @ E.T + E[:, 0], 0) @ E,
    lambda x, q, s: (q @ E.T, x @ W, x @ SPARSE, x.dot(D), MIX @ q, (D @ x.T).T),
    lambda x, q, s: (x * s[:, None], q * x[:, None, :], q[..., 0], q[:, 1], x[:, ::-1], s),
    lambda x, q, s: (np.concatenate([x, x * x], axis=-1), np.hstack([x, x]), np.stack([s, s], 1)),
    lambda x, q, s: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * W,
    lambda x, q, s: (q.reshape(-1, 12), q.reshape(x.shape[0], -1), (x @ STACK.mT).swapaxes(0, 1)),
]


@pytest.mark.parametrize("index", range(len(ON_X_Q_S)))
def test_columns_first(index):
    agrees(ON_X_Q_S[index], (4,), (3, 4), (), columns=0)


def random_program(seed):
    """Steps that NumPy refuses are skipped, and so must the tracer skip them, by their shapes."""

    def program(*given):
        rng, values = np.random.default_rng(seed), [x * 1 for x in given]
        for _ in range(12):
            x, y = (values[index] for index in rng.integers(len(values), size=2))
            lead, axis = x.shape[:-1], int(rng.integers(x.ndim - 1))
            same, at = lead == y.shape[:-1], (slice(None),) * axis
            choices = [
                rng.integers(-2, 3, (rng.integers(1, 5), lead[-1])) @ x,
                x[(*at, rng.integers(lead[axis], size=rng.integers(1, 4)))],
                x[(*at, slice(None, None, -2))],
                x.sum(axis, keepdims=True) * rng.integers(-2, 3),
                x.swapaxes(axis, -2),
                x.reshape(-1, x.shape[-1]) * 1,
                x[None].reshape(lead[-1], -1, x.shape[-1]) * 1,
                np.concatenate([x, y if same else np.tanh(x)], axis),
                x - 0.5 * y if same else x * y[(0,) * (y.ndim - 1)],
                x + rng.normal(size=(*lead, 1)),
            ]
            values.append(choices[rng.integers(len(choices))])
            if rng.random() < 0.2:
                x[(*at, 0)] += y[(-1,) * (y.ndim - 1)]
        return tuple(values[-4:])

    return program


@pytest.mark.parametrize("seed", range(25))
def test_random_programs(seed, tmp_path):
    save_function(agrees(random_program(seed), (4,), (2, 3), (2, 1)), tmp_path / "well_formed.npz")


def test_a_value_from_another_trace_is_refused():
    kept = []

    def remembers(u):
        kept.append(u)
        return u + kept[0]

    trace(remembers, (4,))
    with pytest.raises(TraceError, match="earlier trace"):
        trace(remembers, (4,))
