"""Sums along axes, and products with constants. All of them are cases of `einsum`."""

import math
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from autoptx.matrix.constant import ConstantMatrix
from autoptx.options import make_matrix
from autoptx.tracing.algebra import operate, weighted
from autoptx.tracing.builder import check_size
from autoptx.tracing.errors import TraceError, mixes_columns
from autoptx.tracing.pointwise import is_bool, is_sparse, pointwise, row_axes
from autoptx.tracing.values import Traced, Uniform, is_n

Labels = list[Hashable]


class Labelled(NamedTuple):
    """An operand with a label for each axis. A constant may also be a `ConstantMatrix`."""

    array: Any
    labels: Labels

    @property
    def lengths(self) -> dict[Hashable, int]:
        shape = self.array.entries.shape if isinstance(self.array, Traced) else self.array.shape
        return dict(zip(self.labels, shape, strict=True))


def contract(operands: Sequence[Labelled], kept: Labels) -> Traced:
    """The product of the operands, summed over every label but those `kept`."""
    for index, (array, labels) in enumerate(operands):
        if isinstance(array, Uniform):
            before, after = operands[:index], operands[index + 1 :]
            terms = (
                factor * contract([*before, Labelled(constant, labels), *after], kept)
                for factor, constant in _as_scaled_constants(array)
            )
            return reduce(np.add, terms)  # type: ignore[no-any-return]
    _check_columns(operands, kept)
    lengths = _common_lengths(operands)
    pending = [_without_broadcast_axes(_diagonal(each), lengths) for each in operands]
    x = pending.pop(next(i for i, each in enumerate(pending) if isinstance(each.array, Traced)))

    def labels_after(index: int) -> Labels:
        """Those that are left once one more operand has been taken, in the result's order."""
        others = (each.labels for i, each in enumerate(pending) if i != index)
        present = {*x.labels, *pending[index].labels}
        return [each for each in dict.fromkeys(sum(others, list(kept))) if each in present]

    while pending:
        sizes = [math.prod(lengths[each] for each in labels_after(i)) for i in range(len(pending))]
        labels = labels_after(index := sizes.index(min(sizes)))
        x = _multiply(pending.pop(index), x, labels)
    return _arranged(_sum(x, kept), kept)  # type: ignore[no-any-return]


def _as_scaled_constants(operand: Any) -> list[tuple[Any, Any]]:
    """Run-time numbers and constants whose products add up to `operand`."""
    if not isinstance(operand, Uniform):
        return [(1, operand)]
    if not operand.shape:
        return [(operand, np.ones(()))]
    name, first, last = operand.name, operand.operands[0], operand.operands[-1]
    if name == "multiply" and not first.shape:
        first, last = last, first
    if name in ("multiply", "divide") and not last.shape:
        scale = last if name == "multiply" else 1 / last
        return [(factor * scale, constant) for factor, constant in _as_scaled_constants(first)]
    if name in ("add", "subtract", "negative") and first.shape == last.shape:
        added = [] if name == "negative" else _as_scaled_constants(first)
        sign = 1 if name == "add" else -1
        return added + [(sign * factor, each) for factor, each in _as_scaled_constants(last)]
    raise TraceError(
        "this matrix depends on a number that is given at run time, other than as a factor: "
        "close over the number, or apply it to the product, as in dt * (A @ u)"
    )


def _check_columns(operands: Sequence[Labelled], kept: Labels) -> None:
    columns = {x.labels[x.array.axis] for x in operands if isinstance(x.array, Traced)}
    if not columns:
        raise TraceError("a product needs an array with columns: apply each factor to that in turn")
    if len(columns) > 1 or not columns <= set(kept):
        hint = " (`x @ W` needs columns=0, and one side of `@` must be a constant)"
        raise mixes_columns(f"this product sums over the columns or pairs them up{hint}")
    for array, labels in operands:
        for label, length in zip(labels, array.shape, strict=True):
            if label in columns and not is_n(length) and length != 1:
                raise mixes_columns(f"an operand of shape {array.shape} varies along the columns")


def _common_lengths(operands: Sequence[Labelled]) -> dict[Hashable, int]:
    lengths: dict[Hashable, int] = {}
    for operand in operands:
        for label, length in operand.lengths.items():
            if not length or (length != 1 and lengths.get(label, 1) not in (1, length)):
                shapes = " and ".join(str(each.array.shape) for each in operands)
                raise TraceError(f"the shapes {shapes} are empty, or do not match")
            lengths[label] = max(length, lengths.get(label, 1))
    return lengths


def _diagonal(operand: Labelled) -> Labelled:
    """With one axis for each label."""
    array, labels = operand
    if len(distinct := list(dict.fromkeys(labels))) == len(labels):
        return operand
    numbers = [distinct.index(label) for label in labels], range(len(distinct))
    if not isinstance(array, Traced):
        return Labelled(np.einsum(array, *numbers), distinct)
    entries = np.einsum(array.entries, *numbers)
    return Labelled(array.with_entries(entries, numbers[0][array.axis]), distinct)


def _without_broadcast_axes(operand: Labelled, lengths: dict[Hashable, int]) -> Labelled:
    stays = [length == lengths[label] for label, length in operand.lengths.items()]
    if all(stays):
        return operand
    key = tuple(slice(None) if each else 0 for each in stays)
    labels = [label for label, each in zip(operand.labels, stays, strict=True) if each]
    return Labelled(operand.array[key], labels)


