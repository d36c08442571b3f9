"""`Operator` on PyTorch's tensors."""

import copy
import gc
import importlib
import shutil
import sys

import numpy as np
import pytest
import scipy.sparse

from autoptx import MatrixError, Miss, Operator, UsageError, open_cache
from autoptx.arrays.libraries.torch import TorchLibrary
from tests.cache.samples import run_python
from tests.operator.conftest import A, Z, expected, require, whole_numbers

require("torch")

import torch  # noqa: E402


@pytest.fixture
def put(machine, monkeypatch):
    """Puts an array on the GPU. For the interpreter, tensors on the host pass for that."""
    if machine.is_real and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    if not machine.is_real:
        view = TorchLibrary.view
        monkeypatch.setattr(
            TorchLibrary, "view", lambda *args: view(*args)._replace(on_gpu=True, device=0)
        )
        monkeypatch.setattr(TorchLibrary, "stream_getter", lambda *_: lambda: machine.stream)
    yield lambda x, **more: torch.tensor(x, device="cuda" if machine.is_real else "cpu", **more)
    torch.compiler.reset()


def same(tensor, wanted):
    host = tensor.detach().cpu()
    np.testing.assert_array_equal(host if host.is_complex() else host.double(), wanted, "", False)
    assert tensor.shape == np.shape(wanted)


@pytest.mark.parametrize("on_miss", ["tune", "library"])
@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "int8", "uint8", "complex64"]
)
def test_every_type(put, machine, dtype, on_miss):
    op, host = Operator(A, on_miss=on_miss), whole_numbers(3, 2, 4)
    host = host + 1j * host[::-1] if dtype == "complex64" else host
    b = put(host).to(getattr(torch, dtype))
    c = op(b)
    assert c.dtype == (torch.int32 if "int" in dtype else b.dtype) and c.device == b.device
    same(c, expected(host))
    assert op(b, out=c, alpha=2, beta=-3) is c
    same(c, -expected(host))
    assert len(machine.tuned) == (2 if on_miss == "tune" else 0)


def test_views_keep_their_order(put, op):
    host = whole_numbers(8, 3)
    b = put(host)
    assert (op @ b.T).stride() == (1, 5)
    same(op @ b.T, expected(host.T))
    same(op @ b[:3, 1], expected(host[:3, 1]))
    same(torch.matmul(op, b[0]), expected(host[0]))
    same(op @ b.T[:, ::2], A @ host.T[:, ::2])
    z = put(1j * host.T)
    same(op @ z, 1j * A @ host.T)
    same(op @ z.conj(), -1j * A @ host.T)
    same(op @ z.conj().imag, -A @ host.T)
    with pytest.raises(UsageError, match="resolve_conj"):
        op.bind(z.conj(), op @ z)


@pytest.mark.parametrize("a", [A, Z], ids=["real", "complex"])
@pytest.mark.parametrize("kind", ["float64", "complex128"])
def test_gradients_of_both_modes_and_two_orders(put, a, kind):
    op, b = Operator(a), put(whole_numbers(3, 2).astype(kind), requires_grad=True)
    checks = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(op, b, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(lambda x: (op @ x) ** 2, b, **checks)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (1, 0, 2)])
def test_a_gradient_keeps_the_layout_that_it_arrives_in(put, op, monkeypatch, order):
    monkeypatch.setattr(TorchLibrary, "copy", None)
    b = put(whole_numbers(2, 3, 4), requires_grad=True)
    host = whole_numbers(2, 5, 4)
    arriving = put(host.transpose(order).copy()).permute(np.argsort(order).tolist())
    (gradient,) = torch.autograd.grad(op(b, alpha=2, axis=1), b, arriving)
    same(gradient, 2 * A.T @ host)
    assert gradient.permute(order).is_contiguous()


def test_backward_outlives_the_operator(put):
    b = put(whole_numbers(3, 4), requires_grad=True)
    loss = (Operator(A) @ b).sum()
    gc.collect()
    loss.backward()
    same(b.grad, expected(np.ones((5, 4)), A.T))


