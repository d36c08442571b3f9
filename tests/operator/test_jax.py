"""`Operator` on JAX's arrays."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse

from autoptx import Miss, Operator, UsageError
from tests.operator.conftest import A, expected, require, whole_numbers

require("jax")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
from jax.interpreters import mlir  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

from autoptx.arrays import jax as integration  # noqa: E402

jax.config.update("jax_enable_x64", True)


def lower_on_cpu_with(function):
    rule = mlir.lower_fun(function, multiple_results=False)
    mlir.register_lowering(integration._multiply, rule, platform="cpu")


@pytest.fixture
def put(machine, monkeypatch):
    """Puts an array on the GPU. For the interpreter, JAX's CPU gets the GPU's callback."""
    if machine.is_real:
        if jax.default_backend() != "gpu":
            pytest.skip("needs a CUDA build of JAX")
        yield jnp.asarray
        return
    monkeypatch.setattr(integration, "_first_gpu", lambda: 0)
    monkeypatch.setattr(integration, "_stream", lambda _: 0)
    monkeypatch.setattr(integration, "_address", lambda buffer: np.asarray(buffer).ctypes.data)
    lower_on_cpu_with(integration._on_gpu)
    with jax.default_device(jax.devices("cpu")[0]):
        yield jnp.asarray
    lower_on_cpu_with(integration._elsewhere)


def same(array, wanted):
    assert isinstance(array, jax.Array) and array.shape == np.shape(wanted)
    np.testing.assert_array_equal(np.asarray(array).astype(complex), wanted)


@pytest.mark.parametrize("on_miss", ["tune", "library"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int8", "complex128"])
def test_every_type(put, machine, dtype, on_miss):
    op, host = Operator(put(A), on_miss=on_miss), whole_numbers(3, 2, 4)
    host = host + 1j * host[::-1] if dtype == "complex128" else host
    c = op(put(host).astype(dtype), alpha=2)
    assert c.dtype == ("int32" if dtype == "int8" else dtype)
    same(c, 2 * expected(host))
    assert len(machine.tuned) == (on_miss == "tune")


def test_under_jit_with_transposes_loops_and_no_columns(put, op):
    host = whole_numbers(4, 3)
    same(jax.jit(lambda x: (op @ x.T).T + 1)(put(host)), host @ A.T + 1)
    thrice = jax.lax.fori_loop(0, 3, lambda _, x: op.T @ (op @ x), put(host.T))
    same(thrice, np.linalg.matrix_power(A.T @ A, 3) @ host.T)
    same(op @ put(host.T[:, :0]), np.zeros((5, 0)))
    with jax.disable_jit():
        same(op @ put(host.T), A @ host.T)


def test_gradients_of_both_modes_and_two_orders(put, op):
    check_grads(jax.jit(lambda x: jnp.sin(op @ x)), (put(whole_numbers(3, 2)),), order=2)


def test_vmap_and_jacobians(put, op):
    host = whole_numbers(4, 3, 2)
    same(jax.vmap(op)(put(host)), A @ host)
    same(jax.jacrev(op)(put(host[0, :, 0])), A)
    same(jax.jacfwd(op)(put(host[0, :, 0])), A)


def test_the_library_keeps_nan_in_its_rows(put):
    host = whole_numbers(3, 4)
    host[0, 1], host[1, 2] = np.nan, np.inf
    same(Operator(A, on_miss="library") @ put(host), scipy.sparse.csr_array(A) @ host)
    same(Operator(A + 5, on_miss="library") @ put(host[:, 0]), (A + 5) @ host[:, 0])
    with pytest.raises(UsageError, match="not a whole number"):
        Operator(A / 2, on_miss="library") @ put(np.ones(3, "i1"))


@pytest.mark.parametrize("shape", [(3,), (3, 3), (3, 3, 3)])
def test_either_side_means_matmul(put, shape):
    a, host = A[:3], whole_numbers(*shape)
    same(Operator(a) @ put(host), a @ host)
    same(jax.jit(lambda x: x @ Operator(a))(put(host)), host @ a)


def test_alpha_may_be_traced_and_f16_is_rounded_after_it(put, op):
    host = whole_numbers(3, 4)
    assert jax.grad(lambda alpha: op(put(host), alpha=alpha).sum())(1.0) == (A @ host).sum()
    same(Operator([[512, 512]])(put(np.full(2, 256, "f2")), alpha=2**-10), [256])


@pytest.mark.parametrize("machine", ["interpreter"], indirect=True)
def test_a_dropped_operator_is_unloaded(put, machine):
    op, b = Operator(A), put(whole_numbers(3, 4))
    jax.block_until_ready([op @ b, jax.grad(lambda x, op=op: (op @ x).sum())(b)])
    assert machine.modules
    family = weakref.ref(op._family)
    del op
    gc.collect()
    (b + 1).block_until_ready()  # JAX drops its callbacks only when it next runs something
    gc.collect()
    assert not family() and not machine.modules


def test_mistakes_are_named(put, op):
    b = put(whole_numbers(3, 4))
    with pytest.raises(UsageError, match="needs 3 on axis 0"):
        op @ b.T
    for call in (op, op.bind):
        with pytest.raises(UsageError, match="cannot be written to"):
            call(b, b)
    with pytest.raises(Miss):
        Operator(A, on_miss="raise") @ b


def test_an_array_on_the_host_is_for_the_library_only():
    b = jax.device_put(np.ones(3), jax.devices("cpu")[0])
    with pytest.raises(UsageError, match="b is not on a GPU"):
        Operator(A) @ b
    same(Operator(A, on_miss="library") @ b, A.sum(1))
