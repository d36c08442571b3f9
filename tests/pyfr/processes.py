"""Runs PyFR in a process of its own, since MPI starts only once."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
MPIEXEC = Path(sys.executable).with_name("mpiexec")
IMPORT = "pyfr", "import", "box.msh", "box.pyfrm"
STOCK = "pyfr", "run", "-b", "cuda", "box.pyfrm", "stock.ini"
OURS = "autoptx", "pyfr", "run", "box.pyfrm", "case.ini", "--explain"

needs_pyfr = pytest.mark.skipif(not find_spec("pyfr"), reason="PyFR is not installed")
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
needs_mpiexec = pytest.mark.skipif(not MPIEXEC.exists(), reason="MPICH is not installed")


def python(folder, *args, status=0, ranks=1, **environment):
    environment |= {
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        "AUTOPTX_CACHE": "cache.sqlite",
        "PYFR_AUTOPTX_CACHE_DIR": "verdicts",
        "HOST_KERNELS": str(folder.parent),  # which the tests of a run share
        "UCX_TLS": "self,sm",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, *map(str, args)]
    if ranks > 1:
        command = [MPIEXEC, "-launcher", "fork", "-n", str(ranks), *command]
        environment["MPIEXEC_TIMEOUT"] = "300"  # ends a deadlock
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done


def on_fake_gpu(folder, *commands, fake="", **settings):
    """The lines that autoptx says during some commands, which share one process."""
    words = [word for command in commands for word in ("+", *command)][1:]
    done = python(folder, "-m", "tests.pyfr.fake_gpu", *words, FAKE=fake, **settings)
    return [line.removeprefix("autoptx: ") for line in done.stderr.splitlines()]


def assert_same_solution(folder, tolerance=1e-13, name="case"):
    """As a share of the largest value. The flow must have changed by far more."""
    import h5py

    def solution(stem):
        with h5py.File(folder / f"{stem}.pyfrs") as file:
            arrays = [x[...] for key, x in file["soln"].items() if not key.endswith("-parts")]
        return np.concatenate([array.ravel() for array in arrays])

    start, expected, ours = map(solution, ("stock-0", "stock-1", f"{name}-1"))
    allowed = tolerance * np.abs(expected).max()
    assert np.abs(expected - start).max() > 100 * allowed
    np.testing.assert_allclose(ours, expected, rtol=0, atol=allowed)
    (folder / f"{name}-1.pyfrs").unlink()
