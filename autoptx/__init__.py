"""Autotuned PTX kernels for C = alpha*A*B + beta*C with a constant A.

Each name is imported when it is first used, so that a lookup loads next to nothing.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` for this would slow every start of the command line
if TYPE_CHECKING:
    from autoptx.api import Kernel, open_cache, tune
    from autoptx.errors import AutoptxError, MatrixError, NoGpuError, UsageError
    from autoptx.fused import fuse, scatter_add
    from autoptx.lookup.errors import CacheError, Miss, RequestError
    from autoptx.lookup.gpu import Gpu
    from autoptx.matrix import load_matrix
    from autoptx.operator import Operator
    from autoptx.version import __version__

__all__ = [
    "AutoptxError",
    "CacheError",
    "Gpu",
    "Kernel",
    "MatrixError",
    "Miss",
    "NoGpuError",
    "Operator",
    "RequestError",
    "UsageError",
    "__version__",
    "fuse",
    "load_matrix",
    "open_cache",
    "scatter_add",
    "tune",
]

_HOMES = {
    "api": ("Kernel", "open_cache", "tune"),
    "errors": ("AutoptxError", "MatrixError", "NoGpuError", "UsageError"),
    "fused": ("fuse", "scatter_add"),
    "lookup.errors": ("CacheError", "Miss", "RequestError"),
    "lookup.gpu": ("Gpu",),
    "matrix": ("load_matrix",),
    "operator": ("Operator",),
    "version": ("__version__",),
}


def __getattr__(name: str) -> object:
    if name == "torch":  # it is not in `__all__`, since it needs PyTorch
        return import_module("autoptx.torch")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"autoptx.{module}"), name)
    raise AttributeError(f"module 'autoptx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
