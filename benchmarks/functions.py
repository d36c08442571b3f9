"""Functions to fuse, written as users write them. Each takes arrays of NumPy or PyTorch."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.matrices import simplex, tensor

Convert = Callable[[np.ndarray], Any]
_QUADRATURE_POINTS = {2: {2: 12, 3: 19, 4: 28}, 3: {2: 20, 3: 35, 4: 70}}  # by dimension and order
_SIMPLICES = {2: "tri", 3: "tet"}


class Sample(NamedTuple):
    """`make` gives the function, whose matrices are converted by its argument. `shapes` are those
    of the function's arguments, without their columns."""

    name: str
    make: Callable[[Convert, Any], Callable[..., Any]]
    shapes: list[tuple[int, ...]]


def _mass(name: str, a: np.ndarray) -> Sample:
    def make(convert: Convert, _: Any) -> Callable[..., Any]:
        b = convert(a)
        return lambda u, weights: b.T @ (weights * (b @ u))

    return Sample(name, make, [a.shape[1:], a.shape[:1]])


def _stiffness(name: str, gradient: list[np.ndarray]) -> Sample:
    def make(convert: Convert, _: Any) -> Callable[..., Any]:
        dx, dy, dz = map(convert, gradient)

        def stiffness(u: Any, g: Any) -> Any:
            x, y, z = dx @ u, dy @ u, dz @ u
            return (
                dx.T @ (g[0] * x + g[1] * y + g[2] * z)
                + dy.T @ (g[1] * x + g[3] * y + g[4] * z)
                + dz.T @ (g[2] * x + g[4] * y + g[5] * z)
            )

        return stiffness

    points, nodes = gradient[0].shape
    return Sample(name, make, [(nodes,), (6, points)])


def ceed() -> Iterator[Sample]:
    """CEED's kernels BK1, BK3 and BK5 on hexahedra."""
    for side in range(4, 9):
        values, slopes = (tensor.lagrange(side, side + 1, order) for order in (0, 1))
        yield _mass(f"bk1-{side}", tensor.kron(values, values, values))
        yield _stiffness(f"bk3-{side}", tensor.one_axis_each(slopes, values, 3))
        collocated = tensor.lagrange(side, side, 1)
        yield _stiffness(f"bk5-{side}", tensor.one_axis_each(collocated, np.eye(side), 3))


def _acoustics(order: int, dimensions: int) -> Sample:
    """A step of nodal DG on affine elements: the volume terms, and the lift of given fluxes."""
    lifting, axes = simplex.lift(order, dimensions), range(dimensions)

    def make(convert: Convert, library: Any) -> Callable[..., Any]:
        d, lift = list(map(convert, simplex.derivatives(order, dimensions))), convert(lifting)

        def step(u: Any, flux: Any, metric: Any) -> Any:
            p, *v = u
            slopes = [d[r] @ p for r in axes]
            across = [sum(metric[dimensions * r + x] * v[x] for x in axes) for r in axes]
            gradient = [sum(metric[dimensions * r + x] * slopes[r] for r in axes) for x in axes]
            divergence = sum(d[r] @ across[r] for r in axes)
            return u + 0.01 * (lift @ flux - library.stack([divergence, *gradient]))

        return step

    shapes = [(dimensions + 1, rows) for rows in lifting.shape]
    name = f"acoustics-{_SIMPLICES[dimensions]}-{order}"
    return Sample(name, make, [*shapes, (dimensions**2, 1)])


def simplices() -> Iterator[Sample]:
    for dimensions, counts in _QUADRATURE_POINTS.items():
        for order, count in counts.items():
            values = simplex.lagrange(order, simplex.inner_points(count, dimensions))
            yield _mass(f"mass-{_SIMPLICES[dimensions]}-{order}", values)
            yield _acoustics(order, dimensions)


def euler() -> Sample:
    """The volume term of Euler's equations on affine tetrahedra, from 20 nodes by 35 points."""
    points = simplex.inner_points(35, 3)

    def make(convert: Convert, library: Any) -> Callable[..., Any]:
        values = convert(simplex.lagrange(3, points))
        weak = [convert(simplex.lagrange(3, points, axis).T / 35) for axis in range(3)]

        def volume(u: Any, metric: Any) -> Any:
            density, *momentum, energy = values @ u
            inverse = 1 / density
            pressure = 0.4 * (energy - 0.5 * inverse * sum(m * m for m in momentum))
            total = 0
            for r in range(3):
                normal = metric[3 * r : 3 * r + 3]
                mass = sum(normal[x] * momentum[x] for x in range(3))
                speed = mass * inverse
                forces = [speed * momentum[x] + normal[x] * pressure for x in range(3)]
                total = total + weak[r] @ library.stack(
                    [mass, *forces, speed * (energy + pressure)]
                )
            return total

        return volume

    return Sample("euler", make, [(5, 20), (9, 1)])


def network(width: int = 64) -> Sample:
    """Three frozen layers with biases, and ReLU between them."""
    random = np.random.default_rng(0)
    layers = [
        (random.normal(size=(width, width)) / width**0.5, random.normal(size=(width, 1)))
        for _ in range(3)
    ]

    def make(convert: Convert, library: Any) -> Callable[..., Any]:
        first, second, last = [(convert(a), convert(bias)) for a, bias in layers]

        def forward(x: Any) -> Any:
            for a, bias in (first, second):
                x = (a @ x + bias).clip(min=0)
            return last[0] @ x + last[1]

        return forward

    return Sample("network", make, [(width,)])
