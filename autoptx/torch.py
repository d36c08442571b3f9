"""Layers for PyTorch whose weights are an operator."""

from collections.abc import Callable
from typing import Any

import torch

from autoptx.arrays.fused.linear import BiasedProduct
from autoptx.errors import UsageError
from autoptx.operator import Operator

_NOTES = "_noted", "_biased"  # what a layer knows of its tensors, which a copy works out anew


class Linear(torch.nn.Module):
    """A frozen `torch.nn.Linear`, with the same `state_dict`. `options` are those of `Operator`.

    `weight` and `bias` are copied. `operator` is made from `weight`, and again if that changes.
    """

    weight: torch.Tensor
    bias: torch.Tensor | None
    _biased: tuple[Any, tuple[int, int], BiasedProduct] | None  # with what it was made from

    def __init__(
        self, weight: torch.Tensor, bias: torch.Tensor | None = None, **options: Any
    ) -> None:
        super().__init__()
        if not (_is_dense(weight) and weight.ndim == 2):
            raise UsageError(
                "weight must be a dense floating-point tensor of shape (out_features, "
                "in_features). For any other matrix, write `x @ autoptx.Operator(a).T`"
            )
        self.out_features, self.in_features = weight.shape
        if bias is not None and not (_is_dense(bias) and bias.shape == weight.shape[:1]):
            raise UsageError(f"bias must be a floating-point tensor of shape ({len(weight)},)")
        self.weight = _frozen_copy(weight)
        self.register_parameter("bias", None if bias is None else _frozen_copy(bias))
        self.operator, self._options = Operator(self.weight.detach(), **options), options
        self._note_weight()
        self.register_load_state_dict_post_hook(_after_loading)

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, **options: Any) -> "Linear":
        """A frozen copy of `layer`, with its bias."""
        if not isinstance(layer, torch.nn.Linear | Linear):
            raise UsageError(f"layer must be a torch.nn.Linear, not a {type(layer).__name__}")
        if torch.nn.parameter.is_lazy(layer.weight):
            raise UsageError("this lazy layer has no weights yet: call it once first")
        frozen = cls(layer.weight, layer.bias, **options)
        frozen.train(layer.training)
        return frozen

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if weight.requires_grad and torch.is_grad_enabled():
            raise UsageError(
                "the weight of an autoptx.torch.Linear can get no gradient: call "
                "weight.requires_grad_(False), or use torch.nn.Linear to train it"
            )
        if not (input.is_floating_point() or input.is_complex()):
            raise UsageError(f"a linear layer needs floating-point input, not {input.dtype}")
        if not torch.compiler.is_compiling():
            self._follow(weight)
            if bias is not None and (output := self._with_bias(input, bias)) is not None:
                return output
        output = self.operator(input, axis=-1)
        return output if bias is None else output + bias.to(output.dtype)

    def _with_bias(self, input: torch.Tensor, bias: torch.Tensor) -> torch.Tensor | None:
        """The output from one kernel, where the bias is a constant and nothing needs gradients."""
        if bias.requires_grad or bias.is_meta or bias.is_complex() or bias is not self._noted[2]:
            return None
        family, stamp = self.operator._family, _stamp(bias)
        if not self._biased or self._biased[:2] != (family, stamp):
            self._biased = family, stamp, BiasedProduct(family, bias)
        return self._biased[2].apply(input)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Linear":
        """`to`, `half`, `cuda` and the like end here. Only a new type changes the values."""
        self._follow(self.weight)
        dtype = self.weight.dtype
        super()._apply(fn, recurse)
        if self.weight.dtype != dtype:
            self._make_operator()
        self._note_weight()
        return self

    def __getstate__(self) -> dict[str, Any]:
        self._follow(self.weight)
        return {name: each for name, each in super().__getstate__().items() if name not in _NOTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._note_weight()

    def _follow(self, weight: torch.Tensor) -> None:
        """Never multiply by other values than those of `weight`."""
        own, stamp, _ = self._noted
        if weight is own:
            if _stamp(own) != stamp:
                self._make_operator()
        # `torch.func.functional_call` lends a tensor for one call, which must not replace A.
        elif not (weight.is_meta or _is_copy(weight, own, stamp)):
            raise UsageError(
                "the weight of an autoptx.torch.Linear was replaced by a tensor with other "
                "values: give it new weights with load_state_dict"
            )

    def _make_operator(self) -> None:
        if not self.weight.is_meta:
            made = Operator(self.weight.detach(), **self._options)
            if made._name != self.operator._name:  # or else the old one keeps its kernels
                self.operator = made
        self._note_weight()

    def _note_weight(self) -> None:
        self._noted = self.weight, _stamp(self.weight), self.bias
        self._biased = None


def _after_loading(layer: Linear, _: Any) -> None:
    """Compiled code cannot notice new weights by itself."""
    layer._make_operator()


def _stamp(weight: torch.Tensor) -> tuple[int, int]:
    """What changes if a tensor is given other memory, or is written to where autograd sees it."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def _is_copy(weight: torch.Tensor, own: torch.Tensor, stamp: tuple[int, int]) -> bool:
    return not own.is_meta and _stamp(own) == stamp and torch.equal(weight, own.to(weight))


def _is_dense(tensor: Any) -> bool:
    is_strided = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    return bool(is_strided and (tensor.is_floating_point() or tensor.is_complex()))


def _frozen_copy(tensor: torch.Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(tensor.detach().clone(), requires_grad=False)
