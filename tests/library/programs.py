"""Builds and runs programs that use a library called `ops`, on the mock driver or on a real one."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import scipy.io

from examples.demo_operator import face_interpolation
from tests.cache.samples import ROOT

TUNED, SIMILAR, FALLBACK = 1, 2, 3


def call(*words, **settings):
    """What a command prints, if it succeeds."""
    done = subprocess.run(list(map(str, words)), capture_output=True, **settings)
    assert done.returncode == 0, (done.stdout[-2000:] + done.stderr).decode(errors="replace")
    return done.stdout


def driver_file():
    """The driver that this process would load."""
    ctypes.CDLL("libcuda.so.1")
    return next(w for w in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in w)


def build(source, folder, *flags):
    call("cmake", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *flags)
    call("cmake", "--build", folder)


def copy_example():
    """Put the CMake example and its matrix in the working directory, and return the matrix."""
    for file in ("CMakeLists.txt", "operators.toml", "solver.cpp", "solver.f90"):
        shutil.copy(ROOT / "examples/cmake" / file, file)
    scipy.io.mmwrite("faces.mtx", a := face_interpolation(2))
    return a


def multiply_all(library, matrices, n):
    """Run a built library's column-major f64 operators from C++ on the GPU.

    `matrices` has each A by its name. Returns each one's origin and its error against numpy, as a
    share of the largest entry of C.
    """
    program, driver = library / "multiply", driver_file()
    operators = "-DOPERATORS=" + " ".join(f"MULTIPLY(ops_{name})" for name in matrices)
    sources = Path(__file__).with_name("multiply.cpp"), library / "build/libops.a", driver
    call("g++", operators, f"-I{library}", *sources, "-ldl", "-pthread", "-o", program)
    rng = np.random.default_rng(n)
    inputs = [rng.standard_normal((n, a.shape[1])) for a in matrices.values()]
    output = np.frombuffer(call(program, n, input=b"".join(b.tobytes() for b in inputs)))
    results = {}
    for (name, a), b in zip(matrices.items(), inputs, strict=True):
        expected = (b @ a.T).ravel()
        (origin,), c, output = np.split(output, [1, 1 + expected.size])
        results[name] = int(origin), np.abs(c - expected).max() / np.abs(expected).max()
    return results
