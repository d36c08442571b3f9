"""Makes an operator's product known to PyTorch's autograd, `torch.func` and `torch.compile`."""

from typing import Any

import torch
from torch.autograd import forward_ad

from autoptx.gpu.arrays import View, library_of
from autoptx.integrations import columns
from autoptx.integrations.product import Product

_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_transforms_active = torch._C._are_functorch_transforms_active
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_jit_tracing = torch._C._is_tracing

# Compiled code holds only a product's name, so a product that has been traced is kept.
_traced: set[Product] = set()


def apply(product: Product, b: torch.Tensor, out: Any, alpha: float, beta: float) -> torch.Tensor:
    """Launch at once if PyTorch need not see the product, which is far quicker."""
    if _is_watched(b) or (out is not None and isinstance(out, torch.Tensor) and _is_watched(out)):
        return _combine(_Multiply.apply(b, product), out, alpha, beta)
    if out is None:
        return product.new(b, alpha)
    product.plan(b, out, alpha, beta).run(b, out, alpha, beta)
    torch.autograd.graph.increment_version(out)
    return out


def apply_in_compiler(name: str, b: torch.Tensor, out: Any, alpha: float, beta: float) -> Any:
    """What `torch.compile` traces. It cannot trace a forward-mode rule, and would drop tangents."""
    if forward_ad._current_level >= 0:
        return _combine(_multiply_eagerly(b, name), out, alpha, beta)
    return _combine(torch.ops.autoptx.multiply(b, name), out, alpha, beta)


def bind(product: Product, b: torch.Tensor, out: Any, alpha: float, beta: float) -> Any:
    for name, array in (("b", b), ("out", out)):
        library_of(type(array)).refuse_if_differentiated(name, array)
    run = product.plan(b, out, alpha, beta).bind(b, out, alpha, beta)
    written, increment_version = (out,), torch._C._increment_version

    def step() -> None:
        run()
        increment_version(written)

    return step


def _is_watched(tensor: torch.Tensor) -> bool:
    """Whether autograd, a transform, a tracer or a subclass must see what is done to it."""
    return bool(
        type(tensor) not in _PLAIN_TYPES
        or (tensor.requires_grad and torch.is_grad_enabled())
        or forward_ad._current_level >= 0
        or _transforms_active()
        or _count_dispatch_modes()
        or _is_jit_tracing()
    )


def _combine(c: torch.Tensor, out: Any, alpha: float, beta: float) -> torch.Tensor:
    if not (c.is_floating_point() or c.is_complex()):
        alpha, beta = columns.whole_factors(alpha, beta)
    if alpha != 1:
        c = alpha * c
    if out is None:
        return c
    columns.check_output(_describe(out), _describe(c))
    return out.copy_(c + beta * out if beta != 0 else c)


def _describe(tensor: torch.Tensor) -> View:
    return View(0, tuple(tensor.shape), tensor.stride(), str(tensor.dtype).removeprefix("torch."))


@torch.library.custom_op("autoptx::multiply", mutates_args=(), tags=[torch.Tag.needs_exact_strides])
def _multiply(b: torch.Tensor, name: str) -> torch.Tensor:
    return Product.named[name].new(b)


@_multiply.register_fake
def _empty_result(b: torch.Tensor, name: str) -> torch.Tensor:
    _traced.add(product := Product.named[name])
    c = columns.result_of(product.shape, _describe(b))
    return b.new_empty_strided(c.shape, c.strides, dtype=getattr(torch, c.type_name))


def _keep_product(ctx: Any, inputs: tuple[Any, str], output: Any) -> None:
    ctx.product = Product.named[inputs[1]]


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
    # A gradient has whatever strides autograd gave it: that of a sum has only zeros.
    return _multiply(gradient.contiguous(), ctx.product.transpose.name), None


def _batched(b: torch.Tensor, axis: int) -> torch.Tensor:
    """b with the axis that `vmap` maps over as its second, where it is just more columns."""
    return b.movedim(axis, 1).contiguous()


_multiply.register_autograd(_backward, setup_context=_keep_product)
_multiply.register_vmap(lambda _, axes, b, name: (_multiply(_batched(b, axes[0]), name), 1))


class _Multiply(torch.autograd.Function):
    """Adds what a custom op cannot have: forward mode, and gradients under `torch.func`."""

    @staticmethod
    def forward(b: torch.Tensor, product: Product) -> torch.Tensor:
        return _multiply(b, product.name)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, Product], output: Any) -> None:
        ctx.product = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _Multiply.apply(gradient.contiguous(), ctx.product.transpose), None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, _: None) -> torch.Tensor:
        return _Multiply.apply(tangent.contiguous(), ctx.product)

    @staticmethod
    def vmap(info: Any, axes: Any, b: torch.Tensor, product: Product) -> tuple[torch.Tensor, int]:
        return _Multiply.apply(_batched(b, axes[0]), product), 1


@torch.compiler.disable
def _multiply_eagerly(b: torch.Tensor, name: str) -> torch.Tensor:
    return _Multiply.apply(b, Product.named[name])
