"""The approximate instructions. Each errs by as much as the PTX ISA allows, upwards or downwards
as the bits of its operand decide, so that what passes here does not rely on one GPU's tables."""

import numpy as np

from tests.ptx.arithmetic import elementwise
from tests.ptx.decode import instruction

_SMALLEST_NORMAL = np.float32(2.0**-126)


def _ulps(count):
    return lambda _, exact: count * np.spacing(np.abs(exact).astype(np.float32))


_FUNCTIONS = {
    "rcp": (np.reciprocal, _ulps(1)),
    "sqrt": (np.sqrt, lambda _, exact: 2.0**-23 * exact),
    "ex2": (np.exp2, lambda a, exact: _ulps(2.5)(a, exact) * (a != 0)),
    "lg2": (np.log2, lambda _, exact: 2.0**-22 * np.maximum(1, np.abs(exact))),
    # A subnormal operand comes back as it is, and the result stays within -1 and 1.
    "tanh": (
        np.tanh,
        lambda a, exact: (
            np.minimum(2.0**-11 * np.abs(exact), 1 - np.abs(exact)) * (abs(a) >= _SMALLEST_NORMAL)
        ),
    ),
}


def _stray(exact, allowed, bits):
    """The f32 that is furthest from `exact` within `allowed`, or else the nearest one."""
    sign = np.where((bits.astype(np.uint32) * np.uint32(2654435761)) >> 31, 1.0, -1.0)
    nearest, far = exact.astype(np.float32), (exact + sign * allowed).astype(np.float32)
    far = np.where(np.abs(far - exact) > allowed, np.nextafter(far, nearest), far)
    return np.where(np.isfinite(far) & (far * exact > 0) & (nearest != 0), far, nearest)


def _flush(values):
    return np.where(np.abs(values) < _SMALLEST_NORMAL, values * np.float32(0), values)


@instruction(r"(rcp|sqrt|ex2|lg2)\.approx(\.ftz)?\.f32")
@instruction(r"(tanh)\.approx()\.f32")
def approximate(operands, name, flushes):
    exactly, allowed = _FUNCTIONS[name]

    def function(a):
        a = _flush(a) if flushes else a
        exact = exactly(a.astype(np.float64))
        result = _stray(exact, allowed(a, exact), a.view(np.uint32))
        return _flush(result) if flushes else result

    return elementwise(operands, function, "f32", ["f32"])


@instruction(r"div\.full\.f32")
def divide(operands):
    def function(a, b):
        exact = a.astype(np.float64) / b
        return _stray(exact, _ulps(2)(a, exact), a.view(np.uint32) + b.view(np.uint32))

    return elementwise(operands, function, "f32", ["f32"] * 2)


@instruction(r"rcp\.approx\.ftz\.f64")
def reciprocal_of_upper_word(operands):
    def upper(values):
        kept = (values.view(np.uint64) >> 32 << 32).view(np.float64)
        return np.where(np.abs(kept) < 2.0**-1022, kept * 0, kept)

    return elementwise(operands, lambda a: upper(1 / upper(a)), "f64", ["f64"])
