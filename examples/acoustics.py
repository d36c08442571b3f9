"""Carries a sound wave through a periodic cube, by nodal discontinuous Galerkin on tetrahedra.

It solves p_t + div v = 0 and v_t + grad p = 0 with an upwind flux. A whole Runge-Kutta stage, from
the neighbours' faces to the update, is one fused function. The first run tunes it.

    python examples/acoustics.py [--order 4] [--side 32] [--library torch] [--no-fuse]
"""

import argparse
import math
from collections.abc import Callable
from itertools import pairwise, permutations, product
from typing import Any, NamedTuple

import numpy as np
from backend import Backend, Step, parse_arguments
from scipy.special import factorial

# Carpenter and Kennedy's five stages of fourth order. Each has the share of the residual that is
# kept, and the share of the time step by which the state then moves along the residual.
STAGES = (
    (0.0, 1432997174477 / 9575080441755),
    (-567301805773 / 1357537059087, 5161836677717 / 13612068292357),
    (-2404267990393 / 2016746695238, 1720146321549 / 2090206949498),
    (-3550918686646 / 2091501179385, 3134564353537 / 4481467310338),
    (-1275806237668 / 842570457699, 2277821191437 / 14882151754819),
)
COURANT_NUMBER = 1.0


class Element(NamedTuple):
    """A tetrahedron with evenly spaced nodes. Face f is the one opposite vertex f."""

    nodes: np.ndarray  # their barycentric coordinates
    derivatives: list[np.ndarray]  # along the edges from vertex 0
    face_nodes: list[np.ndarray]
    lifts: list[np.ndarray]  # of each face, if its area equals the element's volume


def make_element(order: int) -> Element:
    """The modes are products of powers of the barycentric coordinates, with known integrals."""
    powers = np.array([each for each in product(range(order + 1), repeat=4) if sum(each) == order])
    nodes = powers / order
    values = (nodes[:, None] ** powers).prod(axis=2)
    modes = np.linalg.inv(values)
    slopes = [
        powers @ unit * (nodes[:, None] ** np.maximum(powers - unit, 0)).prod(axis=2) @ modes
        for unit in np.eye(4)
    ]
    integrals = factorial(powers[:, None] + powers).prod(axis=2)
    mass, face_mass = (integrals / math.perm(2 * order + d, 2 * order) for d in (3, 2))
    face_nodes = [np.flatnonzero(each == 0) for each in powers.T]
    lifts = [
        values @ np.linalg.inv(mass)[:, face] @ face_mass[face][:, face] @ modes[face][:, face]
        for face in face_nodes
    ]
    return Element(nodes, [each - slopes[0] for each in slopes[1:]], face_nodes, lifts)


