"""NumPy's functions and methods that can be traced, other than its ufuncs."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from autoptx.tracing import products, rearrange
from autoptx.tracing.contraction import Labelled, Labels, contract
from autoptx.tracing.errors import TraceError
from autoptx.tracing.pointwise import as_operand, spread
from autoptx.tracing.rearrange import moved, other_axes
from autoptx.tracing.ufuncs import where
from autoptx.tracing.values import FUNCTIONS, METHODS, Traced, Value, unknown


def _move(function: Callable[..., Any], x: Value, *args: Any, **kwargs: Any) -> Any:
    return moved(lambda entries: function(entries, *args, **kwargs), x)


def _join(function: Callable[..., Any], arrays: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.keys() - {"axis"} or len(args) > 1:
        raise unknown(f"{function.__name__} with other options than axis=")
    return moved(lambda *entries: function(entries, *args, **kwargs), *arrays)


def _along(function: Callable[..., Any], x: Any, how: Any, axis: Any = None) -> Any:
    """For functions that could reorder the columns."""
    other_axes(x, axis, function.__name__)
    return _move(function, x, how, axis=axis)


def _flip(x: Traced, axis: Any = None) -> Any:
    return _move(np.flip, x, other_axes(x, axis, "flip"))


def _split(function: Callable[..., Any], x: Traced, sections: Any, axis: int = 0) -> list[Traced]:
    other_axes(x, axis, "split")
    return list(map(x.with_entries, function(x.entries, sections, axis)))


def _pad(x: Traced, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Any:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _move(np.pad, x, pad_width, mode)
    if mode != "constant" or np.ndim(constant_values):
        raise unknown("pad with this mode, or with several values,")
    entry = _full_like(x, constant_values).entries.flat[0]
    return _move(np.pad, x, pad_width, constant_values=entry)


def _full_like(x: Value, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if shape is None and not isinstance(x, Traced):
        return np.ones(x.shape) * fill_value
    if shape is not None and not isinstance(shape, Sequence):
        shape = (shape,)
    array = rearrange.empty(x, x.shape if shape is None else shape)
    array.is_bool = _is_bool_type(x, x.dtype if dtype is None else dtype)
    array[...] = fill_value
    return array


def _filled(fill_value: float) -> Callable[..., Any]:
    return lambda x, dtype=None, *, shape=None: _full_like(x, fill_value, dtype, shape=shape)


def _is_bool_type(x: Value, dtype: Any) -> bool:
    """Refuses a type that would not hold all values of the function's own."""
    wanted, own = np.dtype(dtype), x.builder.dtype.b
    is_wider = wanted.kind == "f" and wanted.itemsize > own.size
    if not (is_wider or wanted.name in ("bool", own.numpy_name)):
        raise TraceError(
            f"every value of this function is {own.numpy_name}, so none can become {wanted}: "
            "convert outside the function"
        )
    return bool(wanted.name == "bool")


def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    if np.dtype(dtype) == x.dtype and not copy:
        return x
    if (x.is_bool and np.dtype(dtype).kind in "fiu") or not _is_bool_type(x, dtype):
        return Traced(x.builder, x.entries.copy(), x.axis) if isinstance(x, Traced) else x * 1.0
    return x != 0


def _copy(x: Any, order: str = "K") -> Any:
    return x.with_entries(x.entries.copy()) if isinstance(x, Traced) else x


