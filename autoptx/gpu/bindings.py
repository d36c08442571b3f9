"""The two ways into the CUDA driver: cuda-python, which may be absent, and the library itself."""

import ctypes
import sys
from functools import cache
from typing import Any

from autoptx.errors import NoGpuError

__all__ = ["bindings_version", "cuda", "driver_library"]

_NOT_INSTALLED = "no usable GPU: cuda-python is not installed (it exists for Linux and Windows)"


class _MissingBindings:
    """Lets the package be imported without cuda-python, and fails at the first use of a GPU."""

    def __getattr__(self, name: str) -> Any:
        raise NoGpuError(_NOT_INSTALLED)


try:
    from cuda.bindings import driver as cuda
except ModuleNotFoundError:
    cuda = _MissingBindings()


def bindings_version() -> str | None:
    """The release of cuda-python's bindings, or None if they are not installed."""
    if isinstance(cuda, _MissingBindings):
        return None
    return str(sys.modules["cuda.bindings"].__version__)


@cache
def driver_library() -> ctypes.CDLL:
    """The driver's own exports, for the calls that the bindings cannot make on an older driver."""
    name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise NoGpuError(f"no usable GPU: the NVIDIA driver ({name}) was not found") from error
