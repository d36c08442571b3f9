"""`op @ b` for CuPy, PyTorch and JAX."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Literal

from autoptx.arrays import eager
from autoptx.arrays.family import TRANSPOSED, Family
from autoptx.arrays.kernel_source import OperatorSettings
from autoptx.arrays.libraries import library_of
from autoptx.errors import UsageError
from autoptx.lookup.paths import FilePath, absolute_path
from autoptx.matrix import load_matrix
from autoptx.matrix.constant import ConstantMatrix
from autoptx.options import make_matrix, parse_budget

_ON_MISS = "tune", "library", "raise"
_PICKLE_FORMAT = 2


class Operator:
    """A constant matrix that multiplies arrays on a GPU with tuned kernels.

    `a` is a path, or a dense or sparse matrix of numpy, SciPy, CuPy, PyTorch or JAX. It is copied.
    Where `cache` has no kernel for an array, `on_miss` says whether to tune one (for at most about
    `budget`), to use the array library's own product, or to raise `Miss`.
    """

    shape: tuple[int, int]
    __array_ufunc__ = None  # so that NumPy and CuPy leave `b @ op` to `__rmatmul__`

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
        if isinstance(cache, str | os.PathLike):
            source: str | bytes | None = absolute_path(cache) if cache else None
        else:
            source = None if cache is None else bytes(cache)
        seconds = None if budget is None else parse_budget(budget)
        settings = OperatorSettings(source, on_miss, seconds, os.fspath(a) if is_path else "")
        self._adopt(Family(make_matrix(load_matrix(a) if is_path else _on_host(a), chop), settings))

    def _adopt(self, family: Family, form: int = 0) -> "Operator":
        self._family, self._name, self._form = family, family.name, form
        self.shape = family.shape(form)
        return self

    @property
    def T(self) -> "Operator":
        """The transpose, which has kernels of its own."""
        other = object.__new__(Operator)
        other._family, other._name, other._form = self._family, self._name, self._form ^ TRANSPOSED
        other.shape = self.shape[::-1]
        return other

    def __call__(
        self, b: Any, out: Any = None, alpha: Any = 1, beta: Any = 0, *, axis: int = 0
    ) -> Any:
        """Return alpha*A*b + beta*out, with A applied along `axis`, in `out` or in a new array."""
        if out is None and not (isinstance(beta, int | float) and beta == 0):
            raise UsageError("beta scales what `out` holds, so it needs out=")
        return self._apply(self._form, b, _counted_from_zero(axis, b), out, alpha, beta)

    def __matmul__(self, b: Any) -> Any:
        """`A @ b`. With three axes or more, b is a stack of matrices, as in `numpy.matmul`."""
        count = _count_axes(b)
        if count > 2 and hasattr(b, "shape") and b.shape[-2] != self.shape[1] == b.shape[0]:
            raise UsageError(
                f"b has shape {tuple(b.shape)}, and `op @ b` multiplies along its last axis but "
                "one, as matmul does. To multiply along its first axis, write `op(b)`"
            )
        return self._apply(self._form, b, count - 2 if count > 1 else 0, None, 1, 0)

    def __rmatmul__(self, b: Any) -> Any:
        """`b @ A`, which is the transpose applied along b's last axis."""
        return self._apply(self._form ^ TRANSPOSED, b, _count_axes(b) - 1, None, 1, 0)

    def _apply(self, form: int, b: Any, axis: int, out: Any, alpha: Any, beta: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from autoptx.arrays import torch_compile

            return torch_compile.apply(self._name, form, b, axis, out, alpha, beta)
        return _integration(type(b)).apply(self._family, form, b, axis, out, alpha, beta)

    def bind(
        self, b: Any, out: Any, alpha: float = 1, beta: float = 0, *, axis: int = 0
    ) -> Callable[[], None]:
        """Check everything once, and return a function that does `op(b, out, alpha, beta)`."""
        arguments = self._family, self._form, b, _counted_from_zero(axis, b), out, alpha, beta
        step: Callable[[], None] = _integration(type(b)).bind(*arguments)
        return step

    @property
    def __torch_function__(self) -> Any:
        """PyTorch's compiler reads this just before it needs what `torch_compile` sets up."""
        if "torch._dynamo" in sys.modules:
            from autoptx.arrays import torch_compile  # noqa: F401
        return _torch_matmul

    def __reduce__(self) -> tuple[Any, ...]:
        family = self._family
        return _load, (_PICKLE_FORMAT, family.a.entries, self._form, vars(family.settings))

    def __repr__(self) -> str:
        return "<autoptx.Operator {} x {}>".format(*self.shape)


def _torch_matmul(function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Serves `torch.matmul` and a tensor's `@`, with an operator on either side."""
    name = function.__name__
    if kwargs or name not in ("matmul", "__matmul__", "__rmatmul__"):
        return NotImplemented
    left, right = args[::-1] if name == "__rmatmul__" else args
    if isinstance(left, Operator):
        return left.__matmul__(right)
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling() and function is not torch.matmul:
        from autoptx.arrays import torch_compile

        if not torch_compile.TELLS_SIDES_APART:
            raise UsageError("this PyTorch compiles `op @ b` as `b @ op`: write `torch.matmul`")
    return right.__rmatmul__(left)


def _load(version: int, entries: Any, form: int, settings: dict[str, Any]) -> Operator:
    """Pickles name this function."""
    if version > _PICKLE_FORMAT:
        raise UsageError(
            f"this operator was pickled in the newer format {version}: upgrade autoptx"
        )
    family = Family(ConstantMatrix(entries), OperatorSettings(**settings))
    return object.__new__(Operator)._adopt(family, form)


def _rebuild(a: ConstantMatrix, settings: Any) -> Operator:
    """Pickles of format 1 name this function."""
    return _load(1, a.entries, 0, vars(settings))


def _find_integration(array_type: type) -> Any:
    """The module whose `apply` and `bind` take this type of array."""
    if (torch := sys.modules.get("torch")) and issubclass(array_type, torch.Tensor):
        return import_module("autoptx.arrays.torch")
    if (jax := sys.modules.get("jax")) and issubclass(array_type, jax.Array | jax.core.Tracer):
        return import_module("autoptx.arrays.jax")
    return eager


_integration: Callable[[type], Any] = cache(_find_integration)


def _count_axes(b: Any) -> int:
    count: int = b.ndim if hasattr(b, "ndim") else len(library_of(type(b)).view("b", b).shape)
    if not count:
        raise UsageError("b is a single number, and has no axis to multiply along")
    return count


def _counted_from_zero(axis: Any, b: Any) -> int:
    count = _count_axes(b)
    if not (hasattr(axis, "__index__") and -count <= axis < count):
        raise UsageError(f"axis must be a whole number from {-count} to {count - 1}, not {axis!r}")
    return int(axis) % count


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
