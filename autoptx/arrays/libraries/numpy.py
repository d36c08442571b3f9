"""NumPy's arrays, which only the array library's own product can take."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autoptx.arrays.libraries.base import ArrayLibrary, element_strides
from autoptx.arrays.views import Shape, View
from autoptx.errors import UsageError


class NumpyLibrary(ArrayLibrary):
    has_current_stream = True  # the host does one thing after another, as a stream does

    def view(self, name: str, array: Any) -> View:
        if isinstance(array, np.ma.MaskedArray):
            raise UsageError(
                f"{name} is a masked array, and the product would ignore its mask: pass "
                f"{name}.filled(numpy.nan), or {name}.filled(0) to count those entries as zero"
            )
        strides = element_strides(name, array.strides, array.itemsize)
        view = View(self.address(array), array.shape, strides, str(array.dtype), on_gpu=False)
        return view._replace(read_only=not array.flags.writeable)

    def key(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.__class__, array.flags.writeable

    def address(self, array: Any) -> int:
        return int(array.__array_interface__["data"][0])

    def allocator(self, like: Any, result: View) -> Callable[[], Any]:
        dtype = np.dtype(np.int32) if result.type_name == "int32" else like.dtype
        stored, axes = stored_form(result)
        return lambda: np.empty(stored, dtype).transpose(axes) if axes else np.empty(stored, dtype)

    def copy(self, source: Any, destination: Any) -> None:
        destination[...] = source

    def converted(self, array: Any, type_name: str) -> Any:
        return array.astype(type_name)

    def upload(self, a: Any, like: Any, type_name: str) -> Any:
        return a.astype(type_name, copy=False)

    def restrided(self, array: Any, view: View) -> Any:
        # The array interface, which `as_strided` goes through, cannot name bf16.
        raw = np.asarray(array).view(f"V{array.itemsize}")
        strides = [stride * array.itemsize for stride in view.strides]
        return as_strided(raw, view.shape, strides).view(array.dtype)

    def multiply(self, a: Any, b: Any, c: Any, alpha: float, beta: float) -> None:
        with np.errstate(all="ignore"):  # a kernel gives inf and NaN with no warning
            multiply_like_numpy(np, a, b, c, alpha, beta)


def stored_form(view: View) -> tuple[Shape, tuple[int, ...] | None]:
    """The shape of a row-major array, and the transpose of it, if any, that lies as `view` does."""
    if list(view.strides) == sorted(view.strides, reverse=True):
        return view.shape, None
    axes = range(len(view.shape))
    order = sorted(axes, key=lambda axis: -view.strides[axis])
    return tuple(view.shape[axis] for axis in order), tuple(map(order.index, axes))


def multiply_like_numpy(module: Any, a: Any, b: Any, c: Any, alpha: float, beta: float) -> None:
    """`ArrayLibrary.multiply` for a `module` that is NumPy or CuPy."""
    if isinstance(a, module.ndarray) and (a.dtype, alpha, beta) == (c.dtype, 1, 0):
        module.matmul(a, b, out=c)
        return
    product = a @ b.astype(a.dtype, copy=False)
    if c.dtype.kind == "i":
        product, alpha, beta = product.astype(np.int64), int(alpha), int(beta)
    if alpha != 1:
        product *= alpha
    if beta:
        product += beta * c.astype(product.dtype, copy=False)
    c[...] = product.astype(c.dtype, copy=False)
