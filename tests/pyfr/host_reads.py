"""`MESH CONFIG` under `fake_gpu`: does what a plugin might between two steps, and checks it."""

import sys

import numpy as np
import pytest
from pyfr.backends import CUDABackend
from pyfr.inifile import Inifile

from autoptx.errors import AutoptxError
from autoptx.pyfr import make_solver
from autoptx.pyfr.backend import define_backend
from autoptx.pyfr.supplier import Supplier


def observations(solver):
    system, (banks,) = solver.system, solver.system.ele_banks
    yield solver.grad_soln[0]
    yield solver.dt_soln[0]
    system.rhs(0, 0, 1)
    yield banks[1].get()
    system.rhs(0, 0, 1)
    banks[1].set(np.ones(banks[1].ioshape))  # the right-hand side must not be written after this
    yield banks[1].get()
    system.rhs(0, 0, 1)
    for weight in (0.001, 0.002, 0.003):  # one kernel, which is given other numbers each time
        solver._add(1.0, 0, weight, 1)
    yield banks[0].get()


def main(mesh, config):
    supplier = Supplier(None, print, budget=1)
    backends = CUDABackend, define_backend(supplier, True)
    stock, ours = (make_solver(backend, mesh, Inifile.load(config)) for backend in backends)
    for solver in (stock, ours):
        solver.advance_to(solver.tend)
    assert supplier.tally.fused == 2
    for expected, got in zip(observations(stock), observations(ours), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-11)
    with pytest.raises(AutoptxError, match="left unwritten; run with --no-fuse"):
        ours.system.eles_vect_upts[0].get()


if __name__ == "__main__":
    main(*sys.argv[1:])