def test_gradients_through_out_and_factors(put, op):
    b, old = (put(whole_numbers(rows, 4), requires_grad=True) for rows in (3, 5))
    op(b, out=1 * old, alpha=2, beta=3).sum().backward()
    same(b.grad, 2 * expected(np.ones((5, 4)), A.T))
    same(old.grad, np.full((5, 4), 3))


def test_a_write_that_autograd_cannot_see_is_never_silent(put, op, machine):
    b, c = put(whole_numbers(3, 4)), put(whole_numbers(5, 4))
    weight = put(2.0, requires_grad=True)
    op(b, c)
    kernel = open_cache().find(A, 4, gpu=machine.card.gpu)
    kernel(b, c)
    for write in (op.bind(b, c), lambda: op(b, c), lambda: kernel(b, c)):
        loss = (weight * c).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    for call in (op.bind, kernel):
        with pytest.raises(UsageError, match="b requires grad"):
            call(b.requires_grad_(), c)


def test_function_transforms(put, op):
    host = whole_numbers(4, 3, 2)
    b = put(host)
    same(torch.vmap(op)(b), A @ host)
    same(torch.vmap(op, in_dims=2)(b.transpose(0, 1)), A @ host.transpose(2, 1, 0))
    same(torch.func.jacrev(op)(b[0, :, 0]), A)
    same(torch.func.jacfwd(op)(b[0, :, 0]), A)
    same(torch.func.hessian(lambda x: (op @ x).square().sum())(b[0, :, 0]), 2 * A.T @ A)


@pytest.mark.parametrize("by_column", [False, True])
def test_the_custom_op(put, op, by_column):
    b = put(whole_numbers(4, 3)).T if by_column else put(whole_numbers(3, 2, 2))
    op(b)
    torch.library.opcheck(torch.ops.autoptx.multiply, (b.requires_grad_(), op._name, 0, 0, 1.0))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_with_no_graph_break(put, op, dynamic):
    def function(b, c):
        op(b, out=c, alpha=2, beta=1)
        return op.T @ (op @ (b + 1)) + torch.vmap(lambda x: x @ op, 1, 1)(c.detach())

    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for n in (4, 6):
        host = whole_numbers(3, n)
        b, c = put(host, requires_grad=True), put(np.ones((5, n)))
        result = compiled(b, c)
        same(c, 2 * A @ host + 1)
        same(result, A.T @ A @ (host + 1) + A.T @ (2 * A @ host + 1))
        result.sum().backward()
        same(b.grad, A.T @ A @ np.ones((3, n)))


def test_compiled_forward_mode_keeps_its_tangent(put, op):
    b = put(whole_numbers(3, 4))
    pushed = torch.compile(lambda x: torch.func.jvp(op, (x,), (x,))[1], backend="aot_eager")(b)
    same(pushed, expected(whole_numbers(3, 4)))


FIRST_CALL_IS_COMPILED = """
import sys, autoptx
op = autoptx.Operator([[1, 2], [3, 4], [5, 6]], on_miss="library")
assert not {"torch", "jax", "cupy"} & set(sys.modules)
import torch
compiled = torch.compile(lambda b: op @ b, fullgraph=True, backend=sys.argv[1])
torch._dynamo.config.error_on_recompile = True
print(compiled(torch.ones(2)).tolist(), compiled(torch.zeros(2)).tolist())
"""


def test_the_first_call_may_be_a_compiled_one():
    backend = "inductor" if shutil.which("g++") else "aot_eager"
    assert run_python(FIRST_CALL_IS_COMPILED, backend) == "[3.0, 7.0, 11.0] [0.0, 0.0, 0.0]\n"


