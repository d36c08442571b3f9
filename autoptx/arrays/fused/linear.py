"""A linear layer of PyTorch as a fused function, which adds the bias in its product's kernel."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import torch

from autoptx.arrays.family import Family
from autoptx.arrays.fused.arguments import FUNCTION_DTYPES
from autoptx.arrays.fused.calls import find_call
from autoptx.arrays.fused.program import Program
from autoptx.arrays.fused.torch import key, operations
from autoptx.arrays.launcher import KEPT_CALLS
from autoptx.arrays.libraries.base import name_of
from autoptx.arrays.torch import promoted
from autoptx.lookup.kernel import TunedKernel
from autoptx.tracing import TraceError, record
from autoptx.tracing.products import along


class BiasedProduct:
    """`x @ A.T + bias` for the A of a family. The bias is copied."""

    def __init__(self, family: Family, bias: torch.Tensor) -> None:
        self._family, self._bias = family, bias.detach().clone()
        self._programs: dict[torch.dtype, Program | None] = {}
        self._left_to_cublas: set[Hashable] = set()

    def apply(self, x: torch.Tensor) -> torch.Tensor | None:
        """None if no kernel serves x, if cuBLAS is faster, or if PyTorch must see the product."""
        m, k = self._family.a.shape
        if x.shape[-1:] != (k,) or not key([x]):
            return None
        if self._left_to_cublas and _input_key(x) in self._left_to_cublas:
            return None  # before x is converted or copied, which the operator would do again
        rows = promoted(x, False, None)
        if rows.ndim != 2:
            rows = rows.reshape(-1, k)
        if rows.dtype not in self._programs:
            self._programs[rows.dtype] = self._trace(name_of(rows.dtype))
        if not (program := self._programs[rows.dtype]):
            return None
        call = find_call(program, operations, [rows], key([rows]), (), None)
        if not call.choice:
            return None
        # The plain product has been timed too, unless the bytes of a product and a separate sum
        # would alone take longer than the fused kernel. Then cuBLAS cannot win either.
        lost = call.choice.lost_to_cublas
        if lost and any(self._cublas_replaces(kernel, rows) for kernel in lost):
            if len(self._left_to_cublas) >= KEPT_CALLS:
                self._left_to_cublas.clear()
            self._left_to_cublas.add(_input_key(x))
            return None
        (output,) = call.run([rows], (), None)
        return output if x.ndim == 2 else output.reshape(*x.shape[:-1], m)

    def _cublas_replaces(self, kernel: TunedKernel, rows: torch.Tensor) -> bool:
        """Whether the layer's operator would use cuBLAS in place of this kernel."""
        product = self._family.products[0]
        return product.library_is_faster(kernel, len(rows), name_of(rows.dtype), True)

    def _trace(self, type_name: str) -> Program | None:
        a, settings = self._family.a, self._family.settings
        if self._family.imaginary or type_name not in FUNCTION_DTYPES:
            return None
        bias = self._bias.cpu().double().numpy()

        def linear(x: Any) -> Any:
            return along(a, x, 1) + bias

        try:
            trace = record(linear, [a.shape[1:]], FUNCTION_DTYPES[type_name], 0)
        except TraceError:  # a constant is not finite in this type
            return None
        # The plain product may yet be in the cache, so a miss is for its operator to raise.
        on_miss = "library" if settings.on_miss == "raise" else settings.on_miss
        label = "a {} x {} layer".format(*a.shape)
        return Program(trace, 0, replace(settings, on_miss=on_miss, label=label)).shared()


def _input_key(x: torch.Tensor) -> Hashable:
    return key([x]), torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
