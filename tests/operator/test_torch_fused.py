"""`fuse` on PyTorch's tensors."""

from collections import namedtuple

import numpy as np
import pytest
import scipy.special

from autoptx import UsageError, fuse, scatter_add
from tests.operator.conftest import A, require, whole_numbers
from tests.operator.test_fused import G, U, slow_if_whole, step, two
from tests.operator.test_fused_indices import INDEX, X, assemble

require("torch")

import torch  # noqa: E402

from tests.operator import test_torch  # noqa: E402
from tests.operator.test_torch import same  # noqa: E402

put = test_torch.put


def curved(u, g, dt):
    x = np.where(g[0] > 1.5, np.tanh(A @ u / 9), scipy.special.erf(g[1] / 4)) * A[:, :1]
    return np.maximum(A.T @ x, -abs(u[1]) - 0.1) * dt + (u + 1) ** 1.5 / np.sqrt(np.exp(u))


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_types_out_and_bind(put, machine, dtype):
    fused = fuse(two)
    u, g = (put(x).to(getattr(torch, dtype)) for x in (U, G))
    with torch.autocast(u.device.type, torch.float16):
        results = fused(u, g)
    assert len(machine.tuned) == 1 and results[0].dtype == u.dtype
    assert fused(u, g, out=results) is results
    fused.bind(u, g, out=results)()
    for result, wanted in zip(results, two(U, G), strict=True):
        same(result, wanted)
        assert result._version == 2


def test_gradients_in_both_modes_and_vmap(put, machine):
    fused = fuse(curved)
    given = [put(x, requires_grad=True) for x in (U[:, :2] + 0.1, G[..., :2], np.array(0.5))]
    wanted = curved(U[:, :2] + 0.1, G[..., :2], 0.5)
    np.testing.assert_allclose(fused(*given).detach().cpu(), wanted)
    assert torch.autograd.gradcheck(
        fuse(curved, on_miss="library"), given, check_forward_ad=True, fast_mode=True
    )
    batch = torch.vmap(fuse(step), (0, None))(put(np.stack([U, 2 * U])), put(G))
    same(batch, [step(U, G), step(2 * U, G)])
    out = put(0 * U)
    fuse(step)(u := put(U.T.copy(), requires_grad=True).T, put(G), out=out)
    assert out.requires_grad and fuse(step)(u, put(G)).stride() == u.stride()
    assert not machine.tuned
    with pytest.raises(UsageError, match="requires grad"):
        fuse(step).bind(u, put(G), out=put(U))


def test_compiled_code_launches_the_kernels_for_any_n_and_number(put, machine):
    machine.seconds, graphs = slow_if_whole, []
    fused = fuse(step, n="1..20")

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    call = torch.compile(
        lambda u, g, dt: fused(u + 1, g=g, dt=dt) * 2, fullgraph=True, backend=backend
    )
    for n in range(4, 9):
        u, g = whole_numbers(3, n), whole_numbers(2, 5, n)
        same(call(put(u), put(g), n / 2), 2 * step(u + 1, g, n / 2))
    assert len(graphs) == 2 and (machine.is_real or len(machine.launches) == 10)


Pair = namedtuple("Pair", ["first", "second"])


class Model(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    @fuse(columns=0, on_miss="library")
    def layer(self, x, flip):
        return Pair(self.scale * x @ A.T, -x if flip else x)

    def forward(self, x):
        pair = self.layer(x, True)
        return pair.first.sum(1) + pair.second[:, 0]


def test_compiled_methods_notice_new_attributes_and_have_gradients(put):
    first, second, x = Model(1.0), Model(2.0), put(U.T.copy())
    call = compiled(lambda model, x: model(x))
    for model, scale in ((first, 1.0), (second, 2.0), (first, 3.0)):
        model.scale = scale
        same(call(model, x), scale * (A @ U).sum(0) - U[0])
    call(first, x.requires_grad_()).sum().backward()
    same(x.grad, np.tile(3 * A.sum(0) - [1, 0, 0], (8, 1)))


def test_compiled_out_and_export(put):
    fused, u = fuse(step, on_miss="library"), put(U)
    compiled(lambda u, g: fused(u, g, 2, out=u))(u, put(G))
    same(u, step(U, G, 2))
    exported = torch.export.export(Model(2.0), (x := put(U.T.copy()),))
    assert "autoptx.fused" in exported.graph_module.code
    exported.module()(x.requires_grad_()).sum().backward()
    same(x.grad[0], 2 * A.sum(0) - [1, 0, 0])


def test_indices_eagerly_compiled_and_with_gradients(put, machine):
    fused, wanted = fuse(assemble), assemble(X, INDEX, G)
    x, index, g = put(X), put(INDEX), put(G)
    same(fused(x, index, g), wanted)
    counts = fuse(lambda x, index, size: scatter_add(x[index], index, size), on_miss="library")
    call = compiled(lambda size: (fused(x, index, g), counts(x, index, size)))
    for size in (11, 12, 13):
        results = call(size)
        same(results[0], wanted)
        same(results[1], scatter_add(x[index], index, size).cpu().numpy())
    fused(x.requires_grad_(), index, g).sum().backward()
    same(x.grad, assemble(np.ones(11), INDEX, G))
    index[0, 0] = -1
    with pytest.raises(UsageError, match="must lie in"):
        fused(x, index, g)
