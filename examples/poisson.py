"""Solves Poisson's equation by conjugate gradients on deformed hexahedra: CEED's BP3 and BP5.

The solution is sin(pi x) sin(pi y) sin(pi z) in the unit cube. The whole operator, from the gather
to the scatter, is one fused function. The first run tunes it.

    python examples/poisson.py [--problem bp5 --nodes 8 --side 28] [--library torch] [--no-fuse]
"""

import argparse
import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from backend import Backend, Step, parse_arguments
from numpy.polynomial import legendre

import autoptx

ITERATIONS_PER_CHECK = 20  # of the residual, which makes the host wait
TINY = 1e-300  # keeps a residual of exactly zero from giving 0 / 0


def lobatto(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The points and weights of the Gauss-Lobatto rule."""
    last = legendre.Legendre.basis(count - 1)
    points = np.r_[-1, last.deriv().roots().real, 1]
    return points, 2 / (count * (count - 1) * last(points) ** 2)


def basis(nodes: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """From a hexahedron's nodes to its points: the values, and the derivative along each axis."""
    modes = np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))
    slopes = legendre.legval(points, legendre.legder(modes)).T
    is_collocated = np.array_equal(nodes, points)
    values = np.eye(len(nodes)) if is_collocated else legendre.legval(points, modes).T
    factors = [[slopes if axis == along else values for axis in range(3)] for along in range(3)]
    return reduce(np.kron, [values] * 3), [reduce(np.kron, each) for each in factors]


def number_nodes(side: int, nodes: int) -> tuple[np.ndarray, int, int]:
    """Each element's node numbers, the count of unknowns, and the count of all nodes.

    Nodes on the boundary come last, so the solver leaves them out by a slice and needs no mask.
    """
    length = side * (nodes - 1) + 1
    is_inside = np.pad(np.ones([length - 2] * 3, bool), 1)
    numbers, unknowns = np.empty(is_inside.shape, np.int32), (length - 2) ** 3
    numbers[is_inside] = np.arange(unknowns)
    numbers[~is_inside] = np.arange(unknowns, numbers.size)
    windows = np.lib.stride_tricks.sliding_window_view(numbers, [nodes] * 3)
    elements = windows[:: nodes - 1, :: nodes - 1, :: nodes - 1]
    return elements.reshape(side**3, nodes**3).T, unknowns, numbers.size


def place_nodes(backend: Backend, side: int, nodes: np.ndarray) -> list[Any]:
    """The coordinates of each element's nodes. The cube's inside is bent, and its faces are not."""
    along, sin = backend.array((np.arange(side) + (nodes[:, None] + 1) / 2) / side), backend.xp.sin
    x = along[:, None, None, :, None, None]
    y = along[None, :, None, None, :, None]
    z = along[None, None, :, None, None, :]
    return [
        (a + 0.1 * sin(np.pi * a) * sin(np.pi * b) * (2 * c - 1)).reshape(-1, side**3)
        for a, b, c in ((x, y, z), (y, z, x), (z, x, y))
    ]


def exact(xp: Any, x: Any, y: Any, z: Any) -> Any:
    return xp.sin(np.pi * x) * xp.sin(np.pi * y) * xp.sin(np.pi * z)


def cross(a: list[Any], b: list[Any]) -> list[Any]:
    return [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]


def dot(a: list[Any], b: list[Any]) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def advance(x: Any, r: Any, p: Any, q: Any, pq: Any, rq: Any, qq: Any, rr: Any) -> None:
    """All of an iteration's updates in one pass, where q is A p. The next residual's norm follows
    from the four dot products, so they too take only one pass."""
    alpha = rr / (pq + TINY)
    beta = (rr - 2 * alpha * rq + alpha * alpha * qq) / (rr + TINY)
    x += alpha * p
    r -= alpha * q
    p *= beta
    p += r


def update(x: Any, r: Any, p: Any, q: Any) -> None:
    advance(x, r, p, q, (p * q).sum(), (r * q).sum(), (q * q).sum(), (r * r).sum())


def compile_update(backend: Backend, x: Any, r: Any, p: Any, q: Any) -> Step:
    """A dot product mixes columns, so this is the array library's work, fused or not."""
    xp = backend.xp
    if backend.library != "cupy":
        return partial(xp.compile(update, dynamic=False) if backend.has_gpu else update, x, r, p, q)
    # CuPy fuses only one sum into a kernel, so each thread makes its parts of all four.
    sum_parts = xp.ElementwiseKernel(
        "raw T r, raw T p, raw T q",
        "T pq, T rq, T qq, T rr",
        """T a = 0, b = 0, c = 0, d = 0;
        for (ptrdiff_t j = i; j < r.size(); j += _ind.size())
            a += p[j] * q[j], b += r[j] * q[j], c += q[j] * q[j], d += r[j] * r[j];
        pq = a, rq = b, qq = c, rr = d;""",
    )
    # The parts are added up in two rounds, since CuPy gives each sum to one block of threads.
    parts, lines, sums = backend.zeros(4, 512, 512), backend.zeros(4, 512), backend.zeros(4)
    fused_advance = xp.fuse(advance)

    def step() -> None:
        sum_parts(r, p, q, *parts)
        fused_advance(x, r, p, q, *parts.sum(axis=2, out=lines).sum(axis=1, out=sums))

    return step


