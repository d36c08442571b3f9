"""Indexing, reshaping and joining, which NumPy does to a traced array's entries."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autoptx.tracing.errors import TraceError, mixes_columns
from autoptx.tracing.pointwise import as_operand, builder_of, is_bool, is_sparse, spread
from autoptx.tracing.values import UFUNCS, N, Traced, Uniform, Value, unknown


def moved(move: Callable[..., Any], *arrays: Any) -> Any:
    """The result of a function that only moves entries, and does not reorder the columns."""
    if len(arrays) == 1 and isinstance(arrays[0], Uniform):
        return _moved_uniform(move, arrays[0], arrays[0].shape)
    if not all(isinstance(each, Traced) for each in arrays):
        raise TraceError(
            "only arrays with columns can be joined: write a constant part as np.zeros_like(u), "
            "np.ones_like(u) or np.full_like(u, value)"
        )
    entries = move(*(each.entries for each in arrays))
    # The columns have gone to the axis that grows if there are two of them.
    wider = move(*(np.broadcast_to(False, with_columns(each.shape, 2)) for each in arrays))
    grown = [axis for axis, length in enumerate(entries.shape) if length != wider.shape[axis]]
    if len(grown) != 1 or (entries.shape[grown[0]], wider.shape[grown[0]]) != (1, 2):
        raise mixes_columns("this joins, repeats or flattens the columns")
    return Traced(builder_of(arrays), entries, grown[0], all(map(is_bool, arrays)))


def _moved_uniform(move: Callable[..., Any], operand: Any, shape: tuple[int, ...]) -> Any:
    if is_sparse(operand):
        raise TraceError("transpose or index a sparse matrix before it is scaled")
    if shape and not operand.shape:
        return operand
    if not isinstance(operand, Uniform):
        return np.asarray(move(np.broadcast_to(operand, shape)))
    parts = [_moved_uniform(move, each, shape) for each in operand.operands]
    if not parts:
        return operand * move(np.ones(()))
    if any(each.shape for each in parts):
        return Uniform(operand.builder, operand.rule, parts, operand.name, operand.is_bool)
    return UFUNCS[operand.name](*parts)


def with_columns(shape: Sequence[Any], n: int) -> tuple[int, ...]:
    return tuple(n if length is N else length for length in shape)


def other_axes(x: Value, axis: Any, what: str) -> tuple[int, ...]:
    """`axis`, which may be several or None for all, from zero. It must not be the columns."""
    if not isinstance(x, Traced):
        raise unknown(f"{what} of a value with no columns")
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if x.axis in axes:
        raise mixes_columns(
            f"{what} works along the columns" + " if it has no axis=" * (axis is None)
        )
    return axes


def getitem(x: Value, key: Any) -> Any:
    key = _checked_key(x, key)
    return moved(lambda entries: entries[key], x)


def setitem(x: Traced, key: Any, value: Any) -> None:
    if not x.entries.flags.writeable:
        raise TraceError(
            "this changes an argument, or a broadcast array, in place. Write `u = u + ...` or "
            "start from u.copy(), return the new value, and call the function with out=u"
        )
    value = as_operand(value)
    if isinstance(key, Traced) and key.is_bool and key.ndim == x.ndim and not value.shape:
        key, value = ..., np.where(key, value, x)
    if x.is_bool and not is_bool(value):
        value = as_operand(value != 0)
    x.entries[_checked_key(x, key)] = spread(value, getitem(x, key))


def _checked_key(x: Value, key: Any) -> tuple[Any, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, Value) for part in parts):
        raise TraceError(
            "an index must be a constant, and this one is known only at run time: close over it, "
            "or write np.where(mask, x, y) for a mask"
        )
    if not isinstance(x, Traced):
        return parts
    widths = [_axes_indexed(part) for part in parts]
    axis = 0
    for part, width in zip(parts, widths, strict=True):
        end = axis + (x.ndim - sum(widths) if part is ... else width)
        if axis <= x.axis < end and part is not ... and not _takes_all(part):
            raise mixes_columns("this indexes or slices the columns")
        axis = end
    return tuple(slice(None) if _takes_all(part) else part for part in parts)


def _axes_indexed(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return np.ndim(part) if not isinstance(part, slice) and np.asarray(part).dtype == bool else 1


def _takes_all(part: Any) -> bool:
    is_slice = isinstance(part, slice) and (part.stop is None or part.stop is N)
    return is_slice and part.start in (None, 0) and part.step in (None, 1)


def reshape(x: Value, shape: Any, order: str = "C") -> Any:
    lengths = list(shape) if isinstance(shape, Sequence) else [shape]
    if order != "C":
        raise unknown(f"reshape with order={order!r}")
    if not isinstance(x, Traced):
        return moved(lambda values: values.reshape(lengths), x)
    if not any(length is N for length in lengths):
        if -1 not in lengths:
            raise TraceError("the new shape fixes n: write -1 or u.shape[-1] for the columns")
        lengths[lengths.index(-1)] = N
    axis, narrow = _column_axis(lengths), with_columns(lengths, 1)
    if -1 in narrow or math.prod(narrow) == x.entries.size:
        entries = x.entries.reshape(narrow)
        if math.prod(entries.shape[:axis]) == math.prod(x.entries.shape[: x.axis]):
            return x.with_entries(entries, axis)
    raise mixes_columns(f"the shape {x.shape} becomes {shape}, which has other columns")


def broadcast_to(x: Any, shape: Sequence[Any]) -> Traced:
    entries = spread(x, empty(x, shape))
    return Traced(
        x.builder, np.broadcast_to(entries, entries.shape), _column_axis(shape), x.is_bool
    )


def empty(like: Value, shape: Sequence[Any]) -> Traced:
    """An array whose entries the caller must set."""
    return Traced(like.builder, np.zeros(with_columns(shape, 1), np.int64), _column_axis(shape))


def _column_axis(shape: Sequence[Any]) -> int:
    axes = [axis for axis, length in enumerate(shape) if length is N]
    if len(axes) != 1:
        raise TraceError(
            f"the shape {tuple(shape)} must have the columns once: take n from an array's .shape"
        )
    return axes[0]


def squeeze(x: Value, axis: Any = None) -> Any:
    if axis is None:
        axis = tuple(each for each, length in enumerate(x.shape) if length is not N and length == 1)
    axes = other_axes(x, axis, "squeeze")
    return moved(lambda entries: entries.squeeze(axes), x)
