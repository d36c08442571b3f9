"""PyFR's operator matrices, built by PyFR itself and named like `p3-tet-m460`."""

from functools import cache

import numpy as np

_EXPRESSIONS = {"m0": "M0", "m3": "M3", "m6": "M6", "m132": "M1 - M3*M2", "m460": "M4 - M6*M0"}
_SOLUTION_POINTS = {
    "quad": "gauss-legendre",
    "tri": "williams-shunn",
    "hex": "gauss-legendre",
    "tet": "shunn-ham",
    "pri": "williams-shunn~gauss-legendre",
}
_FLUX_POINTS = {"line": "gauss-legendre", "quad": "gauss-legendre", "tri": "williams-shunn"}

NAMES = [
    f"p{order}-{element}-{operator}"
    for order in range(1, 7)
    for element in sorted(_SOLUTION_POINTS)
    for operator in _EXPRESSIONS
]


@cache
def pyfr_operator(name: str) -> np.ndarray:
    from pyfr.inifile import Inifile
    from pyfr.shapes import BaseShape
    from pyfr.util import subclass_where

    order, element, operator = name.split("-")
    config = Inifile()
    config.set("solver", "order", order.removeprefix("p"))
    config.set(f"solver-elements-{element}", "soln-pts", _SOLUTION_POINTS[element])
    for face, points in _FLUX_POINTS.items():
        config.set(f"solver-interfaces-{face}", "flux-pts", points)
    return subclass_where(BaseShape, name=element)(None, config).opmat(_EXPRESSIONS[operator])