def test_a_on_any_device_dense_or_sparse_and_copied(put):
    a, host = put(A), whole_numbers(3, 4)
    with pytest.warns(UserWarning, match="no gradient"):
        trained = Operator(torch.nn.Parameter(a))
    ops = [trained, copy.deepcopy(trained), *map(Operator, (a, a.bfloat16(), a.to_sparse()))]
    a.zero_()
    for op in ops:
        same(op @ put(host), expected(host))


@pytest.mark.parametrize("dtype", ["float64", "float16", "complex64"])
def test_the_library_keeps_nan_in_its_rows(put, dtype):
    host = whole_numbers(3, 4)
    host[0, 1] = np.nan
    c = Operator(A, on_miss="library") @ put(host).to(getattr(torch, dtype))
    same(c.real, scipy.sparse.csr_array(A) @ host)


def test_the_library_multiplies_as_exactly_as_a_kernel(put, request):
    torch.set_float32_matmul_precision("medium")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    op, b = Operator(np.ones((64, 8192)), on_miss="library"), put(np.ones((8192, 64)))
    same(op @ (b + 2**-11).float(), np.full((64, 64), 8196))
    b[4096:] = -1
    same(op @ (1024 * b).half(), np.zeros((64, 64)))  # half of the sum overflows f16
    assert torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
    with pytest.raises(UsageError, match="not a whole number"):
        Operator([[0.5]], on_miss="library") @ put([1], dtype=torch.uint8)


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("shape", [(3,), (3, 3), (3, 3, 3)])
def test_either_side_means_matmul(put, wrap, shape):
    a, host = A[:3], whole_numbers(*shape)
    op = Operator(a)
    every = wrap(lambda x: (op @ x, torch.matmul(op, x), x @ op, x.matmul(op), x @ op.T))
    wanted = a @ host, a @ host, host @ a, host @ a, host @ a.T
    for result, expectation in zip(every(put(host)), wanted, strict=True):
        same(result, expectation)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_autocast_gives_the_types_that_matmul_gives(put, op, wrap):
    def products(a, x, wide):
        return a @ x, x.T @ a.T, a @ x.half(), wide @ x.double()

    b, a, complex_op = put(whole_numbers(3, 4)).float().requires_grad_(), put(A), Operator(Z)
    with torch.autocast(b.device.type, torch.bfloat16):
        ours, theirs = wrap(products)(op, b, op), products(a.float(), b, a)
        others = wrap(lambda x: (op(x, alpha=2), op(x, x.new_zeros(5, 4)), complex_op @ x))(b)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert [c.dtype for c in others] == [torch.bfloat16, torch.float32, torch.complex64]
    torch.testing.assert_close(*(torch.autograd.grad(c[0].sum(), b) for c in (ours, theirs)))


@pytest.mark.parametrize("a", [A, Z], ids=["real", "complex"])
def test_a_compiled_gradient(put, a):
    op, host = Operator(a), whole_numbers(3, 4)
    gradient = compiled(torch.func.grad(lambda x: ((op @ x) * (op @ x).conj()).real.sum()))
    same(gradient(put(host)), 2 * (a.conj().T @ a @ host).real)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")  # PyTorch's own
def test_unusual_tensors_are_read_as_a_or_refused_with_the_way_out():
    a, z = torch.tensor(A), torch.tensor(Z)
    repeated = torch.sparse_coo_tensor([[0, 0], [0, 0]], torch.tensor([100, 100]).char())
    given = [
        (a.to_sparse(1), A),
        (a.to_sparse_bsr((1, 3)), A),
        (torch.quantize_per_tensor(a.float(), 0.5, 3, torch.qint8), A),
        (a.to(torch.float8_e4m3fn), A),
        (repeated, [[200]]),
        (z.conj(), Z.conj()),
        (z.conj().imag, -Z.imag),
        (z.to_sparse_csr(), Z),
    ]
    for tensor, wanted in given:
        same(Operator(tensor, on_miss="library") @ torch.eye(tensor.shape[1]), wanted)
    with pytest.raises(MatrixError, match=r"MaskedTensor: pass a plain tensor"):
        Operator(torch.masked.masked_tensor(a, a > 0))
    with pytest.raises(MatrixError, match="outside the transformed function"):
        torch.vmap(lambda each: Operator(each) @ each[0])(a[None])


