"""Describes an array through the CUDA array interface or DLPack, as any library allows."""

import math
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np

from autoptx.arrays.views import Shape, View, contiguous_strides
from autoptx.errors import UsageError
from autoptx.gpu.streams import LEGACY_STREAM

_DLPACK_CUDA = 2, 13  # kDLCUDA and kDLCUDAManaged


class ArrayLibrary:
    """Any library, such as Numba. Subclasses know one library better, and are quicker with it."""

    # Whether all of its arrays on a device are used on one current stream. Such a library also
    # gives each a `key`, and can copy and multiply them.
    has_current_stream = False
    can_capture_products = False
    keeps_captured_memory = False  # whether a CUDA graph owns what was allocated as it was captured
    has_half_products = False  # whether its 16-bit dense products can be made to sum in f32

    def view(self, name: str, array: Any) -> View:
        if interface := getattr(array, "__cuda_array_interface__", None):
            return _view_of_interface(name, interface)
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA:
            return _view_of_dlpack(array)
        raise not_on_gpu(name)

    def key(self, array: Any) -> Hashable:
        """All of an array's view, except for its address and its stream."""
        raise NotImplementedError

    def address(self, array: Any) -> int:
        raise NotImplementedError

    def stream_getter(self, device: int) -> Callable[[], int]:
        """A function that gives the calling thread's current stream on a device."""
        raise NotImplementedError

    def check_plain(self, name: str, array: Any) -> None:
        """Raise if the array is more than its memory, as when its gradients are being recorded."""

    def mark_written(self, array: Any) -> None:
        """Tell the library that a kernel has changed the array."""

    def allocator(self, like: Any, result: View) -> Callable[[], Any]:
        """A function that makes a new array like `result` on the device of `like`."""
        if not hasattr(like, "copy_to_host"):
            raise UsageError(f"autoptx cannot allocate a {type(like).__name__}: pass out=")
        from numba import cuda

        dtype = np.dtype(result.type_name)
        strides = tuple(stride * dtype.itemsize for stride in result.strides)
        return partial(cuda.device_array, result.shape, dtype, strides, stream=like.stream)

    def copy(self, source: Any, destination: Any) -> None:
        raise NotImplementedError

    def converted(self, array: Any, type_name: str) -> Any:
        """A copy in another type, with its axes in the same order in memory."""
        raise UsageError(f"autoptx cannot convert a {type(array).__name__}: pass b as {type_name}")

    def upload(self, a: Any, like: Any, type_name: str) -> Any:
        """A numpy array or a SciPy CSR array, as one of the library's on the device of `like`."""
        raise NotImplementedError

    def restrided(self, array: Any, view: View) -> Any:
        """The memory of `array`, with the shape and the strides of `view`."""
        raise NotImplementedError

    def multiply(self, a: Any, b: Any, c: Any, alpha: float, beta: float) -> None:
        """c = alpha*a*b + beta*c for matrices, by the library's own product in the type of `a`.

        Integers are multiplied as doubles. They then wrap, as they do in a kernel.
        """
        raise NotImplementedError


def not_on_gpu(name: str, or_else: str = "") -> UsageError:
    remedy = f"pass a CuPy, PyTorch, JAX or Numba device array{or_else}"
    return UsageError(f"{name} is not on a GPU: {remedy}")


def only_for_library() -> UsageError:
    return not_on_gpu("b", ', or make the operator with on_miss="library" to multiply on the CPU')


def element_strides(name: str, in_bytes: Shape, size: int) -> Shape:
    if math.gcd(size, *in_bytes) != size:
        raise UsageError(f"the strides of {name} are not whole elements")
    return tuple([stride // size for stride in in_bytes])


@cache
def name_of(dtype: Hashable) -> str:
    """The `type_name` of a type of NumPy or PyTorch, which take microseconds to print it."""
    return str(dtype).removeprefix("torch.")


def _view_of_interface(name: str, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise UsageError(f"{name} is masked")
    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    dtype, strides = np.dtype(interface["typestr"]), contiguous_strides(shape)
    if in_bytes := interface.get("strides"):
        strides = element_strides(name, in_bytes, dtype.itemsize)
    # The interface has no bf16, so the type of ml_dtypes shows as two raw bytes.
    type_name = "bfloat16" if dtype == "V2" else str(dtype)
    stream = interface.get("stream")
    return View(address or 0, shape, strides, type_name, stream=stream, read_only=read_only)


def _view_of_dlpack(array: Any) -> View:
    try:
        from cuda.core.utils import StridedMemoryView
    except ImportError:
        raise UsageError("an array that offers only DLPack needs `pip install cuda-core`") from None
    # The array's library makes the default stream wait for the work that is pending on it.
    view = StridedMemoryView.from_dlpack(array, stream_ptr=LEGACY_STREAM)
    shape = tuple(view.shape)
    strides = tuple(view.strides or contiguous_strides(shape))
    type_name, read_only = str(view.dtype), view.readonly
    return View(view.ptr, shape, strides, type_name, True, view.device_id, LEGACY_STREAM, read_only)
