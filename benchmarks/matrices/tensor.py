"""The tensor-product operators of spectral elements on quadrilaterals and hexahedra."""

from functools import reduce

import numpy as np
from numpy.polynomial import legendre

KINDS = ("interp", "interp-t", "grad", "grad-t")


def lagrange(points: int, targets: int, derivative: int = 0) -> np.ndarray:
    """From values at some Gauss points to values, or derivatives, at other Gauss points."""
    nodes, places = legendre.leggauss(points)[0], legendre.leggauss(targets)[0]
    basis = np.linalg.inv(legendre.legvander(nodes, points - 1))
    return legendre.legval(places, legendre.legder(basis, derivative)).T


def kron(*factors: np.ndarray) -> np.ndarray:
    return reduce(np.kron, factors)


def one_axis_each(special: np.ndarray, other: np.ndarray, dimensions: int) -> list[np.ndarray]:
    """For each axis, the innermost first, `special` along it and `other` along the rest."""
    axes = range(dimensions)
    return [kron(*(special if axis == chosen else other for axis in axes)) for chosen in axes[::-1]]


def projected_divergence(points: int, dimensions: int) -> np.ndarray:
    """PyFR's (M1 - M3*M2)*M9 at order `points` - 1, for fluxes at one more point a side."""
    weights, fine_weights = legendre.leggauss(points)[1], legendre.leggauss(points + 1)[1]
    projection, weak_derivative = (
        lagrange(points, points + 1, order).T * fine_weights / weights[:, None] for order in (0, 1)
    )
    return np.hstack(one_axis_each(-weak_derivative, projection, dimensions))


def tensor_operator(kind: str, points: int, dimensions: int) -> np.ndarray:
    """Interpolation to one more point a side, or the stacked gradient. `-t` transposes either."""
    if kind == "projected-div":
        return projected_divergence(points, dimensions)
    if kind.startswith("interp"):
        a = kron(*[lagrange(points, points + 1)] * dimensions)
    else:
        a = np.vstack(one_axis_each(lagrange(points, points, 1), np.eye(points), dimensions))
    return np.ascontiguousarray(a.T if kind.endswith("-t") else a)
