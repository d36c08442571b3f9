"""Sorts a call's arguments into arrays, numbers and settings."""

import inspect
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from numbers import Number, Real
from operator import itemgetter
from typing import Any

import numpy as np

from autoptx.arrays.libraries.base import name_of
from autoptx.dtypes import DTYPES, DType
from autoptx.errors import UsageError
from autoptx.problem.function import Kind
from autoptx.tracing import Index, Parameter
from autoptx.tracing.values import Value

FUNCTION_DTYPES = {
    DTYPES[name].b.numpy_name: DTYPES[name] for name in ("f64", "f32", "f16", "bf16")
}
_INDEX_KINDS: dict[str, Kind] = {"int32": "s32", "int64": "s64"}
_FLAGS = bool, np.bool_, str, type(None)


class Pattern:
    """Calls with the same keywords, and with arguments of the same Python types.

    Their *values* are the positional arguments and then the keywords'. `arrays`, `numbers` and
    `settings` are places among those, in the order of the function's parameters. A setting is any
    other argument, such as `self` or a flag, and each that is met has a trace of its own.
    """

    def __init__(
        self, function: Callable[..., Any], types: Sequence[type], keywords: Sequence[str]
    ) -> None:
        self._function, self._keywords = function, keywords
        self.is_nested = any(issubclass(each, Value) for each in types)
        kinds = list(map(_kind, types))
        order = self._order(len(types))
        self.numbers = [place for place in order if kinds[place] == "number"]
        self.settings = [place for place in order if kinds[place] == "setting"]
        self.arrays = [place for place in order if kinds[place] not in ("number", "setting")]
        self.arrays_of, self.numbers_of = _picker(self.arrays), _picker(self.numbers)
        libraries = list(dict.fromkeys(kinds[place] for place in self.arrays))
        if not self.is_nested:
            if len(libraries) != 1:
                raise UsageError(
                    "the arrays among the arguments must be those of one library, but there are "
                    f"{'those of ' + ' and '.join(libraries) if libraries else 'none'}. Pass each "
                    "array with columns as an argument of its own, and close over constants"
                )
            self.library = module_for(types[self.arrays[0]])

    def parameters(
        self, arrays: Sequence[Any], columns: int
    ) -> tuple[tuple[Parameter, ...], DType]:
        """Those of a trace, which takes the arrays and then the numbers, and its type."""
        shapes: list[Parameter] = []
        names, others = set(), slice(1, None) if columns == 0 else slice(-1)
        for x in arrays:
            shape, name = tuple(map(int, x.shape[others])), name_of(x.dtype)
            if "complex" in name:
                raise UsageError("a fused function is real, but an argument is complex")
            if not x.ndim:
                shapes.append("scalar")
            elif name in _INDEX_KINDS:
                shapes.append(Index(shape, _INDEX_KINDS[name]))
            else:
                shapes.append(shape)
                names.add(name)
        if len(names) != 1 or not names <= FUNCTION_DTYPES.keys():
            raise UsageError(
                f"the arrays must all hold the same one of {', '.join(FUNCTION_DTYPES)}, but for "
                "indices of int32 or int64, and one must have columns. These hold "
                f"{' and '.join(sorted({name_of(x.dtype) for x in arrays}))}: convert them"
            )
        shapes += ["number" for _ in self.numbers]
        return tuple(shapes), FUNCTION_DTYPES[names.pop()]

    def call(self, values: Sequence[Any], *stand_ins: Any) -> Any:
        """Call the function with `stand_ins` for the arrays and then the numbers."""
        given = list(values)
        for place, stand_in in zip(self.arrays + self.numbers, stand_ins, strict=True):
            given[place] = stand_in
        return self._apply(self._function, given)

    def _apply(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        count = len(values) - len(self._keywords)
        return function(*values[:count], **dict(zip(self._keywords, values[count:], strict=True)))

    def _order(self, count: int) -> list[int]:
        """It is the same however the keywords were written, so such calls share their kernels."""
        try:
            signature = inspect.signature(self._function)
        except ValueError:  # a built-in function may have none
            return list(range(count))
        bound = self._apply(signature.bind, range(count))
        return [*bound.args, *bound.kwargs.values()]


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Gives the values at some places as a sequence, however few they are."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def module_for(array_type: type) -> Any:
    """The one that runs programs on arrays of this type."""
    kind = _kind(array_type)
    return import_module(f"autoptx.arrays.fused.{kind if kind in ('torch', 'jax') else 'eager'}")


def _kind(cls: type) -> str:
    """The library of an array, or "number" or "setting"."""
    if issubclass(cls, _FLAGS):
        return "setting"
    if issubclass(cls, Real) or cls.__name__ in ("SymFloat", "SymInt", "bfloat16"):
        return "number"
    if issubclass(cls, Number):
        raise UsageError(f"a number among the arguments must be real, not {cls.__name__}")
    if (torch := sys.modules.get("torch")) and issubclass(cls, torch.Tensor):
        return "torch"
    if (jax := sys.modules.get("jax")) and issubclass(cls, jax.Array | jax.core.Tracer):
        return "jax"
    if (cupy := sys.modules.get("cupy")) and issubclass(cls, cupy.ndarray):
        return "cupy"
    if hasattr(cls, "__cuda_array_interface__"):
        raise UsageError(f"a fused function takes no {cls.__name__}: wrap it with cupy.asarray")
    return "numpy" if issubclass(cls, np.ndarray) else "setting"


def is_plain(setting: Any) -> bool:
    """Whether a setting is known by its value. Any other is known by its identity."""
    if isinstance(setting, tuple):
        return all(isinstance(each, Real) or is_plain(each) for each in setting)
    return isinstance(setting, _FLAGS)


def check_holds_no_array(setting: Any) -> None:
    if isinstance(setting, tuple | list | dict):
        items = setting.values() if isinstance(setting, dict) else setting
        if any(_kind(type(each)) not in ("number", "setting") for each in items):
            raise UsageError(
                f"an argument is a {type(setting).__name__} of arrays: pass each as an argument "
                "of its own, or stack them as components"
            )
