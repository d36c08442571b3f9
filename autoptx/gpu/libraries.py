"""Finds and loads NVIDIA's libraries."""

import ctypes


def load_library(name: str, missing: Exception) -> ctypes.CDLL:
    # Imported late, because it is absent wherever the bindings are.
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (DynamicLibNotFoundError, OSError, RuntimeError) as error:
        raise missing from error