def make_mesh(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vertices (4, 3, n), and for each face (4, n) the element and the face that it touches.

    Each cube has six tetrahedra, one for each path along its edges between two opposite corners.
    Two that share a face then list its vertices, and so its nodes, in the same order.
    """
    paths = np.array([np.tri(4, 3, -1, int)[:, axes] for axes in permutations(range(3))])
    # Consecutive elements have consecutive neighbours, so a gather reads whole lines of memory.
    x, y, path, z = np.indices((side, side, 6, side)).reshape(4, -1)
    grid = np.moveaxis(paths[path], 0, -1) + np.stack([x, y, z])
    centres = np.moveaxis(grid.sum(axis=0) - grid, 1, 0).reshape(3, -1)
    pairs = np.ravel_multi_index(centres, [3 * side] * 3, "wrap").argsort().reshape(-1, 2)
    touching = np.empty(pairs.size, int)
    touching[pairs] = pairs[:, ::-1]
    face, element = np.divmod(touching.reshape(4, -1), len(path))
    vertices = grid / side
    return vertices + 0.03 * np.sin(2 * np.pi * np.roll(vertices, 1, axis=1)), element, face


def exact(points: np.ndarray, t: float) -> np.ndarray:
    """The pressure and the velocity of a plane wave along the cube's diagonal."""
    pressure = np.sin(2 * np.pi * (points.sum(axis=0) - 3**0.5 * t))
    return np.stack([pressure, *[pressure / 3**0.5] * 3])


class Acoustics:
    """The state is (4, nodes, n): the pressure and the velocity, with a column for each element."""

    def __init__(self, backend: Backend, order: int, side: int) -> None:
        self.backend, self.element = backend, make_element(order)
        vertices, elements, faces = make_mesh(side)
        self.points = self.element.nodes @ vertices.swapaxes(0, 1)
        rows = np.array(self.element.face_nodes)[faces].swapaxes(1, 2)
        neighbours = rows * vertices.shape[-1] + elements[:, None]
        self.neighbours = backend.array(neighbours.astype(np.int32, "C"))

        # The gradient of a barycentric coordinate points inward from its face, and its length is
        # a third of that face's area over the element's volume.
        metric = np.linalg.inv((vertices[1:] - vertices[0]).T).transpose(1, 2, 0).copy()
        inward = np.concatenate([-metric.sum(axis=0, keepdims=True), metric])
        lengths = np.linalg.norm(inward, axis=1, keepdims=True)
        # One wave comes in through a face. The upwind flux is the jump's part along that wave, so
        # one lift serves all four components. Each of its two uses has half of the flux's scale.
        waves = np.concatenate([lengths, inward], axis=1) * np.sqrt(1.5 / lengths)
        self.metric, self.waves = (backend.array(each[:, :, None]) for each in (metric, waves))
        self.dt = COURANT_NUMBER / (order + 1) ** 2 / float(lengths.max())

        self.state = backend.array(exact(self.points, 0))
        self.residual = backend.zeros(*self.state.shape)
        self.stages = self.bind_stages(backend.binder(self.make_stage()))

    def bind_stages(self, bind: Callable[..., Step]) -> list[Step]:
        """A stage updates the residual in place, but not the state, which its neighbours read."""
        spare = [self.backend.zeros(*self.state.shape) for _ in range(2)]
        states = pairwise([self.state, *spare, *spare, self.state])
        r, mesh = self.residual, (self.neighbours, self.metric, self.waves)
        return [
            bind(q, q.reshape(4, -1), r, *mesh, kept, share * self.dt, out=(next_q, r))
            for (q, next_q), (kept, share) in zip(states, STAGES, strict=True)
        ]

    def make_stage(self) -> Callable[..., Any]:
        constant, stack = self.backend.constant, self.backend.stack
        derivatives, face_nodes, lifts = (list(map(constant, each)) for each in self.element[1:])

        def stage(
            q: Any, flat_q: Any, residual: Any, neighbours: Any, metric: Any, waves: Any,
            kept: float, dt: float,
        ) -> tuple[Any, Any]:  # fmt: skip
            residual = kept * residual
            for d, m in zip(derivatives, metric, strict=True):
                divergence, gradient = d @ (m * q[1:]).sum(0), m * (d @ q[0])
                residual = residual - stack([divergence, *gradient])
            for nodes, lift, index, wave in zip(face_nodes, lifts, neighbours, waves, strict=True):
                jump = flat_q[:, index] - q[:, nodes]
                residual = residual + wave * (lift @ (wave * jump).sum(0))
            return q + dt * residual, residual

        return stage

    def step(self) -> None:
        for stage in self.stages:
            stage()

    def error(self, steps: int) -> float:
        """The root mean square at the nodes, after so many steps."""
        errors = self.state - self.backend.array(exact(self.points, steps * self.dt))
        return math.sqrt((errors**2).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--order", type=int, default=4, help="of the polynomials")
    parser.add_argument("--side", type=int, default=32, help="gives 6 side^3 tetrahedra")
    parser.add_argument("--time", type=float, default=0.1, help="at which to stop")
    arguments, backend = parse_arguments(parser)
    solver = Acoustics(backend, arguments.order, arguments.side)
    steps = max(2, math.ceil(arguments.time / solver.dt))
    solver.step()  # which also compiles
    step = backend.capture(solver.step) if arguments.graph else solver.step
    each = 1e6 * backend.time(step, steps - 1) / (steps - 1)
    print(f"{steps} steps of {each:.0f} us, error {solver.error(steps):.3e}")


if __name__ == "__main__":
    main()
