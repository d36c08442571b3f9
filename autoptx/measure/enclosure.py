"""A node's values in f64, each with the distance within which a right kernel's value lies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoptx.dtypes import DType, Element, Matrix
from autoptx.measure.operator_errors import absolute_error, relative_error, underflow_error
from autoptx.problem.graph import OPERATORS

COMPARISONS = ("lt", "le", "eq", "ne")
_SMALL_WHOLE = 2**11  # sums and products of whole numbers up to this are exact in f32


class Enclosure(NamedTuple):
    """Two arrays of one shape. An infinite radius stands for anything, even NaN.

    With a radius of zero a kernel has just that value, which may be inf or NaN.
    """

    value: Matrix
    radius: Matrix

    @staticmethod
    def exact(value: Matrix) -> "Enclosure":
        return Enclosure(value, np.zeros(value.shape))

    @property
    def is_finite(self) -> np.ndarray:
        """Where a right kernel's value is sure to be finite."""
        return np.asarray(np.isfinite(self.value) & np.isfinite(self.radius))

    @property
    def has_sure_sign(self) -> np.ndarray:
        """Where it is beyond doubt whether the value is zero, positive, negative or NaN."""
        return np.asarray((self.radius == 0) | (np.abs(self.value) > self.radius))

    def broadcast(self, shape: tuple[int, ...]) -> "Enclosure":
        return Enclosure(*(np.broadcast_to(part, shape) for part in self))


def largest_number(element: Element) -> float:
    return math.ldexp(2 - 2 * element.unit_roundoff, element.max_exponent)


def enclose(
    kind: str, operands: Sequence[Enclosure], dtype: DType, *, spans_jumps: bool = True
) -> Enclosure:
    """The result of a pointwise operator.

    A comparison or a `where` that could go either way gets a radius that covers both, or without
    `spans_jumps` an infinite one.
    """
    if kind == "fma":
        return enclose("add", [enclose("mul", operands[:2], dtype), operands[2]], dtype)
    values = [each.value for each in operands]
    value = np.asarray(OPERATORS[kind].function(*values), np.float64)
    if kind == "where":
        return _choose(value, operands, spans_jumps)
    if kind in COMPARISONS:
        x, y = operands
        doubt = x.radius + y.radius
        is_open = np.isinf(doubt) | ((doubt > 0) & (np.abs(x.value - y.value) <= doubt))
        return Enclosure(value, np.where(is_open, 1.0 if spans_jumps else np.inf, 0.0))

    radius = _carried(kind, value, operands)
    size, relative = np.abs(value) + radius, relative_error(kind, dtype, values)
    if np.any(relative):
        own = relative * size + underflow_error(dtype) * (size > 0) + absolute_error(kind, dtype)
        if kind in ("add", "sub", "mul") and not radius.all():
            own *= ~(_is_small_whole(operands[0]) & _is_small_whole(operands[1]))
        radius = radius + own * (2 if dtype.name == "f64" else 1)  # the reference errs as much
    is_ordinary = np.abs(value) + radius <= largest_number(dtype.accumulator)
    if not is_ordinary.all():
        radius = np.where(is_ordinary, radius, np.where(_is_certain(value, operands), 0.0, np.inf))
    return Enclosure(value, radius)


def rounded_to(element: Element, x: Enclosure) -> Enclosure:
    """What is left of `x` in a type of 16 bits."""
    size = np.abs(x.value) + x.radius
    radius = x.radius + element.unit_roundoff * np.maximum(
        size, element.smallest_normal * (size > 0)
    )
    beyond = np.where(np.isfinite(x.value), np.inf, x.radius)
    return Enclosure(x.value, np.where(size <= largest_number(element), radius, beyond))


def _carried(kind: str, value: Matrix, operands: Sequence[Enclosure]) -> Matrix:
    """The most that the result moves as the operands do within their radii, or NaN or inf."""
    (x, rx), (y, ry) = operands[0], operands[-1]
    radius: Matrix
    match kind:
        case "add" | "sub":
            radius = rx + ry
        case "neg" | "abs":
            radius = rx
        case "mul":
            radius = np.abs(x) * ry + (np.abs(y) + ry) * rx
        case "div":
            radius = (rx + np.abs(value) * ry) / np.maximum(np.abs(y) - ry, 0)
        case "min" | "max":
            radius = np.where(
                np.abs(x - y) > rx + ry, np.where(value == x, rx, ry), np.maximum(rx, ry)
            )
        case _:
            radius = np.where(rx == 0, 0.0, _carried_through_curve(kind, value, x, rx, y))
    return radius


def _carried_through_curve(kind: str, value: Matrix, x: Matrix, rx: Matrix, y: Matrix) -> Matrix:
    radius: Matrix
    match kind:
        case "sqrt":
            radius = rx / (value + np.sqrt(x - rx))
        case "exp":
            radius = np.exp(x + rx) * -np.expm1(-rx)
        case "log":
            radius = -np.log1p(-rx / x)
        case "pow":
            radius = np.abs(value) * np.expm1(-np.abs(y) * np.log1p(-rx / np.abs(x)))
        case "tanh":
            radius = rx / np.cosh(np.maximum(np.abs(x) - rx, 0)) ** 2
        case _:
            radius = rx * (2 / math.sqrt(math.pi)) * np.exp(-(np.maximum(np.abs(x) - rx, 0) ** 2))
    return radius


def _choose(value: Matrix, operands: Sequence[Enclosure], spans_jumps: bool) -> Enclosure:
    condition, passed, failed = operands
    radius = np.where(condition.value, passed.radius, failed.radius)
    if not (is_sure := condition.has_sure_sign).all():
        both = np.maximum(*(np.abs(x.value - value) + x.radius for x in (passed, failed)))
        radius = np.where(is_sure, radius, np.where(spans_jumps & ~np.isnan(both), both, np.inf))
    return Enclosure(value, np.broadcast_to(radius, value.shape))


def _is_certain(value: Matrix, operands: Sequence[Enclosure]) -> np.ndarray:
    """Where a kernel must have the same inf or NaN. Overflow and division by zero are left open,
    as they turn on the last bit or on the sign of a zero."""
    x, y = operands[0], operands[-1]
    is_bounded = np.isfinite(x.radius + y.radius)
    has_nan, has_inf = (test(x.value) | test(y.value) for test in (np.isnan, np.isinf))
    follows = x.has_sure_sign & y.has_sure_sign & (np.isnan(value) | has_inf & (y.value != 0))
    return np.asarray(~np.isfinite(value) & is_bounded & (has_nan | follows))


def _is_small_whole(x: Enclosure) -> np.ndarray:
    is_whole = (x.value == np.rint(x.value)) & (np.abs(x.value) <= _SMALL_WHOLE)
    return np.asarray(is_whole & (x.radius == 0))
