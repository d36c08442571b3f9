"""Makes an operator's product known to PyTorch's autograd, `torch.func` and tracers."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from autoptx.arrays import columns, eager
from autoptx.arrays.family import TRANSPOSED, Family, Recipe, real_factor
from autoptx.arrays.launcher import whole_factor
from autoptx.arrays.libraries import library_of
from autoptx.arrays.views import View
from autoptx.errors import UsageError

_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_HALF_TYPES = torch.float16, torch.bfloat16
_transforms_active = torch._C._are_functorch_transforms_active
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_jit_tracing = torch._C._is_tracing

# Traced code holds only a name, and may outlive its operators.
_traced: dict[str, Recipe] = {}
_without_operator: set[Family] = set()


def apply(
    family: Family, form: int, b: torch.Tensor, axis: int, out: Any, alpha: Any, beta: Any
) -> torch.Tensor:
    """Launch at once if PyTorch need not see the product, which is far quicker."""
    has_tensor_factor = isinstance(alpha, torch.Tensor) or isinstance(beta, torch.Tensor)
    if has_tensor_factor or _is_watched(b) or (isinstance(out, torch.Tensor) and _is_watched(out)):
        if out is None and not has_tensor_factor:
            return _Multiply.apply(b, family, form, axis, real_factor("alpha", alpha))
        return scale(lambda x: _Multiply.apply(x, family, form, axis, 1.0), b, out, alpha, beta)
    c = eager.apply(family, form, b, axis, out, alpha, beta)
    if out is not None:
        torch.autograd.graph.increment_version(out)
    return c


def bind(family: Family, form: int, b: torch.Tensor, axis: int, out: Any, *factors: Any) -> Any:
    for name, array in (("b", b), ("out", out)):
        library_of(type(array)).refuse_if_differentiated(name, array)
    run = eager.bind(family, form, b, axis, out, *factors)
    written, increment_version = (out,), torch._C._increment_version

    def step() -> None:
        run()
        increment_version(written)

    return step


def multiply_by_name(b: torch.Tensor, name: str, form: int, axis: int) -> torch.Tensor:
    """For the compiler, which keeps for good the autograd graph that it traces."""
    return _Multiply.apply(b, weakref.proxy(_family_named(name)), form, axis, 1.0)


def scale(
    multiply: Callable[[torch.Tensor], torch.Tensor], b: Any, out: Any, alpha: Any, beta: Any
) -> torch.Tensor:
    """alpha*multiply(b) + beta*out by PyTorch's own operations, so that it can follow them."""
    has_alpha = isinstance(alpha, torch.Tensor) or alpha != 1
    has_beta = isinstance(beta, torch.Tensor) or beta != 0
    is_integer = not (b.is_floating_point() or b.is_complex())
    alpha, beta = _factor("alpha", alpha, is_integer), _factor("beta", beta, is_integer)
    # A 16-bit result is rounded once, at the end: before alpha it might overflow.
    widens = b.dtype in _HALF_TYPES and (has_alpha or has_beta)
    c = multiply(b.float() if widens else b)
    result_type = b.dtype if widens else c.dtype
    if out is not None:
        columns.check_output(_describe(out), _describe(c)._replace(type_name=_name(result_type)))
    if has_alpha:
        c = alpha * c
    if has_beta:
        old = out.to(c.dtype, copy=True)  # the gradient of beta needs it, and `out` will change
        if isinstance(beta, torch.Tensor) and not is_integer:
            old = torch.where((beta != 0) | old.isfinite(), old, 0)
        c = c + beta * old
    return c.to(result_type) if out is None else out.copy_(c)


def _factor(name: str, value: Any, is_integer: bool) -> Any:
    if not isinstance(value, torch.Tensor):
        number = value if isinstance(value, int | float) else real_factor(name, value)
        return whole_factor(name, number) if is_integer else number
    if value.numel() != 1 or value.is_complex() or (is_integer and value.is_floating_point()):
        kind = "integer" if is_integer else "real number"
        raise UsageError(f"{name} must be one {kind}, not {value.dtype} of {tuple(value.shape)}")
    return value.reshape(())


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


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _describe(tensor: torch.Tensor) -> View:
    return View(0, tuple(tensor.shape), tensor.stride(), _name(tensor.dtype))


def _family_named(name: str) -> Family:
    if family := Family.named(name):
        return family
    if name not in _traced:
        raise UsageError(
            f"this program needs the operator {name[:16]}: make it with autoptx.Operator first"
        )
    _without_operator.add(family := _traced[name].family())
    return family


class _Multiply(torch.autograd.Function):
    """Adds what a custom op cannot have: forward mode, and gradients under `torch.func`."""

    @staticmethod
    def forward(b: torch.Tensor, family: Family, form: int, axis: int, alpha: float) -> Any:
        if type(b) in _PLAIN_TYPES and not _count_dispatch_modes() and _has_memory(b):
            return family.product(form).new(b, axis, alpha)
        _traced.setdefault(family.name, family.recipe)
        return torch.ops.autoptx.multiply(b, family.name, form, axis, alpha)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _, ctx.family, ctx.form, ctx.axis, ctx.alpha = inputs

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        adjoint = ctx.family, ctx.form ^ TRANSPOSED, ctx.axis, ctx.alpha
        return _Multiply.apply(_resolved(gradient), *adjoint), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: None) -> torch.Tensor:
        return _Multiply.apply(_resolved(tangent), ctx.family, ctx.form, ctx.axis, ctx.alpha)

    @staticmethod
    def vmap(
        info: Any, axes: Any, b: Any, family: Family, form: int, axis: int, alpha: float
    ) -> Any:
        return _Multiply.apply(b, family, form, axis + (axes[0] <= axis), alpha), axes[0]


def _has_memory(b: torch.Tensor) -> bool:
    return torch._C._has_storage(b) and not (b.is_meta or _is_jit_tracing())


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg()


def _launch(b: torch.Tensor, name: str, form: int, axis: int, alpha: float) -> torch.Tensor:
    return _family_named(name).product(form).new(b, axis, alpha)


def _empty_result(b: torch.Tensor, name: str, form: int, axis: int, alpha: float) -> torch.Tensor:
    c = columns.result_of(_family_named(name).shape(form), _describe(b), axis)
    return b.new_empty_strided(c.shape, c.strides, dtype=getattr(torch, c.type_name))


def _keep_family(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    _Multiply.setup_context(ctx, (inputs[0], _family_named(inputs[1]), *inputs[2:]), output)


def _mapped(info: Any, axes: Any, b: Any, name: str, form: int, axis: int, alpha: float) -> Any:
    return _Multiply.vmap(info, axes, b, _family_named(name), form, axis, alpha)


# `torch.library.custom_op` would import the compiler at the first call, which takes seconds.
_OP, _SCHEMA = (
    "autoptx::multiply",
    "(Tensor b, str name, int form, int axis, float alpha) -> Tensor",
)
torch.library.define(
    _OP, _SCHEMA, tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag]
)
torch.library.impl(_OP, "default", _launch)
torch.library.register_fake(_OP, _empty_result)
torch.library.register_autograd(_OP, _Multiply.backward, setup_context=_keep_family)
torch.library.register_vmap(_OP, _mapped)
