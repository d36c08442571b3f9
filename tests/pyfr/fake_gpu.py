"""`python -m tests.pyfr.fake_gpu MODULE ARGS...` runs a module with no GPU under PyFR.

autoptx's kernels, which are the cost model's first choices, run in the PTX interpreter, and
PyFR's multiplies in numpy. PyFR's other kernels do nothing, so fresh memory holds random numbers
for the multiplies to work on. After each step, all fields are saved to $SNAPSHOT, to
which MPICH's `mpiexec` adds the rank. With $SPILLS, the driver refuses the first cubin, and
every function has local memory.
"""

import ctypes
import os
import runpy
import sys

import numpy as np
import pyfr.__main__
from pyfr.backends.cuda import compiler, cublaslt, driver, gimmik
from pyfr.backends.cuda.provider import CUDAKernel

import autoptx.gpu
from autoptx import search
from tests.benchmarks.fake_driver import CARD, store_first_choices
from tests.ptx import Memory, run_kernel

MEMORY = Memory()
HANDLES = [None]
SPILLS = "SPILLS" in os.environ


def keep(out, thing):
    out.value = len(HANDLES)
    HANDLES.append(thing)


def view(address, size):
    """Device memory if the address is in any, and else host memory."""
    for buffer in MEMORY.buffers.values():
        if 0 <= address - buffer.base < len(buffer.data):
            return buffer.data[address - buffer.base :][:size]
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class Library(driver.CUDAWrappers):
    """A graph is a list of functions. They run in the order in which they were added."""

    def __init__(self):
        pass

    def __getattr__(self, name):
        return lambda *_: None

    def cuMemAlloc(self, out, size):
        values = np.random.default_rng(size).uniform(-1, 1, -(-size // 8))
        out.value = MEMORY.add(values.view(np.uint8))

    def cuMemAllocHost(self, out, size):
        HANDLES.append(ctypes.create_string_buffer(int(size)))
        out.value = ctypes.addressof(HANDLES[-1])

    def cuMemcpy(self, destination, source, size):
        view(destination, size)[:] = view(source, size)

    def cuModuleLoadDataEx(self, out, image, *_):
        if image and SPILLS and image.decode() not in HANDLES:
            HANDLES.append(image.decode())  # the PTX has the same bytes, and is let through
            raise driver.CUDAError
        keep(out, image.decode())

    def cuFuncGetAttribute(self, out, attribute, _):
        out._obj.value = 8 * (SPILLS and attribute == self.FUNC_ATTR_LOCAL_SIZE_BYTES)

    def cuModuleGetFunction(self, out, module, _):
        out.value = int(module)

    def cuGraphCreate(self, out, _):
        keep(out, [])

    def cuGraphInstantiateWithFlags(self, out, graph, _):
        out.value = int(graph)

    def cuGraphAddKernelNode(self, out, graph, _, __, params):
        HANDLES[int(graph)].append(lambda: launch(params))

    def cuGraphLaunch(self, graph, _):
        for node in HANDLES[int(graph)]:
            node()


def launch(params):
    if ptx := HANDLES[params.func]:
        args = [arg.value for arg in params._args]
        run_kernel(ptx, params.grid[:], params.block[:], params.shared_mem_bytes, args, MEMORY)


def values(matrix):
    data = view(matrix.data, matrix.nrow * matrix.leaddim * matrix.itemsize).view(matrix.dtype)
    return data.reshape(matrix.nrow, -1)[:, : matrix.ncol]


class NumpyProvider:
    def __init__(self, backend):
        pass

    def mul(self, a, b, out, alpha=1.0, beta=0.0):
        class Multiply(CUDAKernel):
            def run(self, stream=None):
                values(out)[:] = alpha * values(a) @ values(b) + beta * values(out)

            def add_to_graph(self, graph, deps):
                HANDLES[int(graph.graph)].append(self.run)

        return Multiply(mats=[a, b, out])


def save_snapshot(backend, path):
    matrices = [m for m in backend.mats.values() if len(getattr(m, "ioshape", ())) > 2]
    np.save(path, np.concatenate([values(m).ravel() for m in matrices if "const" not in m.tags]))


def main():
    driver.CUDAWrappers = Library
    driver.CUDAFunction.exec_async = lambda self, stream, params: launch(params)
    compiler.CUDACompiler.__init__ = lambda *_: None
    compiler.CUDACompiler.build = lambda *_: b""
    gimmik.CUDAGiMMiKKernels = cublaslt.CUDACUBLASLtKernels = NumpyProvider
    autoptx.gpu.list_gpus = lambda: [CARD.gpu]
    search.tune_jobs = store_first_choices
    if path := os.environ.get("SNAPSHOT"):
        path += os.environ.get("PMI_RANK", "")
        pyfr.backends.CUDABackend.wait = lambda backend: save_snapshot(backend, path)
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
