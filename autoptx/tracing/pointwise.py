"""Applies a rule to each entry of operands that broadcast against each other."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from autoptx.problem.graph import Node
from autoptx.tracing.builder import Builder, Entries, check_size, node_numbers, row_numbers
from autoptx.tracing.errors import TraceError, mixes_columns
from autoptx.tracing.values import Rule, Traced, Uniform, Value

Shape = tuple[int, ...]


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(value))


def as_operand(value: Any) -> Any:
    """A traced value, a SciPy matrix, or else a copy as doubles or truth values."""
    if isinstance(value, Value) or is_sparse(value):
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        raise TraceError(
            f"a constant is a {type(value).__module__.partition('.')[0]} array: pass it as an "
            "argument if it has columns, and otherwise make it a NumPy array or an Operator"
        )
    if np.ma.is_masked(value):
        raise TraceError("a constant is a masked array: write its .filled(0)")
    array = np.asarray(value)
    if array.dtype.hasobject or not np.can_cast(array.dtype, np.longdouble):
        kind = type(value).__name__ if array.dtype.hasobject else array.dtype
        raise TraceError(f"a constant must hold real numbers, not {kind}")
    return array.astype(bool if array.dtype == bool else float)


def is_bool(operand: Any) -> bool:
    return bool(operand.dtype == bool)


def builder_of(operands: Sequence[Any]) -> Builder:
    first, *others = (each for each in operands if isinstance(each, Value))
    for other in others:
        check_builder(other, first.builder)
    return first.builder


def check_builder(value: Value, builder: Builder) -> None:
    if value.builder is not builder:
        raise TraceError("this value was kept from an earlier trace: return it, do not store it")


def row_axes(arrays: Sequence[Entries], column_axis: int) -> list[int]:
    """The axes to take as the rows of new nodes. Any choice is right, and this one moves least.

    That is usually the last axis beside the columns, but rows may have been reshaped into several
    axes, and a stack of single rows is better left as it is.
    """

    def varies(numbers: list[Entries], axis: int) -> bool:
        return any(np.diff(each, axis=axis).any() for each in numbers)

    nodes, rows = list(map(node_numbers, arrays)), list(map(row_numbers, arrays))
    axes = [axis for axis in range(arrays[0].ndim) if axis != column_axis]
    chosen = [axis for axis in axes if varies(rows, axis) and not varies(nodes, axis)]
    if axes and axes[-1] not in chosen:
        last = axes[-1]
        if varies(rows, last) or not (chosen or varies(nodes, last)):
            chosen.append(last)
    return chosen


def pointwise(rule: Rule, operands: Sequence[Any], name: str = "", is_bool: bool = False) -> Any:
    builder = builder_of(operands)
    if traced := [each for each in operands if isinstance(each, Traced)]:
        from_end = traced[0].axis - traced[0].ndim
        shape = np.broadcast_shapes(*(_lengths(each, from_end) for each in operands))
        return _apply(builder, rule, operands, shape, len(shape) + from_end, is_bool)
    if any(each.shape for each in operands):
        return Uniform(builder, rule, list(operands), name, is_bool)
    (node,) = _nodes(builder, Uniform(builder, rule, list(operands), name), (), [], 1)
    return Uniform.number(builder, node, is_bool)


def spread(value: Any, like: Traced) -> Entries:
    """The entries of `value`, broadcast to the shape of `like`."""
    builder, shape = builder_of([like, value]), like.entries.shape
    lengths = _lengths(value, like.axis - like.ndim)
    if isinstance(value, Traced):
        extra = max(0, value.ndim - like.ndim)
        return np.broadcast_to(value.entries.squeeze(tuple(range(extra))), shape)
    if np.broadcast_shapes(lengths, shape) != shape:
        raise TraceError(f"a value of shape {value.shape} does not fit the shape {like.shape}")
    return _apply(builder, lambda node: node, [value], shape, like.axis, False).entries


def _lengths(operand: Any, from_end: int) -> Shape:
    """The shape with 1 for the columns, which must be at the axis `from_end`."""
    if isinstance(operand, Traced):
        if operand.axis - operand.ndim != from_end:
            raise mixes_columns(
                f"the columns of an array of shape {operand.shape} meet another array's rows or "
                "components (None adds an axis where one is missing)"
            )
        return operand.entries.shape
    shape = tuple(operand.shape)
    if len(shape) >= -from_end and shape[from_end] != 1:
        raise TraceError(
            f"a constant of shape {shape} varies along the columns. Pass it as an argument; or, "
            "if it has a value for each row, give it length 1 along the columns, as w[:, None]"
        )
    return shape


def _apply(
    builder: Builder, rule: Rule, operands: Sequence[Any], shape: Shape, axis: int, is_bool: bool
) -> Traced:
    entries = np.zeros(shape, np.int64)
    if entries.size:
        arrays = [np.broadcast_to(x.entries, shape) for x in operands if isinstance(x, Traced)]
        rows = row_axes(arrays or [entries], axis)
        order = [each for each in range(len(shape)) if each not in rows] + rows
        count = math.prod(shape[each] for each in rows)
        check_size(entries.size // count)
        nodes = [_nodes(builder, operand, shape, order, count) for operand in operands]
        arranged = entries.transpose(order)
        arranged[...] = builder.entries(list(map(rule, *nodes)), count).reshape(arranged.shape)
    return Traced(builder, entries, axis, is_bool)


def _nodes(builder: Builder, operand: Any, shape: Shape, order: list[int], rows: int) -> list[Node]:
    """A node for each component, where the last axes of `order` make up the `rows`."""
    if isinstance(operand, Uniform):
        if not operand.operands:
            return [operand.rule()] * (math.prod(shape) // rows)
        nodes = [_nodes(builder, each, shape, order, rows) for each in operand.operands]
        return list(map(operand.rule, *nodes))
    if is_sparse(operand):
        raise TraceError("a sparse matrix can only be multiplied with `@`")
    is_traced = isinstance(operand, Traced)
    values = operand.entries if is_traced else operand.astype(float)
    lines = np.broadcast_to(values, shape).transpose(order).reshape(-1, rows)
    return [builder.node(line) if is_traced else builder.constant(line) for line in lines]
