"""Writes a periodic cube of side 2*pi as a Gmsh mesh, for `pyfr import`."""

import argparse
import math
from collections.abc import Iterator
from itertools import permutations, product
from pathlib import Path

Point = tuple[int, ...]

# Gmsh's element types, by shape and by a face's number of corners.
CELL_TYPES = {"tet": 4, "hex": 5, "pri": 6}
FACE_TYPES = {3: 2, 4: 3}
FLUID = 1


def cells_of_cube(shape: str) -> Iterator[list[Point]]:
    """The corners, in Gmsh's order, of cells that fill the unit cube and match their copies."""
    if shape == "tet":
        # Each walks from one end of the main diagonal to the other along three edges.
        for axes in permutations(range(3)):
            walk = [tuple(int(axis in axes[:step]) for axis in range(3)) for step in range(4)]
            is_right_handed = (axes[1] - axes[0]) % 3 == 1
            yield walk if is_right_handed else [walk[1], walk[0], *walk[2:]]
        return
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]
    for base in [square] if shape == "hex" else [square[:3], [square[0], *square[2:]]]:
        yield [(x, y, z) for z in (0, 1) for x, y in base]


def box_mesh(shape: str, cubes: int) -> str:
    side = cubes + 1
    numbers = {point: index for index, point in enumerate(product(range(side), repeat=3), 1)}
    names = [f'3 {FLUID} "fluid"']
    groups = {}
    for axis, (end, letter) in product(range(3), ((0, "l"), (cubes, "r"))):
        groups[axis, end] = len(names) + 1
        names.append(f'2 {groups[axis, end]} "periodic_{axis}_{letter}"')

    faces, cells = [], []
    for origin, cell in product(product(range(cubes), repeat=3), list(cells_of_cube(shape))):
        corners = [tuple(map(sum, zip(origin, corner, strict=True))) for corner in cell]
        cells.append((CELL_TYPES[shape], FLUID, corners))
        for (axis, end), group in groups.items():
            if len(face := [corner for corner in corners if corner[axis] == end]) > 2:
                # On an upright face both the bottom and the top edge are listed the same way.
                if len(face) == 4 and axis != 2:
                    face[2:] = face[:1:-1]
                faces.append((FACE_TYPES[len(face)], group, face))

    step = 2 * math.pi / cubes
    nodes = [f"{number} {x * step} {y * step} {z * step}" for (x, y, z), number in numbers.items()]
    elements = [
        f"{index} {kind} 2 {group} {group} {' '.join(str(numbers[corner]) for corner in corners)}"
        for index, (kind, group, corners) in enumerate(faces + cells, 1)
    ]
    lines = ["$MeshFormat", "2.2 0 8", "$EndMeshFormat"]
    for section, entries in (("PhysicalNames", names), ("Nodes", nodes), ("Elements", elements)):
        lines += [f"${section}", str(len(entries)), *entries, f"$End{section}"]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=CELL_TYPES)
    parser.add_argument("cubes", type=int, help="along each edge; a cube is 2 prisms or 6 tets")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    if arguments.cubes < 2:
        parser.error("a periodic box needs at least 2 cubes along each edge")
    arguments.output.write_text(box_mesh(arguments.shape, arguments.cubes))


if __name__ == "__main__":
    main()
