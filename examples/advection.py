"""Carries a wave across a periodic square with a discontinuous Galerkin method.

It solves u_t + u_x + u_y / 2 = 0 twice, with `A @ B` and with `op @ B`, and compares each result
with the exact solution. The first run tunes two kernels.

    python examples/advection.py [--library cupy] [--side 512] [--steps 100]
"""

import argparse
import time
from importlib import import_module

import numpy as np
from numpy.polynomial import legendre

import autoptx

SPEED_X, SPEED_Y = 1.0, 0.5
POINTS = 5  # along each side of an element, so that the polynomials are of degree four
NODES, WEIGHTS = legendre.leggauss(POINTS)


def exact(side, t):
    """The solution at each element's nodes, with a column for each element."""
    along = (np.arange(side) + (NODES[:, None] + 1) / 2) / side
    x, y = along[None, :, None, :], along[:, None, :, None]
    return np.sin(2 * np.pi * (x - SPEED_X * t + y - SPEED_Y * t)).reshape(POINTS**2, -1)


def matrices(side):
    """The two constant matrices of the weak form, with upwind fluxes.

    The first gives an element's own share of du/dt, and then its values on its two downwind faces.
    The second turns the values that flow in through its upwind faces into the rest of du/dt.
    """
    modes = np.linalg.inv(legendre.legvander(NODES, POINTS - 1))
    derivative = legendre.legval(NODES, legendre.legder(modes)).T
    left, right = np.split(legendre.legvander([-1, 1], POINTS - 1) @ modes, 2)
    scale, same = 2 * side / WEIGHTS[:, None], np.eye(POINTS)
    own, inflow = scale * (derivative.T * WEIGHTS - right.T @ right), scale * left.T
    volume = SPEED_X * np.kron(same, own) + SPEED_Y * np.kron(own, same)
    return (
        np.vstack([volume, np.kron(same, right), np.kron(right, same)]),
        np.hstack([SPEED_X * np.kron(same, inflow), SPEED_Y * np.kron(inflow, same)]),
    )


def advance(xp, within, lift, u, side, dt, steps):
    """`within` and `lift` are arrays of the library `xp`, or operators."""

    def rate(u):
        values = within @ u
        faces = values[POINTS**2 :].reshape(2, POINTS, side, side)
        inflow = xp.concatenate([xp.roll(faces[0], 1, 2), xp.roll(faces[1], 1, 1)])
        return values[: POINTS**2] + lift @ inflow.reshape(2 * POINTS, -1)

    for _ in range(steps):
        stage = u
        for order in (4, 3, 2, 1):  # for a linear equation, this is the classical Runge-Kutta step
            stage = u + dt / order * rate(stage)
        u = stage
    return u


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--library", choices=["cupy", "torch", "numpy"], default="cupy")
    parser.add_argument("--side", type=int, default=512, help="elements along each side")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    xp, side, steps = import_module(arguments.library), arguments.side, arguments.steps
    where = {"device": "cuda"} if arguments.library == "torch" else {}
    dt = 0.04 / side
    start, end = (xp.asarray(exact(side, t), **where) for t in (0, steps * dt))

    ways = {"A @ B": [xp.asarray(a, **where) for a in matrices(side)]}
    if arguments.library != "numpy":  # which has no GPU
        ways["op @ B"] = [autoptx.Operator(a) for a in matrices(side)]
    for name, operators in ways.items():
        # Reading a number back waits for the GPU. The first step also finds or tunes the kernels.
        float(abs(advance(xp, *operators, start, side, dt, 1) - end).max())
        began = time.perf_counter()
        error = float(abs(advance(xp, *operators, start, side, dt, steps) - end).max())
        print(f"{name:6}  {time.perf_counter() - began:.3f} s  largest error {error:.1e}")


if __name__ == "__main__":
    main()
