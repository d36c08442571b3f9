"""Indices like those of a mesh, to time on when the caller's own are not known."""

import numpy as np

from autoptx.problem.function import Function
from autoptx.problem.indices import Indices

_LONGEST_SIDE = 24  # in elements
_MOST_ENTRIES = 1 << 21  # which take a small part of a second to make


def mesh_indices(function: Function) -> Indices:
    """A cube of hexahedra, with a column for each. Neighbours share the nodes on their faces."""
    arguments = dict(enumerate(function.arguments))
    entries = sum(array.size for array in arguments.values() if array.is_index)
    side = max(2, min(_LONGEST_SIDE, int((_MOST_ENTRIES / entries) ** (1 / 3))))
    arrays = {}
    for number, array in arguments.items():
        if array.is_index:
            nodes = _nodes_of_elements(array.rows, side)
            starts = np.arange(array.components)[:, None, None] * (nodes.max() + 1)
            arrays[number] = (starts + nodes).reshape(*array.shape, -1)
    length = 1 + max(int(indices.max()) for indices in arrays.values())
    return Indices(
        arrays,
        {number: length for number, array in arguments.items() if array.is_flat},
        {number: length for number, array in enumerate(function.results) if array.is_flat},
    )


def _nodes_of_elements(rows: int, side: int) -> np.ndarray:
    """The first `rows` nodes of each element, numbered along the axes and without gaps."""
    points = next(count for count in range(2, rows + 2) if count**3 >= rows)
    within = np.indices((points,) * 3).reshape(3, -1, 1)[:, :rows]
    corners = np.indices((side,) * 3).reshape(3, 1, -1) * (points - 1)
    nodes = np.ravel_multi_index(tuple(within + corners), (side * (points - 1) + 1,) * 3)
    return np.asarray(np.cumsum(np.bincount(nodes.ravel()) > 0)[nodes] - 1)
