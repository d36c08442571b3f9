"""exp, log, tanh, erf and powers in f32 and f64, to a few ulps and with no branch."""

import math
from collections.abc import Callable

from autoptx.plan.polynomials import ERF, ERF_REACH, EXPM1, LOG
from autoptx.plan.scalar_code import ScalarCode, bits_of

# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2 = {
    "f32": (0.693145751953125, 1.4286068203094173e-06),
    "f64": (0.6931471805598903, 5.497923018708371e-14),
}
_EXP_REACH = {"f32": 105.0, "f64": 746.0}  # beyond it exp is inf on one side, and 0 on the other
_TANH_REACH = 20.0  # from here tanh rounds to 1


def exp(code: ScalarCode, x: str, correction: str = "") -> str:
    """exp(x + correction), where the correction is as small as the rounding error of x."""
    reach = _EXP_REACH[code.element.name]
    clamped = code.extreme("max", code.extreme("min", x, reach), -reach)
    exponent, rest = _reduce_exp(code, clamped, correction)
    # Two factors reach the subnormal numbers, and overflow, with one rounding.
    half = code.integer("shr.s", exponent, 1)
    first, second = (_power_of_two(code, e) for e in (half, code.integer("sub.s", exponent, half)))
    return code.mul(code.fma(rest, first, first), second)


def log(code: ScalarCode, x: str) -> str:
    high, low = _LN2[code.element.name]
    exponent, leading, rest = _reduce_log(code, x)
    total = code.fma(exponent, high, code.add(leading, code.fma(exponent, low, rest)))
    return _with_limits_of_log(code, x, total)


def tanh(code: ScalarCode, x: str) -> str:
    """E/(E + 2), for E = exp(2|x|) - 1."""
    size = code.extreme("min", code.real("abs", x), _TANH_REACH)
    above = _expm1(code, code.add(size, size))
    below = code.add(above, 2.0)
    reciprocal = _reciprocal(code, below)
    quotient = code.mul(above, reciprocal)
    remainder = code.fma(code.neg(below), quotient, above)
    return code.real("copysign", x, code.fma(remainder, reciprocal, quotient))


def erf(code: ScalarCode, x: str) -> str:
    name = code.element.name
    size = code.extreme("min", code.real("abs", x), ERF_REACH[name])
    exponent = code.fma(size, code.polynomial(ERF[name], size), size)
    return code.real("copysign", x, _expm1(code, code.neg(exponent)))


def power_of_magnitude(code: ScalarCode, x: str, exponent: float) -> str:
    """exp(exponent * log(x)). exp magnifies the error of its argument, so that has two parts."""
    ln2_high, ln2_low = _LN2[code.element.name]
    twos, leading, rest = _reduce_log(code, x)
    rough, lost = _add_exactly(code, code.mul(twos, ln2_high), leading)
    high, low = _add_exactly(code, rough, code.add(lost, code.fma(twos, ln2_low, rest)))
    scaled = code.mul(_with_limits_of_log(code, x, high), exponent)
    correction = code.fma(low, exponent, code.fma(high, exponent, code.neg(scaled)))
    code.test("lt", code.real("abs", scaled), _EXP_REACH[code.element.name])
    return exp(code, scaled, code.select(correction, 0.0))


def power(
    code: ScalarCode, x: str, exponent: float, of_magnitude: Callable[[ScalarCode, str, float], str]
) -> str:
    """Adds the signs and the special cases of C's `pow` to a power of |x|."""
    if exponent == 0:
        return code.real("mov", 1.0)
    size = code.real("abs", x)
    result = of_magnitude(code, size, exponent)
    if not math.isfinite(exponent):
        code.test("eq", x if math.isnan(exponent) else size, 1.0)
        return code.select(1.0, result)
    if exponent % 1:
        code.test("lt", x, 0.0)
        code.test("gt.and", x, -math.inf)
        return code.select(math.nan, result)
    return code.real("copysign", x, result) if exponent % 2 else result


