"""Derives the coefficients in `autoptx/plan/polynomials.py`. Run it to print them.

Each is a least-squares fit at Chebyshev points, weighted by the effect that an error of the
polynomial has on the relative error of its function.
"""

import math
from decimal import Decimal, localcontext

from autoptx.dtypes import F32, F64

DIGITS = 90
POINTS = 64
HALF_LN2 = 0.3467  # a little more, as the multiple of ln 2 is chosen with a rounded product
LARGEST_QUOTIENT = 0.3432  # 2(m - 1)/(m + 1) at m = sqrt(2)


def _series(first, ratio):
    total, term, index = Decimal(0), first, 0
    while abs(term) > Decimal(10) ** -DIGITS:
        total, index = total + term, index + 1
        term *= ratio(index)
    return total


def erf(x):
    pi = _series(Decimal(2), lambda i: Decimal(i) / (2 * i + 1))
    return 2 / pi.sqrt() * (-x * x).exp() * _series(x, lambda i: 2 * x * x / (2 * i + 1))


def _expm1(r):
    return (r.exp() - 1 - r) / r**2, abs(r)


def _log(z):
    s = z.sqrt()
    return (((2 + s) / (2 - s)).ln() - s) / s**3, z


def _erf(x):
    # The weight has a floor, so that the result still rounds to 1 where erfc is below an ulp.
    value = erf(x)
    return -(1 - value).ln() / x - 1, x * (1 - value) / value + Decimal("1e-15")


def _erf_by_tanh(z):
    x = z.sqrt()
    value = erf(x)
    return ((1 + value) / (1 - value)).ln() / (2 * x), x * (1 - value**2) / value


def fit(target, low, high, terms, element):
    """The coefficients, lowest first. `target` gives a point's value and its weight."""
    with localcontext(prec=DIGITS):
        rows = []
        for index in range(POINTS):
            share = round((1 - math.cos(math.pi * (index + 0.5) / POINTS)) / 2, 9)
            x = Decimal(low + (high - low) * share)
            value, weight = target(x)
            rows.append([weight * x**power for power in range(terms)] + [weight * value])
        normal = [
            [sum(row[i] * row[j] for row in rows) for j in range(terms + 1)] for i in range(terms)
        ]
        # Eliminating from the highest power lets each coefficient make up for the rounding of
        # the lower ones.
        for i in reversed(range(terms)):
            for j in range(i):
                factor = normal[j][i] / normal[i][i]
                normal[j] = [a - factor * b for a, b in zip(normal[j], normal[i], strict=True)]
        found = []
        for i, row in enumerate(normal):
            rest = row[-1] - sum(a * Decimal(c) for a, c in zip(row, found, strict=False))
            found.append(float(element.round(float(rest / row[i]))))
    return tuple(found)


def derive():
    square = LARGEST_QUOTIENT**2
    return {
        "EXPM1": {
            "f32": fit(_expm1, -HALF_LN2, HALF_LN2, 5, F32),
            "f64": fit(_expm1, -HALF_LN2, HALF_LN2, 11, F64),
        },
        "LOG": {"f32": fit(_log, 0, square, 3, F32), "f64": fit(_log, 0, square, 7, F64)},
        "ERF": {"f32": fit(_erf, 0, 4, 9, F32), "f64": fit(_erf, 0, 6, 24, F64)},
        "ERF_BY_TANH": {
            "bf16": fit(_erf_by_tanh, 0, 9, 2, F32),
            "f16": fit(_erf_by_tanh, 0, 9, 3, F32),
        },
    }


if __name__ == "__main__":
    for name, table in derive().items():
        print(f"{name} = {table}")
