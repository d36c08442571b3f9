"""PyTorch's tensors. Their own array interface names no stream, and refuses bf16."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from autoptx.errors import UsageError
from autoptx.gpu.arrays.library import ArrayLibrary, View

# From 2^22 columns on, PyTorch's sparse product was seen to be wrong (2.11 with CUDA 13.0).
_SPARSE_COLUMNS = 1 << 21


class TorchLibrary(ArrayLibrary):
    """Two private functions that PyTorch's compiled code calls each save microseconds here."""

    has_current_stream = can_multiply = can_capture_products = True

    def __init__(self, torch: Any) -> None:
        self._torch, self._forward_mode = torch, torch.autograd.forward_ad
        self.address = torch.Tensor.data_ptr  # type: ignore[method-assign]
        # This makes `backward()` fail if it needs the values that the tensor held before.
        self.mark_written = torch.autograd.graph.increment_version  # type: ignore[method-assign]

    def view(self, name: str, array: Any) -> View:
        if array.is_conj() or array.is_neg():
            raise UsageError(
                f"{name} is conjugated or negated lazily: pass {name}.resolve_conj().resolve_neg()"
            )
        type_name = str(array.dtype).removeprefix("torch.")
        view = View(array.data_ptr(), tuple(array.shape), array.stride(), type_name, array.is_cuda)
        if not view.on_gpu:
            return view
        device = array.get_device()
        return view._replace(device=device, stream=self.stream_getter(device)())

    def key(self, array: Any) -> Hashable:
        lazy = array.is_conj() or array.is_neg()
        return array.shape, array.stride(), array.dtype, array.device, lazy

    def stream_getter(self, device: int) -> Callable[[], int]:
        return partial(self._torch._C._cuda_getCurrentRawStream, device)

    def refuse_if_differentiated(self, name: str, array: Any) -> None:
        forward_mode = self._forward_mode
        if array.requires_grad and self._torch.is_grad_enabled():
            cause, remedy = "requires grad", "under torch.no_grad(), on detached tensors"
        elif forward_mode._current_level >= 0 and forward_mode.unpack_dual(array)[1] is not None:
            cause, remedy = "has a forward-mode tangent", "on detached tensors"
        else:
            return
        raise UsageError(
            f"{name} {cause}, but autograd cannot see this kernel and would give wrong gradients; "
            f"call it {remedy}, or use `autoptx.Operator(a) @ b`"
        )

    def allocator(self, like: Any, result: View) -> Callable[[], Any]:
        torch = self._torch
        shape, strides, dtype = result.shape, result.strides, getattr(torch, result.type_name)
        if like.is_cuda and torch.cuda.device_count() == 1:  # this one takes no device
            return partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, dtype)
        return partial(torch.empty_strided, shape, strides, dtype=dtype, device=like.device)

    def upload(self, a: Any, like: Any, type_name: str) -> Any:
        torch = self._torch
        where = {"dtype": getattr(torch, type_name), "device": like.device}
        if isinstance(a, np.ndarray):
            return torch.tensor(a, **where)
        parts = a.indptr, a.indices, a.data
        return torch.sparse_csr_tensor(*parts, a.shape, check_invariants=False, **where)

    def restrided(self, array: Any, view: View) -> Any:
        return array.as_strided(view.shape, view.strides)

    def multiply(self, a: Any, b: Any, c: Any, alpha: float, beta: float) -> None:
        if not a.is_sparse_csr and a.dtype == b.dtype:
            self._torch.addmm(c, a, b, beta=beta, alpha=alpha, out=c)
            return
        for part, out in zip(b.split(_SPARSE_COLUMNS, 1), c.split(_SPARSE_COLUMNS, 1), strict=True):
            with self._torch.autocast(b.device.type, enabled=False):
                product = alpha * (a @ part.to(a.dtype))
            out.copy_(product + beta * out.to(a.dtype) if beta else product)