def _sum(x: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    axes = other_axes(x, axis, "sum")
    labels: Labels = list(range(x.ndim))
    total = contract([Labelled(x, labels)], [label for label in labels if label not in axes])
    total = total if dtype is None else _astype(total, dtype)
    return _move(np.expand_dims, total, axes) if keepdims else total


def _mean(x: Traced, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = math.prod(x.shape[each] for each in other_axes(x, axis, "mean"))
    return _sum(x, axis, keepdims=keepdims) / count


def _variance(x: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    count = math.prod(x.shape[each] for each in other_axes(x, axis, "var"))
    squares = (x - _mean(x, axis, keepdims=True)) ** 2
    return _sum(squares, axis, keepdims=keepdims) / (count - ddof)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and (ord != 2 or isinstance(axis, tuple)):
        raise unknown(f"the norm with ord={ord!r}")
    return np.sqrt(_sum(x * x, other_axes(x, axis, "norm"), keepdims=keepdims))


def _fold(ufunc: np.ufunc, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """A reduction that no product can do, one slice after another."""
    axes = other_axes(x, axis, f"a reduction by {ufunc.__name__}")
    for each in sorted(axes, reverse=True):
        x = _copy(reduce(ufunc, np.moveaxis(x, each, 0)))
    return _move(np.expand_dims, x, axes) if keepdims else x


def _diff(x: Any, n: int = 1, axis: int = -1) -> Any:
    before = (slice(None),) * other_axes(x, axis, "diff")[0]
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.is_bool else later - earlier
    return x


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, ufunc in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        x = x if limit is None else ufunc(x, limit)
    return _copy(x)


def _fill(x: Traced, value: Any) -> None:
    x[...] = value


def _broadcast_arrays(*arrays: Any) -> tuple[Traced, ...]:
    like = reduce(np.add, (np.zeros_like(each) for each in arrays))
    return tuple(
        Traced(like.builder, spread(each, like), like.axis, each.dtype == bool)
        for each in map(as_operand, arrays)
    )


def _unpacked(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method that takes its tuple as one argument or as several."""
    return lambda x, *args, **kwargs: function(x, *([args] if args[1:] else args), **kwargs)


_ALSO_METHODS: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda *args, **kwargs: np.sqrt(_variance(*args, **kwargs)),
    np.prod: partial(_fold, np.multiply),
    np.max: partial(_fold, np.maximum),
    np.min: partial(_fold, np.minimum),
    np.any: lambda x, *args, **kwargs: _fold(np.logical_or, x != 0, *args, **kwargs),
    np.all: lambda x, *args, **kwargs: _fold(np.logical_and, x != 0, *args, **kwargs),
    np.clip: _clip,
    np.copy: _copy,
    np.astype: _astype,
    np.dot: products.dot,
    np.squeeze: rearrange.squeeze,
    np.swapaxes: partial(_move, np.swapaxes),
    np.take: lambda x, indices, axis=None: _along(np.take, x, indices, axis),
    np.repeat: lambda x, repeats, axis=None: _along(np.repeat, x, repeats, axis),
}
_MOVES = np.transpose, np.moveaxis, np.expand_dims, np.tile, np.atleast_2d
_JOINS = np.stack, np.concatenate, np.vstack, np.hstack, np.dstack, np.column_stack

FUNCTIONS.update(_ALSO_METHODS)
FUNCTIONS.update({function: partial(_move, function) for function in _MOVES})
FUNCTIONS.update({function: partial(_join, function) for function in _JOINS})
FUNCTIONS.update(
    {
        np.amax: _ALSO_METHODS[np.max],
        np.amin: _ALSO_METHODS[np.min],
        np.linalg.norm: _norm,
        np.diff: _diff,
        np.where: where,
        np.einsum: products.einsum,
        np.tensordot: products.tensordot,
        np.reshape: rearrange.reshape,
        np.broadcast_to: rearrange.broadcast_to,
        np.broadcast_arrays: _broadcast_arrays,
        np.roll: lambda x, shift, axis=None: _along(np.roll, x, shift, axis),
        np.delete: lambda x, obj, axis=None: _along(np.delete, x, obj, axis),
        np.append: lambda x, values, axis=None: _join(np.concatenate, [x, values], axis),
        np.flip: _flip,
        np.flipud: partial(_flip, axis=0),
        np.fliplr: partial(_flip, axis=1),
        np.split: partial(_split, np.split),
        np.array_split: partial(_split, np.array_split),
        np.vsplit: partial(_split, np.split),
        np.pad: _pad,
        np.full_like: _full_like,
        np.zeros_like: _filled(0),
        np.empty_like: _filled(0),
        np.ones_like: _filled(1),
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
    }
)
if hasattr(np, "unstack"):  # from NumPy 2.1
    FUNCTIONS[np.unstack] = lambda x, axis=0: tuple(np.moveaxis(x, axis, 0))

METHODS.update({function.__name__: traced for function, traced in _ALSO_METHODS.items()})
METHODS.update(
    reshape=_unpacked(rearrange.reshape),
    transpose=_unpacked(FUNCTIONS[np.transpose]),
    fill=_fill,
    getitem=rearrange.getitem,
    setitem=rearrange.setitem,
)
