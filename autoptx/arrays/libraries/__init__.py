"""What autoptx needs to know of each array library. None of them is imported here."""

import sys
from collections.abc import Callable
from functools import cache

from autoptx.arrays.libraries.base import ArrayLibrary, not_on_gpu
from autoptx.arrays.libraries.cupy import CupyLibrary
from autoptx.arrays.libraries.torch import TorchLibrary

__all__ = ["ArrayLibrary", "library_of", "not_on_gpu"]


def _find_library(array_type: type) -> ArrayLibrary:
    """The library that an array of this type belongs to. Its owner has already imported it."""
    if (torch := sys.modules.get("torch")) and issubclass(array_type, torch.Tensor):
        return TorchLibrary(torch)
    if (cupy := sys.modules.get("cupy")) and issubclass(array_type, cupy.ndarray):
        return CupyLibrary(cupy)
    return ArrayLibrary()


library_of: Callable[[type], ArrayLibrary] = cache(_find_library)
