"""Indexing, reshaping and joining, which NumPy does to a traced array's entries."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autoptx.tracing.errors import TraceError, mixes_columns
from autoptx.tracing.indexed import gather, is_index
from autoptx.tracing.pointwise import as_operand, builder_of, is_bool, is_sparse, spread
from autoptx.tracing.values import UFUNCS, Traced, Uniform, Value, is_n, unknown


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
    origins = {each.origin for each in arrays}
    origin = origins.pop() if len(origins) == 1 else None
    return Traced(builder_of(arrays), entries, grown[0], all(map(is_bool, arrays)), origin)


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
    return tuple(n if is_n(length) else length for length in shape)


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
    parts = key if isinstance(key, tuple) else (key,)
    if isinstance(x, Traced) and any(map(is_index, parts)):
        return _gathered(x, parts)
    key = _checked_key(x, key)
    return moved(lambda entries: entries[key], x)


def _gathered(x: Traced, parts: tuple[Any, ...]) -> Traced:
    """`x[..., index]`. Beside the indices there may be slices, or integers next to them."""
    place = next(place for place, part in enumerate(parts) if is_index(part))
    index = parts[place]
    # NumPy moves the new axes to the front if a slice parts these.
    picks = [i for i, x in enumerate(parts) if not (x is None or x is ... or isinstance(x, slice))]
    are_adjacent = picks[-1] - picks[0] < len(picks)
    if not (are_adjacent and all(i == place or isinstance(parts[i], Integral) for i in picks)):
        raise TraceError("index one axis at a time, as in q[c][index]")
    try:  # only the columns may not be reversed
        _checked_key(x, (*parts[:place], slice(None, None, -1), *parts[place + 1 :]))
    except TraceError:
        lines = getitem(x, (*parts[:place], slice(None), *parts[place + 1 :]))
        return gather(lines, index, lines.axis)
    raise TraceError(
        "indices among the arguments go along an array's last axis, or its first with columns=0: "
        "write u[index] for a flat u, or q[:, index]"
    )


def setitem(x: Traced, key: Any, value: Any) -> None:
    if not x.entries.flags.writeable:
        raise TraceError(
            "this changes an argument, or a broadcast array, in place. Write `u = u + ...` or "
            "start from u.copy(), return the new value, and call the function with out=u"
        )
    value = as_operand(value)
    if any(map(is_index, key if isinstance(key, tuple) else (key,))):
        raise TraceError("to write by indices, return autoptx.scatter_add(values, index, size)")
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
    is_slice = isinstance(part, slice) and (part.stop is None or is_n(part.stop))
    return is_slice and part.start in (None, 0) and part.step in (None, 1)


def reshape(x: Value, shape: Any, order: str = "C") -> Any:
    lengths = list(shape) if isinstance(shape, Sequence) else [shape]
    if order != "C":
        raise unknown(f"reshape with order={order!r}")
    if not isinstance(x, Traced):
        return moved(lambda values: values.reshape(lengths), x)
    if not any(is_n(length) for length in lengths):
        if -1 not in lengths:
            raise TraceError("the new shape fixes n: write -1 or u.shape[-1] for the columns")
        lengths[lengths.index(-1)] = x.shape[x.axis]
    axis, narrow = _column_axis(lengths), with_columns(lengths, 1)
    if -1 in narrow or math.prod(narrow) == x.entries.size:
        entries = x.entries.reshape(narrow)
        if math.prod(entries.shape[:axis]) == math.prod(x.entries.shape[: x.axis]):
            return x.with_entries(entries, axis)
    hint = " (to gather from it, pass the reshaped array as another argument)"
    what = f"the shape {x.shape} becomes {shape}, which has other columns"
    raise mixes_columns(what + hint * bool(x.builder.usage.indices))


def broadcast_to(x: Any, shape: Sequence[Any]) -> Traced:
    entries = spread(x, empty(x, shape))
    return Traced(
        x.builder, np.broadcast_to(entries, entries.shape), _column_axis(shape), x.is_bool
    )


def empty(like: Value, shape: Sequence[Any]) -> Traced:
    """An array whose entries the caller must set."""
    axis = _column_axis(shape)
    if (array := shape[axis].array) is not None:  # its length becomes that of the columns
        like.builder.usage.with_columns.add(array)
    return Traced(like.builder, np.zeros(with_columns(shape, 1), np.int64), axis)


def _column_axis(shape: Sequence[Any]) -> int:
    axes = [axis for axis, length in enumerate(shape) if is_n(length)]
    if len(axes) != 1:
        raise TraceError(
            f"the shape {tuple(shape)} must have the columns once: take n from an array's .shape"
        )
    return axes[0]


def squeeze(x: Value, axis: Any = None) -> Any:
    if axis is None:
        axis = tuple(
            each for each, length in enumerate(x.shape) if not is_n(length) and length == 1
        )
    axes = other_axes(x, axis, "squeeze")
    return moved(lambda entries: entries.squeeze(axes), x)
