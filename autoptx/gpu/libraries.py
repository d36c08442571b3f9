"""What NVIDIA's libraries have in common as peers: how they load, and how they round."""

import ctypes

from autoptx.dtypes import DType
from autoptx.kernel import Arithmetic

_ARITHMETIC: dict[str, Arithmetic] = {"tf32": "tf32", "f16": "mma-16bit", "bf16": "mma-16bit"}


def peer_arithmetic(dtype: DType) -> Arithmetic:
    """The error bound that a peer is held to. f32 must be true FP32."""
    return _ARITHMETIC.get(dtype.name, "ieee")


def load_library(name: str, missing: Exception) -> ctypes.CDLL:
    # Imported late, because it is absent wherever the bindings are.
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (DynamicLibNotFoundError, OSError, RuntimeError) as error:
        raise missing from error
