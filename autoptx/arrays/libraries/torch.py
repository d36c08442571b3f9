"""PyTorch's tensors. Their own array interface names no stream, and refuses bf16."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from autoptx.arrays.libraries.base import ArrayLibrary, name_of
from autoptx.arrays.views import View
from autoptx.errors import UsageError

# From 2^22 columns on, PyTorch's sparse product was seen to be wrong (2.11 with CUDA 13.0).
_SPARSE_COLUMNS = 1 << 21
# The switches that let cuBLAS sum in 16 bits. They are the whole process's, hence the lock.
_HALF_SUMS = (
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)
_switches_lock = threading.Lock()


class TorchLibrary(ArrayLibrary):
    """Two private functions that PyTorch's compiled code calls each save microseconds here."""

    has_current_stream = can_capture_products = has_half_products = keeps_captured_memory = True

    def __init__(self, torch: Any) -> None:
        self._torch, self._forward_mode = torch, torch.autograd.forward_ad
        self.address = torch.Tensor.data_ptr  # type: ignore[method-assign]
        # This makes `backward()` fail if it needs the values that the tensor held before.
        self.mark_written = torch.autograd.graph.increment_version  # type: ignore[method-assign]

    def view(self, name: str, array: Any) -> View:
        facts = array.data_ptr(), tuple(array.shape), array.stride(), name_of(array.dtype)
        if not array.is_cuda:
            return View(*facts, on_gpu=False)
        device = array.get_device()
        return View(*facts, True, device, self._torch._C._cuda_getCurrentRawStream(device))

    def key(self, array: Any) -> Hashable:
        return array.shape, array.stride(), array.dtype, array.device

    def stream_getter(self, device: int) -> Callable[[], int]:
        return partial(self._torch._C._cuda_getCurrentRawStream, device)

    def check_plain(self, name: str, array: Any) -> None:
        if array.is_conj() or array.is_neg():
            raise UsageError(
                f"{name} is conjugated or negated lazily: pass {name}.resolve_conj().resolve_neg()"
            )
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

    def copy(self, source: Any, destination: Any) -> None:
        destination.copy_(source)

    def converted(self, array: Any, type_name: str) -> Any:
        return array.to(getattr(self._torch, type_name))

    def upload(self, a: Any, like: Any, type_name: str) -> Any:
        torch = self._torch
        where = {"dtype": getattr(torch, type_name), "device": like.device}
        if isinstance(a, np.ndarray):
            return torch.tensor(a, **where)
        parts = a.indptr, a.indices, a.data
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            # PyTorch 2.11 says this even if it is told not to check.
            warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
            return torch.sparse_csr_tensor(*parts, a.shape, check_invariants=False, **where)

    def restrided(self, array: Any, view: View) -> Any:
        return array.as_strided(view.shape, view.strides)

    def multiply(self, a: Any, b: Any, c: Any, alpha: float, beta: float) -> None:
        torch = self._torch
        if a.dtype == torch.float32 and not a.is_sparse_csr and self._rounds_f32(b):
            a = a.double()
        if not a.is_sparse_csr and a.dtype == b.dtype:
            with self._sums_in_f32(a):
                torch.addmm(c, a, b, beta=beta, alpha=alpha, out=c)
            return
        for part, out in zip(b.split(_SPARSE_COLUMNS, 1), c.split(_SPARSE_COLUMNS, 1), strict=True):
            with torch.autocast(b.device.type, enabled=False):
                product = a @ part.to(a.dtype)
            if c.dtype == torch.int32:
                product, alpha, beta = product.long(), int(alpha), int(beta)
            out.copy_(alpha * product + beta * out.to(product.dtype) if beta else alpha * product)

    def _rounds_f32(self, b: Any) -> bool:
        """Whether the user has let PyTorch's dense products round f32 to tf32 or bf16."""
        backend = self._torch.backends.cuda if b.is_cuda else self._torch.backends.mkldnn
        return backend.matmul.fp32_precision not in ("none", "ieee")

    @contextmanager
    def _sums_in_f32(self, a: Any) -> Iterator[None]:
        if a.element_size() > 2:
            yield
            return
        switches = self._torch.backends.cuda.matmul
        with _switches_lock, ExitStack() as stack:
            for name in _HALF_SUMS:
                if getattr(switches, name):
                    stack.callback(setattr, switches, name, True)
                    setattr(switches, name, False)
            yield