@pytest.mark.filterwarnings("error")
def test_the_librarys_sparse_product_gives_no_warning(put):
    was_always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)  # or an earlier test would have used the warning up
    try:
        same(Operator(A, on_miss="library") @ put(np.ones(3)), A.sum(1))
    finally:
        torch.set_warn_always(was_always)


def test_an_old_pytorch_is_refused_only_where_it_is_used(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.1+cu128")
    monkeypatch.delitem(sys.modules, "autoptx.arrays.torch", raising=False)
    np.testing.assert_array_equal(Operator(A, on_miss="library") @ np.ones(3), A.sum(1))
    with pytest.raises(UsageError, match=r"needs PyTorch 2\.9 or later, and this is 2\.8\.1"):
        importlib.import_module("autoptx.arrays.torch")


def test_a_compiler_that_cannot_tell_the_sides_apart_is_refused(put, op, monkeypatch):
    monkeypatch.setattr("autoptx.arrays.torch_compile.TELLS_SIDES_APART", False)
    with pytest.raises(Exception, match=r"write `torch\.matmul`"):
        compiled(lambda x: x @ op)(put(np.ones(5)))


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_an_alpha_of_one_and_a_beta_of_zero_get_their_gradients(put, op, wrap):
    host, old = whole_numbers(3, 4), whole_numbers(5, 4)
    alpha, beta = put(1.0, requires_grad=True), put(0.0, requires_grad=True)
    c = wrap(lambda b, c: op(b, c + 0, alpha, beta))(put(host), put(old))
    same(c, A @ host)
    c.sum().backward()
    assert (alpha.grad, beta.grad) == ((A @ host).sum(), old.sum())
    same(op(put(host), put(np.nan * old), alpha, beta), A @ host)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_f16_is_rounded_only_after_the_factors(put, wrap):
    op, b = Operator([[512, 512]]), put([256.0, 256], dtype=torch.float16, requires_grad=True)
    same(c := wrap(lambda x: op(x, alpha=2**-10))(b), [256])
    same(wrap(lambda x, y: op(x, y + 0, 2**-10, 1))(b, c.detach()), [512])
    same(wrap(lambda x, factor: op(x, alpha=factor))(b, put(2.0**-10)), [256])
    c.backward(256 * torch.ones_like(c))
    same(b.grad, [128, 128])


@pytest.mark.parametrize("machine", ["interpreter"], indirect=True)
def test_compiled_code_keeps_no_kernel_of_a_dropped_operator(put, machine):
    op, b = Operator(A), put(whole_numbers(3, 4), requires_grad=True)
    loss = compiled(lambda op, x: op @ x)(op, b).sum()
    del op
    gc.collect()
    assert not machine.modules
    loss.backward()
    same(b.grad, A.T @ np.ones((5, 4)))


def test_a_tensor_on_the_host_is_for_the_library_only():
    with pytest.raises(UsageError, match="b is not on a GPU"):
        Operator(A) @ torch.ones(3)
    same(Operator(A, on_miss="library") @ torch.ones(3), A.sum(1))


@pytest.mark.gpu
@pytest.mark.parametrize("machine", ["hardware"], indirect=True)
def test_a_graph_replays_and_never_tunes(put, op, machine):
    b, c = put(whole_numbers(3, 1000)), put(whole_numbers(5, 1000))
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(Miss, match="once before"):
        op @ (b + 1)
    step = op.bind(b, c)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
        whole, narrow = op @ b, op @ b[:, :9]
    b.add_(1)
    graph.replay()
    for result in (c, whole, narrow):
        same(result, expected(whole_numbers(3, 1000) + 1)[:, : result.shape[1]])
    assert len(machine.tuned) == 1
