"""PyFR's operators, built with two sets of OpenBLAS kernels as two CPUs would build them."""

import os
import platform
from importlib.util import find_spec

import numpy as np
import pytest

from autoptx import Miss, open_cache
from tests.cache.samples import run_python, save

BUILD = """
import sys
import numpy as np
from pyfr.inifile import Inifile
from pyfr.shapes import BaseShape
from pyfr.util import subclass_where

POINTS = {
    "elements-quad": "gauss-legendre",
    "elements-tri": "williams-shunn",
    "elements-hex": "gauss-legendre",
    "elements-tet": "shunn-ham",
    "elements-pri": "williams-shunn~gauss-legendre",
    "interfaces-line": "gauss-legendre",
    "interfaces-quad": "gauss-legendre",
    "interfaces-tri": "williams-shunn",
}
operators = {}
for order in sys.argv[2:]:
    config = Inifile()
    config.set("solver", "order", order)
    for section, points in POINTS.items():
        config.set(f"solver-{section}", "soln-pts" if "elem" in section else "flux-pts", points)
    for element in ("quad", "tri", "hex", "tet", "pri"):
        shape = subclass_where(BaseShape, name=element)(None, config)
        for expression in ("M0", "M3", "M6", "M1 - M3*M2", "M4 - M6*M0"):
            operators[f"p{order} {element} {expression}"] = shape.opmat(expression)
np.savez(sys.argv[1], **operators)
"""


def build(folder, core, *orders):
    run_python(BUILD, folder / core, *orders, env=os.environ | {"OPENBLAS_CORETYPE": core})
    with np.load(folder / f"{core}.npz") as operators:
        return dict(operators)


@pytest.mark.skipif(not find_spec("pyfr"), reason="needs pyfr")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 cores")
def test_operators_from_another_cpu_are_found(tmp_path):
    builds = [build(tmp_path, core, 2) for core in ("Nehalem", "Haswell")]
    near = 0
    for index, (theirs, ours) in enumerate((builds, builds[::-1])):
        path = tmp_path / f"{index}.sqlite"
        for name, a in theirs.items():
            save(path, a, {name: (1, 9)})
        for name, a in ours.items():
            kernel = open_cache(path).find(a, 1)
            assert kernel.candidate == name
            near += kernel.near_match
            changed = a.copy()
            changed.flat[abs(a).argmax()] += 1e-9
            with pytest.raises(Miss, match="beyond rounding"):
                open_cache(path).find(changed, 1)
    assert near, "the two builds are the same, so nothing was tested"
