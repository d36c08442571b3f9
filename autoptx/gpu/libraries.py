"""Finds and loads NVIDIA's libraries."""

import ctypes
from functools import cache

from autoptx.errors import AutoptxError


class LibraryError(AutoptxError):
    """A library is not installed, or cannot compute this product."""


def load_library(name: str, if_missing: str) -> ctypes.CDLL:
    if library := _find(name):
        return library
    raise LibraryError(if_missing)


@cache  # a search that fails is the slowest
def _find(name: str) -> ctypes.CDLL | None:
    # Imported late, because it is absent wherever the bindings are.
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (DynamicLibNotFoundError, OSError, RuntimeError):
        return None