class Poisson:
    """Arrays have a column for each element. BP3 integrates at Gauss's points, one more to a side
    than there are nodes, and BP5 at the nodes. In the layout col, an element's numbers lie together
    in memory. The layout row is the one that the array libraries give their products."""

    def __init__(self, backend: Backend, problem: str, nodes: int, side: int, layout: str) -> None:
        self.backend, self.side, self.nodes = backend, side, lobatto(nodes)[0]
        points, weights = legendre.leggauss(nodes + 1) if problem == "bp3" else lobatto(nodes)
        values, self.gradient = basis(self.nodes, points)
        index, unknowns, self.size = number_nodes(side, nodes)
        self.index = backend.array(index if layout == "col" else index.copy("C"))
        values = backend.array(values)

        coordinates = place_nodes(backend, side, self.nodes)
        tangents = [[d @ x for x in coordinates] for d in map(backend.array, self.gradient)]
        normals = [cross(tangents[axis - 2], tangents[axis - 1]) for axis in range(3)]
        jacobian = dot(tangents[0], normals[0])
        weights = backend.array(reduce(np.kron, [weights] * 3)[:, None])
        self.geometry = backend.zeros(6, len(weights), side**3)
        if layout == "col":
            self.geometry = backend.xp.moveaxis(self.geometry.reshape(side**3, 6, -1), 0, -1)
        for component, pair in enumerate(combinations_with_replacement(normals, 2)):
            self.geometry[component] = weights / jacobian * dot(*pair)

        source = 3 * np.pi**2 * exact(backend.xp, *(values @ x for x in coordinates))
        loads = values.T @ (weights * jacobian * source)
        self.solution, self.direction, self.product = (backend.zeros(self.size) for _ in range(3))
        self.residual = backend.scatter_add(loads, self.index, self.size)[:unknowns]
        x, p, q = (each[:unknowns] for each in (self.solution, self.direction, self.product))
        p[...] = self.residual
        bind = backend.binder(self.make_stiffness())
        self.apply = bind(self.direction, self.index, self.geometry, out=self.product)
        self.update = compile_update(backend, x, self.residual, p, q)

    def make_stiffness(self) -> Callable[..., Any]:
        dx, dy, dz = map(self.backend.constant, self.gradient)
        scatter_add: Any = autoptx.scatter_add if self.backend.fuse else self.backend.scatter_add
        size = self.size

        def stiffness(vector: Any, index: Any, g: Any) -> Any:
            u = vector[index]
            x, y, z = dx @ u, dy @ u, dz @ u
            v = (
                dx.T @ (g[0] * x + g[1] * y + g[2] * z)
                + dy.T @ (g[1] * x + g[3] * y + g[4] * z)
                + dz.T @ (g[2] * x + g[4] * y + g[5] * z)
            )
            return scatter_add(v, index, size)

        return stiffness

    def step(self) -> None:
        self.apply()
        self.update()

    def residual_norm(self) -> float:
        return math.sqrt((self.residual**2).sum())

    def error(self) -> float:
        """The root mean square, at points between the nodes."""
        points, _ = legendre.leggauss(len(self.nodes) + 1)
        values = self.backend.array(basis(self.nodes, points)[0])
        coordinates = (values @ x for x in place_nodes(self.backend, self.side, self.nodes))
        errors = values @ self.solution[self.index] - exact(self.backend.xp, *coordinates)
        return math.sqrt((errors**2).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--problem", choices=["bp3", "bp5"], default="bp3")
    parser.add_argument("--nodes", type=int, default=5, help="along each side of an element")
    parser.add_argument("--side", type=int, default=48, help="elements along each side of the cube")
    parser.add_argument("--tolerance", type=float, default=1e-10, help="of the relative residual")
    arguments, backend = parse_arguments(parser)
    layout = "col" if backend.fuse else "row"
    solver = Poisson(backend, arguments.problem, arguments.nodes, arguments.side, layout)
    goal = arguments.tolerance * solver.residual_norm()
    solver.step()  # which also compiles
    step = backend.capture(solver.step) if arguments.graph else solver.step
    iterations, seconds = 1, 0.0
    while iterations == 1 or solver.residual_norm() > goal:
        seconds += backend.time(step, ITERATIONS_PER_CHECK)
        iterations += ITERATIONS_PER_CHECK
    each = 1e6 * seconds / (iterations - 1)
    print(f"{iterations} iterations of {each:.0f} us, error {solver.error():.3e}")


if __name__ == "__main__":
    main()
