"""Makes an operator's product known to PyTorch's autograd, `torch.func` and tracers."""

import re
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from autoptx.arrays import columns, eager
from autoptx.arrays.family import ADJOINT, Family, Recipe, complex_type, real_factor
from autoptx.arrays.launcher import whole_factor
from autoptx.arrays.libraries import library_of
from autoptx.arrays.views import View
from autoptx.errors import UsageError

_OLDEST = 2, 9  # the first that says, by `fp32_precision`, how its own products round
if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST:
    raise UsageError(
        f"an operator needs PyTorch {_OLDEST[0]}.{_OLDEST[1]} or later, and this is "
        f"{torch.__version__}: upgrade it"
    )

_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_NUMBER_TYPES = int, float  # the compiler of PyTorch 2.9 cannot trace `int | float`
_HALF_TYPES = torch.float16, torch.bfloat16
_transforms_active = torch._C._are_functorch_transforms_active
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_jit_tracing = torch._C._is_tracing
_increment_version = torch._C._increment_version
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled

# Traced code holds only a name, and may outlive its operators.
_traced: dict[str, Recipe] = {}
_without_operator: set[Family] = set()


def apply(
    family: Family, form: int, b: torch.Tensor, axis: int, out: Any, alpha: Any, beta: Any
) -> torch.Tensor:
    """Launch at once if PyTorch need not see the product, which is far quicker."""
    if family.imaginary or _is_any_autocast_enabled():
        b = promoted(b, family.imaginary is not None, out)
    if type(alpha) in _NUMBER_TYPES and type(beta) in _NUMBER_TYPES:
        if out is None:
            if is_watched(b):
                return multiply(b, family, form, axis, alpha)
            return family.products[form].new(b, axis, alpha)
        if not (is_watched(b) or (isinstance(out, torch.Tensor) and is_watched(out))):
            family.products[form].plan(b, out, axis, alpha, beta).run(b, out, alpha, beta)
            _increment_version((out,))
            return out
    elif not (isinstance(alpha, torch.Tensor) or isinstance(beta, torch.Tensor)):
        factors = real_factor("alpha", alpha), real_factor("beta", beta)
        return apply(family, form, b, axis, out, *factors)
    return scale(lambda x: multiply(x, family, form, axis, 1.0), b, out, alpha, beta)


def promoted(b: torch.Tensor, is_complex: bool, out: Any) -> torch.Tensor:
    """b in the type that `A @ b` works in. Autocast leaves doubles alone, and calls with `out`."""
    if is_complex:
        return b if b.is_complex() else b.to(getattr(torch, complex_type(_name(b.dtype))))
    device = b.device.type
    is_eligible = out is None and b.is_floating_point() and b.dtype != torch.float64
    if is_eligible and device in ("cuda", "cpu") and torch.is_autocast_enabled(device):
        return b.to(torch.get_autocast_dtype(device))
    return b


def bind(family: Family, form: int, b: torch.Tensor, axis: int, out: Any, *factors: Any) -> Any:
    for name, array in (("b", b), ("out", out)):
        library_of(type(array)).check_plain(name, array)
    run = eager.bind(family, form, b, axis, out, *factors)
    written = (out,)

    def step() -> None:
        run()
        _increment_version(written)

    return step


def multiply_by_name(b: torch.Tensor, name: str, form: int, axis: int) -> torch.Tensor:
    """For the compiler, which keeps for good the autograd graph that it traces."""
    form, axis = int(form), int(axis)  # it may have made them symbolic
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
        columns.check_output(view_of(out), view_of(c)._replace(type_name=_name(result_type)))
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
        number = value if isinstance(value, _NUMBER_TYPES) else real_factor(name, value)
        return whole_factor(name, number) if is_integer else number
    if value.numel() != 1 or value.is_complex() or (is_integer and value.is_floating_point()):
        kind = "integer" if is_integer else "real number"
        raise UsageError(f"{name} must be one {kind}, not {value.dtype} of {tuple(value.shape)}")
    return value.reshape(())


