"""Small PyFR cases on periodic meshes, whose elements are not parallelograms."""

import math
import runpy
from configparser import ConfigParser
from itertools import product
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[2] / "examples" / "pyfr"
_GMSH_TYPES = {(1, 2): 1, (2, 3): 2, (2, 4): 3, (3, 4): 4, (3, 8): 5, (3, 6): 6, (3, 5): 7}
_SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
_POINTS = {
    "quad": "gauss-legendre",
    "tri": "williams-shunn",
    "pyr": "gauss-legendre",
}


def _cells(shape, origin):
    """Those of a unit square or cube. A mixed mesh has one strip of triangles."""
    if shape == "tri" or (shape == "mixed" and origin[0] == 0):
        return [_SQUARE[:3], [_SQUARE[0], *_SQUARE[2:]]]
    if shape in ("quad", "mixed"):
        return [_SQUARE]
    if shape != "pyr":
        return runpy.run_path(str(EXAMPLE / "box.py"))["cells_of_cube"](shape)
    return [
        [*(tuple(np.roll((*corner, end), axis)) for corner in _SQUARE[:: 1 - 2 * end]), (0.5,) * 3]
        for axis, end in product(range(3), range(2))
    ]


def write_mesh(path, shape, side):
    dims = 2 if shape in ("quad", "tri", "mixed") else 3
    ends = list(product(range(dims), (0, side)))
    names = [f'{dims} 1 "fluid"'] + [
        f'{dims - 1} {group} "periodic_{axis}_{"r" if end else "l"}"'
        for group, (axis, end) in enumerate(ends, 2)
    ]
    numbers, elements = {}, []

    def add(dimension, group, corners):
        nodes = " ".join(str(numbers.setdefault(x, len(numbers) + 1)) for x in corners)
        kind = _GMSH_TYPES[dimension, len(corners)]
        elements.append(f"{len(elements) + 1} {kind} 2 {group} {group} {nodes}")

    for origin in product(range(side), repeat=dims):
        for cell in _cells(shape, origin):
            add(dims, 1, corners := [tuple(np.add(origin, corner).tolist()) for corner in cell])
            for group, (axis, end) in enumerate(ends, 2):
                if len(face := [x for x in corners if x[axis] == end]) >= dims:
                    add(dims - 1, group, face)
    nodes = []
    for point, number in numbers.items():
        x = 2 * math.pi / side * np.array(point)
        if shape != "pyr":  # whose base PyFR wants to be a parallelogram
            x += np.prod(np.sin(x / 2)) * np.array([0.3, -0.2, 0.1][:dims])  # 0 on the boundary
        nodes.append(" ".join(map(str, [number, *x, 0][:4])))
    lines = ["$MeshFormat", "2.2 0 8", "$EndMeshFormat"]
    for section, entries in (("PhysicalNames", names), ("Nodes", nodes), ("Elements", elements)):
        lines += [f"${section}", str(len(entries)), *entries, f"$End{section}"]
    Path(path).write_text("\n".join(lines) + "\n")
    return dims


def write_case(folder, shape, side=2, steps=2, **sections):
    """box.msh, and the example's flow as stock.ini and as case.ini, which write different files.

    A keyword is a section, with `_` for `-`, and its value has lines of settings.
    """
    settings = ConfigParser(interpolation=None)
    settings.optionxform = str
    settings.read(EXAMPLE / "vortex.ini")
    if write_mesh(folder / "box.msh", shape, side) == 2:
        flow = {"u": "sin(x)*cos(y)", "v": "sin(x + y)", "p": "8 + cos(2*x)/4"}
        settings.read_dict({"soln-ics": flow})
    settings.read_dict({f"solver-elements-{x}": {"soln-pts": _POINTS[x]} for x in _POINTS})
    dt = 2**-8
    settings.read_dict(
        {
            "constants": {"mu": 0.05},
            "solver": {"order": 2},
            "solver-interfaces-line": {"flux-pts": "gauss-legendre"},
            "solver-time-integrator": {"dt": dt, "tend": steps * dt},
            "soln-plugin-writer": {"dt-out": steps * dt, "basename": "NAME-{n}"},
        }
    )
    for name, lines in sections.items():
        settings.read_string(f"[{name.replace('_', '-')}]\n" + lines.replace("; ", "\n"))
    with open(folder / "case.ini", "w") as file:
        settings.write(file)
    text = (folder / "case.ini").read_text()
    for name in ("stock", "case"):
        (folder / f"{name}.ini").write_text(text.replace("NAME", name))
