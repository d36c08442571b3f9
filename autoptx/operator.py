"""`op @ b` for CuPy, PyTorch and JAX."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Literal

import numpy as np

from autoptx.errors import UsageError
from autoptx.integrations import product as any_library
from autoptx.integrations.kernel_source import OperatorSettings
from autoptx.integrations.product import Product
from autoptx.lookup.paths import FilePath, absolute_path, default_cache_path
from autoptx.matrix import load_matrix
from autoptx.options import make_problem, parse_budget

_ON_MISS = "tune", "library", "raise"


class Operator:
    """A constant matrix that multiplies arrays on a GPU with tuned kernels.

    `a` is a path, or a dense or sparse matrix of numpy, SciPy, CuPy, PyTorch or JAX. It is copied.
    Where `cache` has no kernel for an array, `on_miss` says whether to tune one (for at most about
    `budget`), to use the array library's own product, or to raise `Miss`.
    """

    shape: tuple[int, int]
    T: "Operator"

    def __init__(
        self,
        a: Any,
        *,
        cache: FilePath | bytes | None = None,
        on_miss: Literal["tune", "library", "raise"] = "tune",
        budget: float | str | None = None,
        chop: float | None = None,
    ) -> None:
        if on_miss not in _ON_MISS:
            raise UsageError(f"on_miss must be one of {', '.join(_ON_MISS)}, not {on_miss!r}")
        is_path = isinstance(a, str | os.PathLike)
        if cache is None or isinstance(cache, str | os.PathLike):
            cache = absolute_path(cache or default_cache_path())
        seconds = None if budget is None else parse_budget(budget)
        settings = OperatorSettings(cache, on_miss, seconds, os.fspath(a) if is_path else "")
        options: dict[str, Any] = {} if chop is None else {"chop": chop}
        matrix = make_problem(load_matrix(a) if is_path else _on_host(a), **options).a
        self._wrap(Product(matrix, settings))

    def _wrap(self, product: Product, transpose: "Operator | None" = None) -> "Operator":
        # `torch.compile` can read plain attributes, but could not make a transpose on demand.
        self._product, self._name, self.shape = product, product.name, product.shape
        self.T = transpose or object.__new__(Operator)._wrap(product.transpose, self)
        return self

    def __call__(self, b: Any, out: Any = None, alpha: float = 1, beta: float = 0) -> Any:
        """Return alpha*A*b + beta*out, for a b of shape (k, ...), in `out` or in a new array."""
        if out is None and beta != 0:
            raise UsageError("beta scales what `out` holds, so it needs out=")
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from autoptx.integrations.torch import apply_in_compiler

            return apply_in_compiler(self._name, b, out, alpha, beta)
        if alpha != 1 or beta != 0:
            alpha, beta = _real("alpha", alpha), _real("beta", beta)
        return _integration(type(b)).apply(self._product, b, out, alpha, beta)

    __matmul__ = __call__

    def bind(self, b: Any, out: Any, alpha: float = 1, beta: float = 0) -> Callable[[], None]:
        """Check everything once, and return a function that does `op(b, out, alpha, beta)`."""
        alpha, beta = _real("alpha", alpha), _real("beta", beta)
        step: Callable[[], None] = _integration(type(b)).bind(self._product, b, out, alpha, beta)
        return step

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """`torch.compile` turns `op @ b` into a call of this, and never tries `__matmul__`."""
        torch = sys.modules["torch"]
        if kwargs or function.__name__ not in ("matmul", "__matmul__"):
            return NotImplemented
        if isinstance(args[0], cls):
            return args[0](args[1])
        # It also swaps the operands, so that there alone `op @ b` looks the same as `b @ op`.
        if torch.compiler.is_dynamo_compiling() and function is not torch.matmul:
            return args[1](args[0])
        return NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._product.a, self._product.settings)

    def __repr__(self) -> str:
        return "<autoptx.Operator {} x {}>".format(*self.shape)


def _rebuild(*parts: Any) -> Operator:
    return object.__new__(Operator)._wrap(Product(*parts))


def _find_integration(array_type: type) -> Any:
    """The module whose `apply` and `bind` take this type of array."""
    if (torch := sys.modules.get("torch")) and issubclass(array_type, torch.Tensor):
        return import_module("autoptx.integrations.torch")
    if (jax := sys.modules.get("jax")) and issubclass(array_type, jax.Array | jax.core.Tracer):
        return import_module("autoptx.integrations.jax")
    return any_library


_integration: Callable[[type], Any] = cache(_find_integration)


def _real(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise UsageError(f"{name} must be a real number on the host, not {value!r}")
    return float(value)


def _on_host(a: Any) -> Any:
    """A matrix of any library as one of numpy or SciPy."""
    torch = sys.modules.get("torch")
    if torch and isinstance(a, torch.Tensor):
        if a.requires_grad and torch.is_grad_enabled():
            warnings.warn("A is taken as a constant, and will get no gradient", stacklevel=3)
        a = a.detach().cpu()
        a = a.resolve_conj() if a.is_complex() else a.double()  # numpy has no bf16
        if a.layout == torch.strided:
            return a.numpy()
        from scipy.sparse import coo_array

        a = a.to_sparse_coo().coalesce()
        return coo_array((a.values().numpy(), tuple(a.indices().numpy())), tuple(a.shape))
    if type(a).__module__.startswith("cupy"):  # or cupyx, which has the sparse matrices
        return a.get()
    return a.copy_to_host() if hasattr(a, "copy_to_host") else a