def is_watched(tensor: torch.Tensor) -> bool:
    """Whether PyTorch must see what is done to it, or has yet to work out its values."""
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or type(tensor) not in _PLAIN_TYPES
        or forward_ad._current_level >= 0
        or _transforms_active()
        or _count_dispatch_modes()
        or _is_jit_tracing()
        or tensor.is_neg()
        or tensor.is_conj()
    )


def _is_transformed(tensor: torch.Tensor) -> bool:
    """Whether a subclass, forward mode, `torch.func` or a tracer must see what is done to it."""
    is_active = _transforms_active() or _count_dispatch_modes() or _is_jit_tracing()
    return bool(is_active or type(tensor) not in _PLAIN_TYPES or forward_ad._current_level >= 0)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def view_of(tensor: torch.Tensor) -> View:
    return View(0, tuple(tensor.shape), tensor.stride(), _name(tensor.dtype))


def _family_named(name: str) -> Family:
    if family := Family.named(name):
        return family
    if name in _traced:
        _without_operator.add(family := _traced[name].family())
        return family
    # The program was saved by another process, whose cache may have had another path.
    if family := Family.with_matrix_of(name):
        return family
    raise UsageError(
        f"this program needs the operator {name[:16]}: make it first with autoptx.Operator or "
        "autoptx.torch.Linear, and keep it while the program runs"
    )


def multiply(b: torch.Tensor, family: Family, form: int, axis: int, alpha: float) -> torch.Tensor:
    """alpha*A*b, by the quickest way that leaves PyTorch all that it needs."""
    if _is_transformed(b) or not _has_memory(b):
        return _Multiply.apply(b, family, form, axis, float(alpha))
    if b.requires_grad and torch.is_grad_enabled():
        return _apply_quickly(b, (family, form, axis, alpha))
    return family.products[form].new(_resolved(b), axis, alpha)


class _QuickMultiply(torch.autograd.Function):
    """For plain autograd. PyTorch inspects a signature at each call if there is `setup_context`."""

    @staticmethod
    def forward(ctx: Any, b: torch.Tensor, how: tuple[Family, int, int, float]) -> Any:
        family, form, axis, alpha = ctx.how = how
        return family.products[form].new(_resolved(b), axis, alpha)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        family, form, axis, alpha = ctx.how
        return multiply(gradient, family, form ^ ADJOINT, axis, alpha), None


# `apply` without its wrapper, which serves only `torch.func`.
_apply_quickly = super(torch.autograd.Function, _QuickMultiply).apply


class _Multiply(torch.autograd.Function):
    """Adds what a custom op cannot have: forward mode, and gradients under `torch.func`."""

    @staticmethod
    def forward(b: torch.Tensor, family: Family, form: int, axis: int, alpha: float) -> Any:
        if type(b) in _PLAIN_TYPES and not _count_dispatch_modes() and _has_memory(b):
            return family.products[form].new(_resolved(b), axis, alpha)
        _traced.setdefault(family.name, family.recipe)
        return torch.ops.autoptx.multiply(b, family.name, form, axis, alpha)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _, ctx.family, ctx.form, ctx.axis, ctx.alpha = inputs

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        adjoint = ctx.family, ctx.form ^ ADJOINT, ctx.axis, ctx.alpha
        return multiply(gradient, *adjoint), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: None) -> torch.Tensor:
        return multiply(tangent, ctx.family, ctx.form, ctx.axis, ctx.alpha)

    @staticmethod
    def vmap(
        info: Any, axes: Any, b: Any, family: Family, form: int, axis: int, alpha: float
    ) -> Any:
        return multiply(b, family, form, axis + (axes[0] <= axis), alpha), axes[0]


def _has_memory(b: torch.Tensor) -> bool:
    return torch._C._has_storage(b) and not (b.is_meta or _is_jit_tracing())


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def _launch(b: torch.Tensor, name: str, form: int, axis: int, alpha: float) -> torch.Tensor:
    return _family_named(name).products[form].new(b, axis, alpha)


def _empty_result(b: torch.Tensor, name: str, form: int, axis: int, alpha: float) -> torch.Tensor:
    c = columns.result_of(_family_named(name).shape(form), view_of(b), axis)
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
