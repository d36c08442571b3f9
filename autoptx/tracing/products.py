"""NumPy's ways to write a product, each as a contraction of labelled axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autoptx.matrix.constant import ConstantMatrix
from autoptx.tracing.contraction import Labelled, Labels, contract
from autoptx.tracing.errors import TraceError
from autoptx.tracing.pointwise import as_operand, is_sparse
from autoptx.tracing.values import Traced, is_n, unknown


def along(a: ConstantMatrix, x: Traced, axis: int) -> Traced:
    """`a` applied along one axis."""
    _check_match(a, 1, x, axis)
    labels: Labels = list(range(x.ndim))
    kept = ["row" if label == axis else label for label in labels]
    return contract([Labelled(a, ["row", axis]), Labelled(x, labels)], kept)


def matmul(left: Any, right: Any) -> Traced:
    left, right = as_operand(left), as_operand(right)
    if not (left.shape and right.shape):
        raise TraceError("`@` needs two arrays: write `*` for a number")
    _check_match(left, -1, right, -min(2, right.ndim))
    stack: Labels = list(range(2 - max(left.ndim, right.ndim), 0))
    rows: Labels = ["row"] if left.ndim > 1 else []
    columns: Labels = ["column"] if right.ndim > 1 else []
    operands = [
        Labelled(left, [*stack, *rows, "sum"][-left.ndim :]),
        Labelled(right, [*stack, "sum", *columns][-right.ndim :]),
    ]
    return contract(operands, stack + rows + columns)


def dot(left: Any, right: Any) -> Any:
    left, right = as_operand(left), as_operand(right)
    if not (left.shape and right.shape):
        return left * right
    return tensordot(left, right, (-1, -min(2, right.ndim)))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = _dense(a), _dense(b)
    of_a, of_b = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    a_labels: Labels = list(range(a.ndim))
    b_labels: Labels = list(range(a.ndim, a.ndim + b.ndim))
    pairs = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    for a_axis, b_axis in zip(*pairs, strict=True):
        _check_match(a, a_axis, b, b_axis)
        b_labels[b_axis] = a_axis
    kept = [label for label in a_labels + b_labels if label not in pairs[0]]
    return contract([Labelled(a, a_labels), Labelled(b, b_labels)], kept)


def einsum(subscripts: Any, *arrays: Any, optimize: Any = False) -> Traced:
    if not isinstance(subscripts, str):
        raise unknown("einsum with lists of axes")
    operands = list(map(_dense, arrays))
    # NumPy checks the subscripts, on arrays of one element.
    np.einsum(subscripts, *(np.zeros((1,) * each.ndim) for each in operands))
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    labelled = [
        Labelled(array, _labels(text, array.ndim - len(text.replace("...", ""))))
        for array, text in zip(operands, inputs.split(","), strict=True)
    ]
    if not arrow:
        once = sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1)
        output = "..." + "".join(once)
    unnamed = {label for each in labelled for label in each.labels if isinstance(label, int)}
    return contract(labelled, _labels(output, len(unnamed)))


def _dense(value: Any) -> Any:
    if is_sparse(value):
        raise TraceError("a sparse matrix can only be multiplied with `@`")
    return as_operand(value)


def _labels(text: str, unnamed: int) -> Labels:
    before, _, after = text.partition("...")
    return [*before, *range(-unnamed, 0), *after]


def _check_match(a: Any, a_axis: int, b: Any, b_axis: int) -> None:
    """Unlike those of `einsum`, these axes do not broadcast. `contract` refuses the columns."""
    lengths = a.shape[a_axis], b.shape[b_axis]
    if not any(is_n(length) for length in lengths) and lengths[0] != lengths[1]:
        raise TraceError(
            f"the shapes {a.shape} and {b.shape} do not match in this product: "
            "{} is not {}".format(*lengths)
        )