def _reduce_exp(code: ScalarCode, x: str, correction: str = "") -> tuple[str, str]:
    """An integer j, and q, for which exp(x + correction) = 2^j (1 + q)."""
    (high, low), shift = _LN2[code.element.name], _integer_shift(code)
    shifted = code.fma(x, 1 / math.log(2), shift)
    whole = code.sub(shifted, shift)
    r = code.fma(whole, -low, code.fma(whole, -high, x))
    if correction:
        r = code.add(r, correction)
    rest = code.fma(code.mul(r, r), code.polynomial(EXPM1[code.element.name], r), r)
    return code.integer("sub.s", shifted, bits_of(shift, code.element)), rest


def _expm1(code: ScalarCode, x: str) -> str:
    """exp(x) - 1, for an x whose exp is a normal number."""
    exponent, rest = _reduce_exp(code, x)
    scale = _power_of_two(code, exponent)
    return code.fma(scale, rest, code.sub(scale, 1.0))


def _reduce_log(code: ScalarCode, x: str) -> tuple[str, str, str]:
    """A whole e, s and a far smaller t, for which log(x) = e ln 2 + s + t if 0 < x < inf."""
    element, shift = code.element, _integer_shift(code)
    bits = element.fraction_bits
    code.test("lt", x, element.smallest_normal)
    normal = code.mul(x, code.select(2.0**bits, 1.0))
    origin = code.select(shift + bits, shift)
    # normal = 2^twos * m, with m between sqrt(1/2) and sqrt(2).
    twos = code.integer("shr.s", code.integer("sub.s", normal, bits_of(0.5**0.5, element)), bits)
    m = code.integer("sub.s", normal, code.integer("shl.b", twos, bits))
    exponent = code.sub(code.integer("add.s", twos, bits_of(shift, element)), origin)
    # s = 2f/(f + 2), and `lost` is what its rounding leaves out.
    f, reciprocal = code.sub(m, 1.0), _reciprocal(code, code.add(m, 1.0))
    s = code.mul(code.add(f, f), reciprocal)
    lost = code.mul(code.fma(code.neg(s), f, code.mul(code.sub(f, s), 2.0)), reciprocal)
    square = code.mul(s, s)
    rest = code.fma(code.mul(s, square), code.polynomial(LOG[element.name], square), lost)
    return exponent, s, rest


def _with_limits_of_log(code: ScalarCode, x: str, ordinary: str) -> str:
    code.test("eq", x, 0.0)
    limit = code.select(-math.inf, code.fma(x, math.inf, math.inf))  # NaN for a negative x
    code.test("gt", x, 0.0)
    code.test("lt.and", x, math.inf)
    return code.select(ordinary, limit)


def _add_exactly(code: ScalarCode, larger: str, smaller: str) -> tuple[str, str]:
    """The rounded sum, and its error. `larger` may also be zero."""
    total = code.add(larger, smaller)
    return total, code.add(code.sub(larger, total), smaller)


def _reciprocal(code: ScalarCode, x: str) -> str:
    """1/x to an ulp, for a moderate x. ptxas would give `rcp.rn` a branch for the others."""
    guess = code.real("rcp.approx.ftz", x)
    if code.element.size == 4:
        return guess
    error = code.fma(code.neg(x), guess, 1.0)  # the guess has 20 bits, and this step triples them
    return code.fma(guess, code.fma(error, error, error), guess)


def _power_of_two(code: ScalarCode, exponent: str) -> str:
    element = code.element
    shifted = code.integer("shl.b", exponent, element.fraction_bits)
    return code.integer("add.s", shifted, bits_of(1.0, element))


def _integer_shift(code: ScalarCode) -> float:
    """Adding it rounds a number to an integer, which then lies in the lowest bits."""
    return 1.5 * 2.0**code.element.fraction_bits
