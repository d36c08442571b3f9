"""What autoptx needs to know of each array library. Only NumPy is imported here."""

import sys
from collections.abc import Callable
from functools import cache

import numpy as np

from autoptx.arrays.libraries.base import ArrayLibrary, not_on_gpu, only_for_library
from autoptx.arrays.libraries.cupy import CupyLibrary
from autoptx.arrays.libraries.numpy import NumpyLibrary
from autoptx.arrays.libraries.torch import TorchLibrary

__all__ = ["ArrayLibrary", "library_of", "not_on_gpu", "only_for_library"]


def _find_library(array_type: type) -> ArrayLibrary:
    """The library that an array of this type belongs to. Its owner has already imported it."""
    if (torch := sys.modules.get("torch")) and issubclass(array_type, torch.Tensor):
        return TorchLibrary(torch)
    if (cupy := sys.modules.get("cupy")) and issubclass(array_type, cupy.ndarray):
        return CupyLibrary(cupy)
    # Numba's managed and mapped arrays are NumPy's too, but a kernel can reach them.
    if issubclass(array_type, np.ndarray) and not hasattr(array_type, "__cuda_array_interface__"):
        return NumpyLibrary()
    return ArrayLibrary()


library_of: Callable[[type], ArrayLibrary] = cache(_find_library)
