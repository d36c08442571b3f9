"""CuPy's arrays."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np

from autoptx.arrays.libraries.base import ArrayLibrary, element_strides, name_of
from autoptx.arrays.libraries.numpy import multiply_like_numpy, stored_form
from autoptx.arrays.views import View


class CupyLibrary(ArrayLibrary):
    has_current_stream = True

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._has_one_device = cupy, cupy.cuda.runtime.getDeviceCount() == 1
        # Every call needs these two, and a method would take twice as long.
        self.key = attrgetter("shape", "strides", "dtype", "data.device_id")  # type: ignore[assignment]
        self.address = attrgetter("data.ptr")  # type: ignore[assignment]

    def view(self, name: str, array: Any) -> View:
        data, strides = array.data, element_strides(name, array.strides, array.itemsize)
        stream = self._cupy.cuda.get_current_stream(data.device_id).ptr
        return View(
            data.ptr, array.shape, strides, name_of(array.dtype), True, data.device_id, stream
        )

    def stream_getter(self, device: int) -> Callable[[], int]:
        current = self._cupy.cuda.get_current_stream
        return lambda: current(device).ptr

    def allocator(self, like: Any, result: View) -> Callable[[], Any]:
        cupy, device = self._cupy, like.data.device_id
        dtype = np.dtype(np.int32) if result.type_name == "int32" else like.dtype
        current_device = cupy.cuda.runtime.getDevice
        stored, axes = stored_form(result)
        if not axes and self._has_one_device:
            return partial(cupy.ndarray, stored, dtype)

        def allocate() -> Any:
            if current_device() != device:
                with cupy.cuda.Device(device):
                    return allocate()
            array = cupy.ndarray(stored, dtype)
            return array.transpose(axes) if axes else array

        return allocate

    def copy(self, source: Any, destination: Any) -> None:
        with destination.device:
            destination[...] = source

    def converted(self, array: Any, type_name: str) -> Any:
        with array.device:
            return array.astype(type_name)

    def upload(self, a: Any, like: Any, type_name: str) -> Any:
        with like.device:
            if isinstance(a, np.ndarray):
                return self._cupy.asarray(a.astype(type_name), blocking=True)  # for any stream
            return import_module("cupyx.scipy.sparse").csr_matrix(a.astype(type_name))

    def restrided(self, array: Any, view: View) -> Any:
        strides = tuple(stride * array.itemsize for stride in view.strides)
        return self._cupy.ndarray(view.shape, array.dtype, array.data, strides)

    def multiply(self, a: Any, b: Any, c: Any, alpha: float, beta: float) -> None:
        with b.device:
            multiply_like_numpy(self._cupy, a, b, c, alpha, beta)
