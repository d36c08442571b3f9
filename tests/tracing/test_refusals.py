"""What cannot be traced is refused, with the user's line and what to write."""

import math
import operator

import numpy as np
import pytest
import scipy.sparse

from autoptx.tracing import TraceError, trace

D = np.ones((4, 4))
COLUMNS, RUN_TIME, N_AS_VALUE = "must stay independent", "only at run time", "used as a value"

MISTAKES = [
    (lambda u, dt: u if u[0] > 0 else -u, "np.where"),
    (lambda u, dt: u if dt else -u, "np.where"),
    (lambda u, dt: max(u, 0), "np.maximum"),
    (lambda u, dt: np.sin(u), "sin cannot be traced"),
    (lambda u, dt: np.fft.fft(u), "fft cannot be traced"),
    (lambda u, dt: u % 2, "remainder cannot be traced"),
    (lambda u, dt: u.cumsum(0), "no .cumsum"),
    (lambda u, dt: np.add(u, 1, where=u > 0), "where="),
    (lambda u, dt: math.exp(dt) * u, "in place of math's"),
    (lambda u, dt: u[dt], RUN_TIME),
    (lambda u, dt: u[u > 0], RUN_TIME),
    (lambda u, dt: u**dt, "exponent"),
    (lambda u, dt: 2**u, "exponent"),
    (lambda u, dt: np.exp(dt * D) @ u, r"dt \* \(A @ u\)"),
    (lambda u, dt: np.array([u, u]), "np.stack"),
    (lambda u, dt: np.asarray(u), "np.asarray out"),
    (lambda u, dt: u.sum(), COLUMNS),
    (lambda u, dt: u.mean(-1), COLUMNS),
    (lambda u, dt: u[:, :100], COLUMNS),
    (lambda u, dt: u[..., ::-1], COLUMNS),
    (lambda u, dt: u[None, :, 0], COLUMNS),
    (lambda u, dt: np.roll(u, 2, 1), COLUMNS),
    (lambda u, dt: np.flip(u), COLUMNS),
    (lambda u, dt: np.hstack([u, u]), COLUMNS),
    (lambda u, dt: np.pad(u, 1), COLUMNS),
    (lambda u, dt: u.reshape(2, -1), COLUMNS),
    (lambda u, dt: u.reshape(-1, 4), COLUMNS),
    (lambda u, dt: u @ D, "columns=0"),
    (lambda u, dt: u @ D[:1], COLUMNS),
    (lambda u, dt: u.T @ u, COLUMNS),
    (lambda u, dt: D @ u[0], COLUMNS),
    (lambda u, dt: u[:1] + u[:1].T, COLUMNS),
    (lambda u, dt: sum(u.T), COLUMNS),
    (lambda u, dt: u / u.shape[-1], N_AS_VALUE),
    (lambda u, dt: u if u.shape[1] == 5 else -u, N_AS_VALUE),
    (lambda u, dt: u * len(u[0]), N_AS_VALUE),
    (lambda u, dt: u + np.zeros(u.shape), N_AS_VALUE),
    (lambda u, dt: u + np.arange(u.shape[1]), N_AS_VALUE),
    (lambda u, dt: u * D[0], r"w\[:, None\]"),
    (lambda u, dt: u * 1j, "real numbers"),
    (lambda u, dt: (1e39 * D) @ u, "not finite in f32"),
    (lambda u, dt: D[:, :3] @ u, "3 is not 4"),
    (lambda u, dt: D @ u[:1], "4 is not 1"),
    (lambda u, dt: u + u[:3], "broadcast"),
    (lambda u, dt: u[4], "out of bounds"),
    (lambda u, dt: u.astype(int), "convert outside"),
    (lambda u, dt: u.astype("f2"), "convert outside"),
    (lambda u, dt: u & u, "comparisons"),
    (lambda u, dt: scipy.sparse.csr_array(D[:, :1]) * u, "with `@`"),
    (lambda u, dt: operator.iadd(u[0], 1), "out=u"),
    (lambda u, dt: operator.iadd(np.zeros((4, 1)), u), "zeros_like"),
]


@pytest.mark.parametrize("index", range(len(MISTAKES)))
def test_mistakes(index):
    function, advice = MISTAKES[index]
    line = rf"test_refusals.py:{function.__code__.co_firstlineno}, in <lambda>: `\(lambda"
    with pytest.raises(TraceError, match=line) as caught:
        trace(function, (4,), float, dtype="f32")
    caught.match(f"(?s)`: .*{advice}")


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda u: None, "NoneType"), (lambda u: (u, D), "no columns"), (lambda u: u.T, "last axis")],
)
def test_results(function, reason):
    with pytest.raises(TraceError, match=reason):
        trace(function, (4,))


def test_an_endless_loop_meets_the_limit():
    def endless(u):
        while True:
            u = u + 1

    with pytest.raises(TraceError, match=r"`u = u \+ 1`.*5,000 operations"):
        trace(endless, (4,))
