"""`op @ b` for CuPy, PyTorch, JAX and NumPy."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, Literal

import numpy as np

from autoptx.arrays import eager
from autoptx.arrays.family import ADJOINT, TRANSPOSED, Family, Recipe
from autoptx.arrays.given_matrix import read_given
from autoptx.arrays.kernel_source import OperatorSettings, parse_settings
from autoptx.arrays.libraries import library_of
from autoptx.errors import UsageError
from autoptx.lookup.paths import FilePath
from autoptx.matrix.constant import ConstantMatrix

_PICKLE_FORMAT = 2
# By form. The compiler of PyTorch 2.9 cannot trace `^` if it takes a form for a variable.
_TRANSPOSE_OF = tuple(form ^ TRANSPOSED for form in range(4))
_ADJOINT_OF = tuple(form ^ ADJOINT for form in range(4))


class Operator:
    """A constant matrix that multiplies arrays on a GPU with tuned kernels.

    `a` is a path, or a dense or sparse matrix of NumPy, SciPy, CuPy, PyTorch or JAX. It is copied.
    Where `cache` has no kernel for an array, `on_miss` says whether to tune one, to take the
    nearest that there is, to use the array library's own product, or to raise `Miss`. The first
    search covers the sizes `n`, and each takes at most about `budget`. Misses are recorded in the
    directory `spool`.
    """

    shape: tuple[int, int]
    ndim = 2
    __array_ufunc__ = None  # so that NumPy and CuPy leave `b @ op` to `__rmatmul__`

    def __init__(
        self,
        a: Any,
        *,
        cache: FilePath | bytes | None = None,
        n: str | int | Iterable[Any] | None = None,
        on_miss: Literal["tune", "nearest", "library", "raise"] = "tune",
        spool: FilePath | None = None,
        budget: float | str | None = None,
        chop: float | None = None,
    ) -> None:
        label = os.fspath(a) if isinstance(a, str | os.PathLike) else ""
        settings = parse_settings(cache, on_miss, budget, n, spool, label)
        real, imaginary, type_name = read_given(a, chop)
        self._adopt(Family(real, imaginary, settings), 0, type_name)

    def _adopt(self, family: Family, form: int, type_name: str) -> "Operator":
        self._family, self._name, self._form, self._type_name = family, family.name, form, type_name
        self._is_complex, self.shape = family.imaginary is not None, family.shape(form)
        _register_with_frameworks()
        return self

    def _transposed(self, form: int) -> "Operator":
        # PyTorch's compiler traces this, and must not look into the family.
        other = object.__new__(Operator)
        other._family, other._name, other._form = self._family, self._name, form
        other._type_name, other._is_complex = self._type_name, self._is_complex
        other.shape = self.shape[::-1]
        return other

    @property
    def T(self) -> "Operator":
        """The transpose, which has kernels of its own."""
        return self._transposed(_TRANSPOSE_OF[self._form])

    @property
    def H(self) -> "Operator":
        """The conjugate transpose."""
        return self._transposed(_ADJOINT_OF[self._form])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type that a solver should work in. A product has the precision of b."""
        return np.dtype(self._type_name)

    def __call__(
        self, b: Any, out: Any = None, alpha: Any = 1, beta: Any = 0, *, axis: int = 0
    ) -> Any:
        """Return alpha*A*b + beta*out, with A applied along `axis`, in `out` or in a new array."""
        if out is None and not (isinstance(beta, (int, float)) and beta == 0):
            raise UsageError("beta scales what `out` holds, so it needs out=")
        if axis != 0 or type(axis) is not int or not getattr(b, "ndim", 0):  # the usual is quick
            axis = _counted_from_zero(axis, b)
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return self._in_compiler(b, axis, out, alpha, beta)
        return _integration(type(b)).apply(self._family, self._form, b, axis, out, alpha, beta)

    def __matmul__(self, b: Any) -> Any:
        """`A @ b`. With three axes or more, b is a stack of matrices, as in `numpy.matmul`."""
        count = getattr(b, "ndim", 0) or _count_axes(b)
        if count > 2 and hasattr(b, "shape") and b.shape[-2] != self.shape[1] == b.shape[0]:
            raise UsageError(
                f"b has shape {tuple(b.shape)}, and `op @ b` multiplies along its last axis but "
                "one, as matmul does. To multiply along its first axis, write `op(b)`"
            )
        axis = count - 2 if count > 1 else 0
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return self._in_compiler(b, axis, None, 1, 0)
        return _integration(type(b)).apply(self._family, self._form, b, axis, None, 1, 0)

    def __rmatmul__(self, b: Any) -> Any:
        """`b @ A`, which is the transpose applied along b's last axis."""
        form, axis = _TRANSPOSE_OF[self._form], _count_axes(b) - 1
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return self.T._in_compiler(b, axis, None, 1, 0)
        return _integration(type(b)).apply(self._family, form, b, axis, None, 1, 0)

    # The names by which the solvers of SciPy and CuPy know a linear operator.
    matvec = matmat = __matmul__

    def rmatvec(self, b: Any) -> Any:
        """`op.H @ b`."""
        return self.H @ b

    rmatmat = rmatvec

    def _in_compiler(self, b: Any, axis: int, out: Any, alpha: Any, beta: Any) -> Any:
        from autoptx.arrays import torch_compile

        named = self._name, self._is_complex, self._form
        return torch_compile.apply(*named, b, axis, out, alpha, beta)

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
        state = {
            "real": family.a.entries,
            "imaginary": family.imaginary and family.imaginary.entries,
            "form": self._form,
            "type": self._type_name,
            "settings": vars(family.settings),
        }
        return _load, (_PICKLE_FORMAT, state)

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


