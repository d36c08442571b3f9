"""Cheap forms in f32, for results that are rounded to 16 bits.

The PTX ISA gives these errors: 1 ulp for `rcp.approx`, 2 ulps for `ex2.approx` and `div.full`, and
relative ones of 2^-23 for `sqrt.approx` and 2^-11 for `tanh.approx`. That of `lg2.approx` is 2^-22,
which is absolute between 0.5 and 2, and relative elsewhere.
"""

import math

from autoptx.dtypes import F16, Element
from autoptx.plan import elementary
from autoptx.plan.polynomials import ERF_BY_TANH, ERF_BY_TANH_REACH
from autoptx.plan.scalar_code import ScalarCode, literal_value

_LARGEST_EXPONENT = 64  # the error of `lg2.approx` grows with it, and would begin to show in f16


class Approximations:
    """Each method is named as its operator is. `stored` is the type of the results."""

    def __init__(self, code: ScalarCode, stored: Element) -> None:
        self._code, self._stored = code, stored
        # Subnormal f32 numbers cost three more instructions, and lie far below f16's range.
        self._mode = "approx.ftz" if stored == F16 else "approx"

    def div(self, x: str, y: str) -> str:
        if literal_value(x) == 1:
            return self._code.real(f"rcp.{self._mode}", y)
        return self._code.real("div.full", x, y)

    def sqrt(self, x: str) -> str:
        return self._code.real(f"sqrt.{self._mode}", x)

    def exp(self, x: str) -> str:
        return self._code.real(f"ex2.{self._mode}", self._code.mul(x, 1 / math.log(2)))

    def log(self, x: str) -> str:
        return self._code.mul(self._code.real(f"lg2.{self._mode}", x), math.log(2))

    def tanh(self, x: str) -> str:
        return self._code.real("tanh.approx", x)

    def erf(self, x: str) -> str:
        code, coefficients = self._code, ERF_BY_TANH[self._stored.name]
        square = code.mul(x, x)
        if coefficients[-1] < 0:  # the polynomial would change its sign
            square = code.real("min", square, ERF_BY_TANH_REACH)
        return self.tanh(code.mul(x, code.polynomial(coefficients, square)))

    def power_of_magnitude(self, code: ScalarCode, x: str, exponent: float) -> str:
        if not abs(exponent) <= _LARGEST_EXPONENT:
            return elementary.power_of_magnitude(code, x, exponent)
        return code.real(f"ex2.{self._mode}", code.mul(code.real("lg2.approx", x), exponent))
