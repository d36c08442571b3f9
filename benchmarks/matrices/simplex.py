"""The operators of nodal elements on triangles and tetrahedra."""

from itertools import product

import numpy as np
from numpy.polynomial import legendre


def _exponents(order: int, dimensions: int) -> np.ndarray:
    return np.array([e for e in product(range(order + 1), repeat=dimensions) if sum(e) <= order])


def nodes(order: int, dimensions: int) -> np.ndarray:
    """Evenly spaced in the unit simplex."""
    return _exponents(order, dimensions) / order


def lagrange(order: int, points: np.ndarray, axis: int | None = None) -> np.ndarray:
    """From values at the nodes to values at some points, or to derivatives along an axis."""
    dimensions = points.shape[1]
    powers = _exponents(order, dimensions)
    basis = np.linalg.inv((nodes(order, dimensions)[:, None] ** powers).prod(axis=2))
    scales = 1 if axis is None else powers[:, axis]
    lowered = np.maximum(powers - (np.arange(dimensions) == axis), 0)
    return scales * (points[:, None] ** lowered).prod(axis=2) @ basis


def inner_points(count: int, dimensions: int) -> np.ndarray:
    """Stand-ins for a quadrature rule's points, which give a matrix as dense as those do."""
    return np.random.default_rng(count).dirichlet(np.ones(dimensions + 1), count)[:, 1:]


def mass(order: int, dimensions: int) -> np.ndarray:
    """By Gauss's rule on a cube that is collapsed onto the simplex."""
    places, weights = legendre.leggauss(order + dimensions)
    index = np.array(list(product(range(len(places)), repeat=dimensions)))
    cube = (places[index] + 1) / 2
    lengths = np.cumprod(np.hstack([np.ones((len(cube), 1)), 1 - cube[:, :-1]]), axis=1)
    values = lagrange(order, cube * lengths)
    return values.T * (lengths * weights[index] / 2).prod(axis=1) @ values


def derivatives(order: int, dimensions: int) -> list[np.ndarray]:
    return [lagrange(order, nodes(order, dimensions), axis) for axis in range(dimensions)]


def lift(order: int, dimensions: int) -> np.ndarray:
    """From values at the nodes of each face in turn to their integrals, over the mass matrix."""
    exponents = _exponents(order, dimensions)
    faces = np.column_stack([exponents, order - exponents.sum(axis=1)]).T == 0
    on_face = mass(order, dimensions - 1)
    integrals = np.hstack([np.eye(len(exponents))[:, face] @ on_face for face in faces])
    return np.linalg.solve(mass(order, dimensions), integrals)
