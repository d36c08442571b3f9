"""Writes an operator of the kind that high-order solvers multiply by, as Matrix Market.

It takes the values of a polynomial at the Gauss-Legendre points of a hexahedron to its values on
the six faces. At order 3 it is 96 x 64, with four nonzeros in each row.

    python examples/demo_operator.py demo.mtx [--order 3]
"""

import argparse
from functools import reduce
from pathlib import Path

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray


def face_interpolation(order: int) -> NDArray[np.float64]:
    points, _ = legendre.leggauss(order + 1)
    to_modes = np.linalg.inv(legendre.legvander(points, order))
    identity = np.eye(order + 1)
    faces = []
    for axis in range(3):
        for end in (-1.0, 1.0):
            to_end = legendre.legvander(end, order) @ to_modes
            faces.append(reduce(np.kron, [to_end if i == axis else identity for i in range(3)]))
    return np.vstack(faces)


def matrix_market(a: NDArray[np.float64]) -> str:
    entries = [f"{row + 1} {column + 1} {a[row, column]:.17g}" for row, column in np.argwhere(a)]
    size = f"{a.shape[0]} {a.shape[1]} {len(entries)}"
    return "\n".join(["%%MatrixMarket matrix coordinate real general", size, *entries, ""])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a hexahedron's face interpolation matrix.")
    parser.add_argument("output", type=Path)
    parser.add_argument("--order", type=int, default=3, choices=range(1, 16), metavar="1..15")
    arguments = parser.parse_args()
    arguments.output.write_text(matrix_market(face_interpolation(arguments.order)))
