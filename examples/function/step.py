"""Saves a step of diffusion within each element as step.npz. It needs no GPU."""

import numpy as np

import autoptx

POINTS = 8
D = np.diff(np.eye(POINTS), axis=0)  # the differences of neighbouring points


@autoptx.fuse
def step(u, k, dt):
    return u - dt * (D.T @ (k * (D @ u)))


if __name__ == "__main__":
    # Only the types, the shapes and the order in memory matter: here, each element lies together.
    step.save("step.npz", np.zeros((100, POINTS)).T, np.zeros((100, POINTS - 1)).T, 0.1)
