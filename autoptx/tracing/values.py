"""What a function is given in place of its arrays and numbers while it is traced."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autoptx.problem.graph import Node
from autoptx.tracing.builder import Builder, Entries
from autoptx.tracing.errors import TraceError, mixes_columns

Rule = Callable[..., Node]  # makes a node from a node of each operand

# What can be traced. `ufuncs.py` and `functions.py` fill these.
UFUNCS: dict[str, Callable[..., Any]] = {}
FUNCTIONS: dict[object, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}

_SUPPORTED = (
    "A fused function has @ by a constant, + - * /, constant powers, comparisons, abs, sqrt, exp, "
    "log, tanh, scipy.special.erf, minimum, maximum and where, with indexing, stacking and sums. "
    "Write it with those, or do it outside the function"
)
_REDUCTIONS = {"add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min}


def unknown(name: str) -> TraceError:
    return TraceError(f"{name} cannot be traced. {_SUPPORTED}")


class ColumnCount:
    """n in the shape of a traced array. It may only be passed on, as part of another shape, or as
    the size of a scatter. For that it knows which argument's `array` it belongs to, if any."""

    def __init__(self, array: int | None) -> None:
        self.array = array

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(
            "n, the number of columns, is used as a value, but one trace serves every n. For a "
            "new array write np.zeros_like(u), np.zeros_like(u, shape=(rows, n)) or np.stack; for "
            "arithmetic, pass the number as an argument"
        )

    __index__ = __int__ = __float__ = __bool__ = __array__ = __neg__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __eq__(self, other: object) -> bool:
        return is_n(other) or self._refuse()

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "n"


def is_n(length: Any) -> bool:
    return isinstance(length, ColumnCount)


class Value(NDArrayOperatorsMixin):
    """Something that is known only at run time. A truth value is held as 1 or 0."""

    __array_priority__ = 1000  # so that other libraries' arrays leave their operators to this

    builder: Builder
    is_bool: bool
    shape: tuple[Any, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        element = self.builder.dtype.b
        element.encode(0)  # NumPy knows the name of bf16 only once that has been used
        return np.dtype(bool if self.is_bool else element.numpy_name)

    @property
    def T(self) -> Any:
        return FUNCTIONS[np.transpose](self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name, (out,) = ufunc.__name__, options.pop("out", [None])[:1]
        if method == "reduce" and name in _REDUCTIONS:
            result = FUNCTIONS[_REDUCTIONS[name]](*inputs, **{"axis": 0} | options)
        elif (name, method) == ("add", "at"):
            raise TraceError("write autoptx.scatter_add(values, index, size) for np.add.at")
        elif method != "__call__" or name not in UFUNCS:
            raise unknown(name if method == "__call__" else f"{name}.{method}")
        elif options:
            raise unknown(f"{name} with {next(iter(options))}=")
        else:
            result = UFUNCS[name](*inputs)
        if out is None or (isinstance(out, Uniform) and not out.shape):  # as `dt *= 2` does
            return result
        if not isinstance(out, Traced):
            raise TraceError(
                "a constant array is changed in place by a value that is known only at run time: "
                "write `a = a + b`, or start from np.zeros_like(u)"
            )
        out[...] = result
        return out

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if function not in FUNCTIONS:
            raise unknown(f"{function.__module__}.{function.__name__}")
        return FUNCTIONS[function](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return partial(METHODS[name], self)
        raise AttributeError(f"a traced array has no .{name}. {_SUPPORTED}")

    def __getitem__(self, key: Any) -> Any:
        return METHODS["getitem"](self, key)

    def __len__(self) -> int:
        if not self.shape:
            raise TraceError("a number has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if self.shape and is_n(self.shape[0]):
            raise mixes_columns("this loops over the columns")
        return (self[index] for index in range(len(self)))

    def __array__(self, *_: Any, **__: Any) -> Any:
        # SciPy leaves `a @ x` to x only if x converts to a single object.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse._"):
            holder = np.empty((), object)
            holder[()] = None
            return holder
        raise TraceError(
            "a value that is known only at run time cannot become a NumPy array, or be stored in "
            "one. Write np.stack([x, y]) for np.array([x, y]), leave np.asarray out, and make "
            "new arrays with np.zeros_like(u)"
        )

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "this branches on a value that is known only at run time. Write np.where(condition, "
            "x, y) for `if`, np.maximum and np.minimum for max and min, and & | ~ for and, or, not"
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "this needs a Python number, but arrays and the numbers among the arguments are known "
            "only at run time. Write NumPy's functions, such as np.sqrt, in place of math's, and "
            "close over a number that is an index or a count"
        )

    __int__ = __index__ = __complex__ = __round__ = __float__


class Traced(Value):
    """An array with columns. Its `entries` have length 1 along `axis`, where the columns are.

    If it is only a part of an argument, `origin` is that argument's number.
    """

    def __init__(
        self,
        builder: Builder,
        entries: Entries,
        axis: int,
        is_bool: bool = False,
        origin: int | None = None,
    ) -> None:
        self.builder, self.entries, self.axis, self.is_bool = builder, entries, axis, is_bool
        self.origin = origin
        self.shape = (*entries.shape[:axis], ColumnCount(origin), *entries.shape[axis + 1 :])

    def with_entries(self, entries: Entries, axis: int | None = None) -> "Traced":
        axis = self.axis if axis is None else axis
        return Traced(self.builder, entries, axis, self.is_bool, self.origin)

    @property
    def size(self) -> Any:
        return self.shape[0] if self.ndim == 1 else int(self.shape[self.axis])

    def __len__(self) -> int:
        """It must be a Python integer, so the trace then serves only flat arrays of this length."""
        usage = self.builder.usage
        if self.axis or self.origin is None or self.origin not in usage.lengths:
            return super().__len__()
        usage.measured.add(self.origin)
        return int(usage.lengths[self.origin])

    @property
    def mT(self) -> Any:
        return FUNCTIONS[np.swapaxes](self, -1, -2)

    def __setitem__(self, key: Any, value: Any) -> None:
        METHODS["setitem"](self, key, value)

    def __copy__(self, *_: Any) -> "Traced":
        return self.with_entries(self.entries.copy())

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<traced array of shape {self.shape}>"


class Uniform(Value):
    """A value with no columns: a number that is given at run time, or what is made of those and
    of constants. Which of its axes holds rows is known only when it meets a traced array, so it
    keeps the `rule` that makes its nodes from those of its `operands`, and that rule's `name`.
    """

    def __init__(
        self, builder: Builder, rule: Rule, operands: list[Any], name: str, is_bool: bool = False
    ) -> None:
        self.builder, self.rule, self.operands = builder, rule, operands
        self.name, self.is_bool = name, is_bool
        self.shape = np.broadcast_shapes(*(operand.shape for operand in operands))

    @staticmethod
    def number(builder: Builder, node: Node, is_bool: bool = False) -> "Uniform":
        builder.number(node)
        return Uniform(builder, lambda: node, [], "number", is_bool)

    def __repr__(self) -> str:
        return f"<run-time value of shape {self.shape}>"