def _load(version: int, state: dict[str, Any]) -> Operator:
    """Pickles name this function."""
    if version > _PICKLE_FORMAT:
        raise UsageError(
            f"this operator was pickled in the newer format {version}: upgrade autoptx"
        )
    imaginary = None if state["imaginary"] is None else ConstantMatrix(state["imaginary"])
    settings = OperatorSettings(**state["settings"])
    family = Family(ConstantMatrix(state["real"]), imaginary, settings)
    return object.__new__(Operator)._adopt(family, state["form"], state["type"])


def _rebuild(a: ConstantMatrix, settings: Any) -> Operator:
    """Pickles of format 1 name this function."""
    family = Family(a, None, OperatorSettings(**vars(settings)))
    return object.__new__(Operator)._adopt(family, 0, "float64")


def _register_with_frameworks() -> None:
    """A saved program of PyTorch, or a `jit` that is given an operator, may precede any product."""
    if sys.modules.get("torch"):
        with suppress(UsageError):  # a PyTorch that is too old matters only if it is used
            import_module("autoptx.arrays.torch")
    if sys.modules.get("jax"):
        _register_pytree()


@cache
def _register_pytree() -> None:
    """To JAX an operator is a constant with no arrays in it, so equal ones are compiled once."""

    def flatten(op: Operator) -> tuple[tuple[()], tuple[Recipe, int, str]]:
        return (), (op._family.recipe, op._form, op._type_name)

    def unflatten(parts: tuple[Recipe, int, str], _: Any) -> Operator:
        return object.__new__(Operator)._adopt(parts[0].family(), *parts[1:])

    with suppress(ValueError):  # another thread, or the user, has registered it
        sys.modules["jax"].tree_util.register_pytree_node(Operator, flatten, unflatten)


def _find_integration(array_type: type) -> Any:
    """The module whose `apply` and `bind` take this type of array."""
    if (torch := sys.modules.get("torch")) and issubclass(array_type, torch.Tensor):
        return import_module("autoptx.arrays.torch")
    if (jax := sys.modules.get("jax")) and issubclass(array_type, jax.Array | jax.core.Tracer):
        return import_module("autoptx.arrays.jax")
    if (values := sys.modules.get("autoptx.tracing.values")) and issubclass(
        array_type, values.Value
    ):
        return import_module("autoptx.arrays.traced")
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