def _arranged(operand: Labelled, labels: Labels) -> Any:
    """The array with an axis for each of `labels`, of length 1 where it had none."""
    order = [operand.labels.index(label) for label in labels if label in operand.labels]
    key = tuple(slice(None) if label in operand.labels else None for label in labels)
    return np.asarray(x) if np.isscalar(x := np.transpose(operand.array, order)[key]) else x


def _row_labels(x: Labelled) -> Labels:
    return [x.labels[axis] for axis in row_axes([x.array.entries], x.array.axis)]


def _sum(x: Labelled, kept: Labels) -> Labelled:
    """Components are added one by one, and then rows by a product."""
    lengths, rows = x.lengths, _row_labels(x)
    summed = [label for label in x.labels if label not in kept]
    for label in summed:
        if label not in rows or lengths[label] == 1:
            parts = np.moveaxis(x.array, x.labels.index(label), 0)
            total = reduce(lambda *pair: pointwise(partial(operate, "add"), pair), parts)
            x = Labelled(total, [each for each in x.labels if each != label])
    if summed := [label for label in x.labels if label not in kept]:
        ones = Labelled(np.ones([lengths[label] for label in summed]), summed)
        return _product(ones, x, [label for label in x.labels if label in kept])
    return Labelled(Traced(x.array.builder, x.array.entries.copy(), x.array.axis), x.labels)


def _multiply(other: Labelled, x: Labelled, kept: Labels) -> Labelled:
    if isinstance(other.array, Traced | np.ndarray) and is_bool(other.array) and is_bool(x.array):
        raise TraceError("a product of two arrays of truth values needs .astype(float) on one")
    if not isinstance(other.array, Traced | np.ndarray) or _mixes_rows(other, x, kept):
        return _product(other, x, kept)
    labels = x.labels + [label for label in other.labels if label not in x.labels]
    labels.sort(key=lambda label: label in x.labels)  # new axes are components
    rule = partial(operate, "mul") if isinstance(other.array, Traced) else weighted
    terms = pointwise(rule, [_arranged(other, labels), _arranged(x, labels)])
    return _sum(Labelled(terms, labels), kept)


def _mixes_rows(constant: Labelled, x: Labelled, kept: Labels) -> bool:
    if isinstance(constant.array, Traced):
        return False
    rows = _row_labels(x)
    if not set(constant.labels) <= set(x.labels):  # a stack of single rows gets new rows
        rows += [label for axis, label in enumerate(x.labels) if axis != x.array.axis][-1:]
    return any(label in constant.labels and label not in kept for label in rows)


def _product(constant: Labelled, x: Labelled, kept: Labels) -> Labelled:
    """A product node for each component of the result."""
    lengths, builder = constant.lengths | x.lengths, x.array.builder
    summed = [label for label in x.labels if label not in kept]
    shared = [label for label in kept if label in x.labels and label in constant.labels]
    new = [label for label in kept if label not in x.labels]
    own = [label for label in kept if label not in constant.labels]
    # Rows that were reshaped into several axes stay in one node, by a Kronecker product.
    passed = [label for label in _row_labels(x) if label in own and lengths[label] > 1]
    components = [label for label in own if label not in passed]
    rows = [label for label in kept if label in passed + new[-1:]]

    def count(labels: Labels) -> int:
        return math.prod(lengths[label] for label in labels)

    check_size(count(shared + new[:-1] + components))
    axes = [x.labels.index(label) for label in shared + components + passed + summed]
    lines = x.array.entries.transpose(axes).reshape(count(shared), count(components), -1)
    places = np.arange(count(rows)).reshape([lengths[label] for label in passed + new[-1:]])
    places = places.transpose([(passed + new[-1:]).index(label) for label in rows]).ravel()
    nodes = []
    for index, a in enumerate(_matrices(constant, shared + new[:-1], new[-1:], summed, lengths)):
        whole = _for_each_of(count(passed), a, places) if passed else a
        nodes += [builder.product(whole, line) for line in lines[index // count(new[:-1])]]
    labels = shared + new[:-1] + components + rows
    entries = builder.entries(nodes, count(rows)).reshape([lengths[label] for label in labels])
    result = Traced(builder, entries, labels.index(x.labels[x.array.axis]))
    return Labelled(_arranged(Labelled(result, labels), kept), kept)


def _matrices(
    constant: Labelled, stack: Labels, rows: Labels, columns: Labels, lengths: dict[Hashable, int]
) -> list[ConstantMatrix]:
    array, labels = constant
    if isinstance(array, ConstantMatrix) or is_sparse(array):
        a = make_matrix(array)
        return [a if labels == rows + columns else a.transposed()]
    wanted = stack + rows + columns
    alone = tuple(axis for axis, label in enumerate(labels) if label not in wanted)
    summed = Labelled(array.sum(alone), [label for label in labels if label in wanted])
    full = np.broadcast_to(_arranged(summed, wanted), [lengths[label] for label in wanted])
    m, k = (math.prod(lengths[label] for label in side) for side in (rows, columns))
    return list(map(make_matrix, full.reshape(-1, m, k)))


def _for_each_of(count: int, a: ConstantMatrix, rows: Any) -> Any:
    """`a` on each of so many runs of entries, with the rows of the result in the order `rows`."""
    from scipy.sparse import csr_array, identity, kron

    return csr_array(kron(identity(count), csr_array(a.entries)))[rows]
