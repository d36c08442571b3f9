"""Where an array's elements lie, and whether two arrays share any."""

import math
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autoptx.errors import UsageError

Shape = tuple[int, ...]

REAL_PARTS = {"complex128": "float64", "complex64": "float32"}


class View(NamedTuple):
    address: int
    shape: Shape
    strides: Shape  # in elements
    type_name: str  # what numpy, CuPy, PyTorch and JAX all call its elements
    on_gpu: bool = True
    device: int | None = None  # None if only the address tells
    stream: int | None = None  # where work on it may be pending
    read_only: bool = False

    def reshaped(self, shape: Shape, strides: Shape) -> "View":
        return View(self.address, shape, strides, *self[3:])

    @property
    def element_bytes(self) -> int:
        return _size_of(self.type_name)

    @property
    def span(self) -> tuple[int, int]:
        """Its first byte and the byte after its last, counted from `address`."""
        first, last = 0, 0
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                first += (length - 1) * stride
            else:
                last += (length - 1) * stride
        size = self.element_bytes
        return first * size, (last + 1) * size


@cache
def _size_of(type_name: str) -> int:
    return 2 if type_name == "bfloat16" else np.dtype(type_name).itemsize


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def pitch(lines: int, stride: int, length: int) -> int | None:
    """A kernel's leading dimension for contiguous lines, or None if it cannot address them."""
    if lines == 1:  # libraries give an axis of one element any stride at all
        return length
    return stride if stride >= length else None


def slab_pitch(shape: Sequence[int], outer_stride: int, row_stride: int) -> int | None:
    """The same for an array of (outer, rows, inner), whose rows may have no gaps between them."""
    outer, rows, inner = shape
    return pitch(outer, outer_stride, rows * inner) if rows == 1 or row_stride == inner else None


def check_aligned(name: str, address: int, element_bytes: int) -> None:
    if address % element_bytes:
        raise UsageError(f"{name} is not aligned to its elements")


def check_writable(name: str, view: View) -> None:
    """Refuse an array that is read-only, or that has one place in memory for several entries."""
    if view.read_only:
        raise UsageError(f"{name} is read-only")
    covered = 0
    for stride, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if length > 1 and stride <= covered:
            raise UsageError(f"the entries of {name} overlap, as its strides are {view.strides}")
        covered += stride * (length - 1)


class OverlapCheck:
    """Refuses two arrays, of fixed shapes and strides, wherever they have a byte in common.

    They cannot unless the second's address less the first's lies between `below` and `above`.
    """

    def __init__(self, first: View, second: View, names: tuple[str, str]) -> None:
        self._views, self._names = (first, second), names
        (start, end), (other_start, other_end) = first.span, second.span
        self.below, self.above = start - other_end, end - other_start
        self._safe_distance: int | None = None

    def __call__(self, first: int, second: int) -> None:
        distance = second - first
        if self.below < distance < self.above and distance != self._safe_distance:
            if np.shares_memory(*map(_stand_in, self._views, (first, second))):
                raise UsageError("{} and {} share memory".format(*self._names))
            self._safe_distance = distance


def _stand_in(view: View, address: int) -> Any:
    """A numpy array at the same addresses. It must not be read, as they may be a GPU's."""
    size = view.element_bytes
    interface = {
        "version": 3,
        "data": (address, True),
        "shape": view.shape,
        "strides": tuple(stride * size for stride in view.strides),
        "typestr": f"|V{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
