"""`fuse` on JAX's arrays."""

import numpy as np
import pytest
import scipy.special

from autoptx import UsageError, fuse
from tests.operator.conftest import A, require
from tests.operator.test_fused import G, U, slow_if_whole, step, two
from tests.operator.test_fused_indices import INDEX, Q, X, assemble

require("jax")

import jax  # noqa: E402
from jax.interpreters import mlir  # noqa: E402
from jax.sharding import AxisType, NamedSharding, PartitionSpec  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

from autoptx.arrays.fused import jax as integration  # noqa: E402
from tests.operator import test_jax  # noqa: E402
from tests.operator.test_jax import same  # noqa: E402

operator_put = test_jax.put


@pytest.fixture
def put(operator_put, machine):
    """For the interpreter, JAX's CPU gets the GPU's callback."""
    if not machine.is_real:
        mlir.register_lowering(integration._fused, integration._lower_on_gpu, "cpu")
    yield operator_put
    mlir.register_lowering(integration._fused, mlir.lower_fun(integration._by_jax), "cpu")


@pytest.mark.parametrize("seconds", [lambda _: 1e-6, slow_if_whole], ids=["fused", "cut"])
def test_eager_and_jit_launch_kernels(put, machine, seconds):
    machine.seconds = seconds
    fused, u, g = fuse(step), put(U), put(G)
    same(fused(u, g, 2), step(U, G, 2))
    searches = len(machine.tuned)
    same(jax.jit(lambda u: fused(u, g, dt=3))(u), step(U, G, 3))
    assert len(machine.tuned) == searches > 0
    same(jax.jit(fused)(u, g[..., :1], 4.0), step(U, G[..., :1], 4))
    assert machine.is_real or len(machine.launches) == (6 if seconds is slow_if_whole else 3)
    with pytest.raises(UsageError, match="cannot be written to"):
        fused(u, g, out=u)


def test_gradients_and_vmap(put):
    def curved(u, g, dt):
        return np.where(g > 1.5, np.tanh(A @ u / 9), scipy.special.erf(g / 4)) * A[:, :1] * dt

    fused = fuse(curved, on_miss="library")
    np.testing.assert_allclose(fused(put(U), put(G), 0.5), curved(U, G, 0.5))
    check_grads(jax.jit(fused), (put(U), put(G), put(0.5)), 1)
    first, second = jax.vmap(fuse(two, on_miss="library"), (1, None))(
        put(np.stack([U, -U], 1)), put(G)
    )
    same(first, [two(U, G)[0], two(-U, G)[0]])
    same(second, [U.sum(0), -U.sum(0)])


@pytest.mark.parametrize("machine", ["interpreter"], indirect=True)
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_columns(put, kind):
    mesh = jax.make_mesh((4,), ("x",), (kind,), devices=jax.devices("cpu"))
    u = jax.device_put(U, NamedSharding(mesh, PartitionSpec(None, "x")))
    g = jax.device_put(G, NamedSharding(mesh, PartitionSpec(None, None, "x")))
    same(jax.jit(fuse(step))(u, g), step(U, G))


def test_indices_under_jit_and_grad(put):
    fused, wanted = fuse(assemble), assemble(X, INDEX, G)
    x, index, g = put(X), put(INDEX), put(G)
    same(jax.jit(lambda x: fused(x, index, g))(x), wanted)
    same(jax.grad(lambda x: fused(x, index, g).sum())(x), assemble(np.ones(11), INDEX, G))
    same(fuse(lambda q, index: q[index], columns=0)(put(Q.T), index), Q.T[INDEX])
    with pytest.raises(UsageError, match="must lie in"):
        fused(x, index - 1, g)
