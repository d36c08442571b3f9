"""`Operator` on JAX's arrays."""

import gc
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse

from autoptx import Miss, Operator, UsageError
from tests.operator.conftest import A, Z, expected, require, whole_numbers

require("jax")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
from jax.experimental import sparse  # noqa: E402
from jax.sharding import AxisType, NamedSharding, PartitionSpec  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

from autoptx.arrays import jax as integration  # noqa: E402
from autoptx.arrays import jax_sharding  # noqa: E402

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)


def take_cpus_for_gpus(monkeypatch):
    monkeypatch.setattr(integration, "tuning_device", lambda: 0)
    monkeypatch.setattr(integration, "_stream", lambda _: 0)
    monkeypatch.setattr(integration, "_address", lambda buffer: np.asarray(buffer).ctypes.data)
    jax_sharding.register_lowering(
        integration._multiply, integration._on_gpu, "cpu", calls_back=True
    )


@pytest.fixture
def put(machine, monkeypatch):
    """Puts an array on the GPU. For the interpreter, JAX's CPU gets the GPU's callback."""
    if machine.is_real:
        if jax.default_backend() != "gpu":
            pytest.skip("needs a CUDA build of JAX")
        yield jnp.asarray
        return
    take_cpus_for_gpus(monkeypatch)
    with jax.default_device(jax.devices("cpu")[0]):
        yield jnp.asarray
    jax_sharding.register_lowering(
        integration._multiply, integration._elsewhere, "cpu", calls_back=False
    )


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


@pytest.mark.parametrize("on_miss", ["tune", "library"])
def test_a_complex_a_is_transposed_and_not_conjugated(put, on_miss):
    op, host = Operator(put(Z), on_miss=on_miss), whole_numbers(5, 2) * (1 + 2j)
    same(op @ put(host[:3].real), Z @ host[:3].real)
    same(jax.vjp(op, put(host[:3]))[1](put(host))[0], Z.T @ host)
    with pytest.raises(UsageError, match="A is complex"):
        op @ put(np.ones(3, "f2"))


def test_an_operator_may_be_an_argument_of_jit(put):
    traced, b = [], put(whole_numbers(3, 3))
    function = jax.jit(lambda model, x: traced.append(1) or model["op"] @ x)
    for a in (A[:3], A[:3], A[2:]):
        same(function({"op": Operator(a)}, b), a @ whole_numbers(3, 3))
    same(function({"op": Operator(A[2:]).T}, b), A[2:].T @ whole_numbers(3, 3))
    assert len(traced) == 3


def test_sparse_arrays_are_read_as_a_or_refused_with_the_way_out():
    padded, batched = sparse.BCOO.fromdense(A, nse=14), sparse.BCOO.fromdense(A, n_batch=1)
    for a, wanted in ((padded, A), (batched, A), (sparse.BCSR.fromdense(Z), Z)):
        np.testing.assert_array_equal(Operator(a, on_miss="library") @ np.eye(3), wanted)
    with pytest.raises(UsageError, match="todense"):
        Operator(sparse.COO.fromdense(A))


@pytest.mark.parametrize("machine", ["interpreter"], indirect=True)
@pytest.mark.parametrize("on_miss", ["tune", "library"])
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_each_device_multiplies_its_own_columns(put, machine, monkeypatch, kind, on_miss):
    launch, turn = machine._launch, threading.Lock()

    def in_turn(*arguments):
        with turn:
            launch(*arguments)

    def check(function, host, spec, wanted, columns):
        machine.launches.clear()
        same(c := function(jax.device_put(host, NamedSharding(mesh, spec))), wanted)
        assert [each.n for each in machine.launches] == (columns if on_miss == "tune" else [])
        return c.addressable_shards[0].data.shape

    monkeypatch.setattr(machine, "_launch", in_turn)
    mesh = jax.make_mesh((4,), ("x",), (kind,), devices=jax.devices("cpu"))
    a, b, across, down = (
        A.T[:, :4],
        whole_numbers(4, 32),
        PartitionSpec(None, "x"),
        PartitionSpec("x"),
    )
    op = Operator(a, on_miss=on_miss)
    assert check(op, b, across, a @ b, [8] * 4) == (3, 8)
    assert check(op, b, down, a @ b, [32] * 4) == (3, 32)
    with jax.set_mesh(mesh):
        mapped = jax.jit(jax.shard_map(op, in_specs=across, out_specs=across))
        assert check(mapped, b, across, a @ b, [8] * 4) == (3, 8)
        gradient = jax.jit(jax.grad(lambda x: ((x @ op.T) ** 2).sum()))
        assert check(gradient, b.T, down, 2 * b.T @ a.T @ a, [8] * 8) == (8, 4)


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
