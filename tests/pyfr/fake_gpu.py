"""`python -m tests.pyfr.fake_gpu MODULE ARGS... [+ MODULE ARGS...]` runs PyFR with no GPU.

PyFR's pointwise kernels are compiled for the host, into $HOST_KERNELS, and its multiplies and
reductions run in numpy. So do autoptx's kernels. Each launch takes a microsecond. $FAKE may have:

| Word | Effect |
|---|---|
| interpreter | autoptx's kernels are the cost model's first choices, and are interpreted |
| curved | The first element of each type counts as curved |
| slow, wrong | So is every function's kernel |
| unfit | A function with a product of a product gets no kernel |
| spills | The driver refuses each cubin, and every function has local memory |

The command `FAKE WORD...` changes the last three rows for the commands after it.
"""

import ctypes
import math
import os
import runpy
import sys
import warnings
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pyfr.__main__
from pyfr import mpiutil, nputil
from pyfr.backends.cuda import CUDABackend, blasext, compiler, cublaslt, driver, gimmik
from pyfr.backends.cuda.provider import CUDAKernel
from pyfr.solvers.base import BaseElements
from pyfr.template import DottedTemplateLookup
from pyfr.util import subclasses

import autoptx.gpu
from autoptx import search
from autoptx.problem.function import Function
from tests.benchmarks.fake_driver import CARD, store_first_choices
from tests.ptx import Memory, run_kernel
from tests.pyfr.host_kernels import compile_for_host, launch_on_host
from tests.pyfr.numpy_kernels import MARK, problem_in, run_problem, store_numpy_kernels

MEMORY = Memory()
HANDLES = [None]
REFUSED = set()
WORDS = os.environ.get("FAKE", "").split()


def keep(out, thing):
    out.value = len(HANDLES)
    HANDLES.append(thing)


def on_device(address):
    """The bytes from an address on, or None if it is not the device's."""
    for buffer in MEMORY.buffers.values():
        if 0 <= address - buffer.base < len(buffer.data):
            return buffer.data[address - buffer.base :]
    return None


def view(address, size):
    address = getattr(address, "_as_parameter_", address)
    if (data := on_device(address)) is not None:
        return data[:size]
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class Library(driver.CUDAWrappers):
    """A captured graph only moves the clock. Others run their last nodes as early as they may."""

    clock, captured = 0, None

    def __init__(self):
        pass

    def __getattr__(self, name):
        return lambda *_: None

    @classmethod
    def submit(cls, work, microseconds=1):
        if cls.captured is None:
            work()
        else:
            cls.captured += microseconds

    def cuMemAlloc(self, out, size):
        out.value = MEMORY.add(np.zeros(-(-size // 8) * 8, np.uint8))

    def cuMemAllocHost(self, out, size):
        HANDLES.append(ctypes.create_string_buffer(int(size)))
        out.value = ctypes.addressof(HANDLES[-1])

    def cuMemcpy(self, destination, source, size, stream=None):
        view(destination, size)[:] = view(source, size)

    cuMemcpyAsync = cuMemcpy

    def cuModuleLoadDataEx(self, out, image, *_):
        text = image.decode()
        if "spills" in WORDS and not text.endswith(".so") and text not in REFUSED:
            REFUSED.add(text)  # the PTX has the same bytes, and is let through
            raise driver.CUDAError
        keep(out, text)

    def cuModuleGetFunction(self, out, module, name):
        keep(out, load(HANDLES[int(module)], name.decode()))

    def cuFuncGetAttribute(self, out, attribute, _):
        out._obj.value = 8 * ("spills" in WORDS and attribute == self.FUNC_ATTR_LOCAL_SIZE_BYTES)

    def cuEventCreate(self, out, _):
        keep(out, 0)

    def cuEventRecord(self, event, _):
        HANDLES[int(event)] = Library.clock

    def cuEventElapsedTime(self, out, began, ended):
        out.value = 1e-3 * (HANDLES[int(ended)] - HANDLES[int(began)])

    def cuStreamBeginCapture(self, *_):
        Library.captured = 0

    def cuStreamEndCapture(self, _, out):
        keep(out, Library.captured)
        Library.captured = None

    def cuGraphCreate(self, out, _):
        keep(out, [])

    def cuGraphInstantiateWithFlags(self, out, graph, _):
        out.value = int(graph)

    def cuGraphAddEmptyNode(self, out, graph, deps, *_, work=lambda: None):
        deps = list(deps or ())
        assert len(set(deps)) == len(deps) and set(deps) <= set(HANDLES[int(graph)])
        keep(out, (work, deps))
        HANDLES[int(graph)].append(out.value)

    cuGraphAddEventRecordNode = cuGraphAddEmptyNode

    def cuGraphAddKernelNode(self, out, graph, deps, _, params):
        self.cuGraphAddEmptyNode(out, graph, deps, work=partial(launch, params))

    def cuGraphAddMemcpyNode(self, out, graph, deps, _, copy, context):
        work = partial(self.cuMemcpy, copy.dst_device, copy.src_device, copy.width_in_bytes)
        self.cuGraphAddEmptyNode(out, graph, deps, work=work)

    def cuGraphLaunch(self, graph, _):
        @cache
        def run(node):
            work, deps = HANDLES[node]
            for dep in deps[::-1]:
                run(dep)
            work()

        if isinstance(nodes := HANDLES[int(graph)], int):
            Library.clock += nodes
        else:
            for node in nodes[::-1]:
                run(node)


def load(image, name):
    """What runs a kernel on its parameters, and the microseconds that it takes."""

    def on_host(params):
        args = [
            ctypes.c_uint64(data.ctypes.data)
            if isinstance(arg, ctypes.c_uint64) and (data := on_device(arg.value)) is not None
            else arg
            for arg in params._args
        ]
        launch_on_host(library, name, params.grid, params.block, args)

    def interpreted(params):
        args = [arg.value for arg in params._args]
        run_kernel(image, params.grid[:], params.block[:], params.shared_mem_bytes, args, MEMORY)

    def in_numpy(params):
        scale = 1 + 1e-6 * ("wrong" in WORDS)
        run_problem(problem, [arg.value for arg in params._args], on_device, scale)

    if image.endswith(".so"):
        library = ctypes.CDLL(image)
        return on_host, 1
    if not image.startswith(MARK):
        return interpreted, 1
    problem = problem_in(image)
    return in_numpy, 100 if "slow" in WORDS and isinstance(problem, Function) else 1


def launch(params):
    run, microseconds = HANDLES[params.func]
    Library.submit(partial(run, params), microseconds)


def values(matrix):
    data = view(matrix.data, matrix.nrow * matrix.leaddim * matrix.itemsize).view(matrix.dtype)
    return data.reshape(matrix.nrow, -1)[:, : matrix.ncol]


class NumpyProvider:
    def __init__(self, backend):
        self._backend = backend

    def mul(self, a, b, out, alpha=1.0, beta=0.0):
        def multiply():
            values(out)[:] = alpha * values(a) @ values(b) + (beta * values(out) if beta else 0)

        class Multiply(CUDAKernel):
            def run(self, stream):
                Library.submit(multiply)

            def add_to_graph(self, graph, deps):
                node = ctypes.c_void_p()
                Library().cuGraphAddEmptyNode(node, graph.graph, deps, work=multiply)
                return node.value

        whole = getattr(out, "parent", out)
        whole.set(whole.get())  # as PyFR does round its timing
        return Multiply(mats=[a, b, out])


def reduction(_, *matrices, method, norm, dt_mat=None):
    class Reduction(CUDAKernel):
        retval = None

        def bind(self, *factors):
            self.factors = factors

        def run(self, stream):
            new, old, *error = (x._unpack(values(x)) for x in matrices)
            if method == "errest":
                ratio = error[0] / (
                    self.factors[0] + self.factors[1] * np.maximum(abs(new), abs(old))
                )
            else:
                ratio = (new - old) / (self.factors[0] * (dt_mat.get() if dt_mat else 1))
            self.retval = (np.max if norm == "uniform" else np.sum)(ratio**2, axis=(0, 2))

    return Reduction(mats=list(matrices))


def fits(problem):
    is_chain = isinstance(problem, Function) and any(
        operand.kind != "argument" for node in problem.products for operand in node.operands
    )
    return not ("unfit" in WORDS and is_chain)


def install():
    mpiutil.init_mpi()
    mpiutil.init_mpi = pyfr.__main__.init_mpi = lambda: None
    driver.CUDAWrappers = Library
    driver.CUDAFunction.exec_async = lambda self, stream, params: launch(params)
    compiler.CUDACompiler.__init__ = lambda *_: None
    folder = os.environ["HOST_KERNELS"]
    compiler.CUDACompiler.build = lambda _, __, source, ___: compile_for_host(
        source, folder
    ).encode()
    gimmik.CUDAGiMMiKKernels = cublaslt.CUDACUBLASLtKernels = NumpyProvider
    blasext.CUDABlasExtKernels.reduction = reduction
    autoptx.gpu.list_gpus, autoptx.gpu.is_exclusive = lambda: [CARD.gpu], lambda _: False
    interprets = "interpreter" in WORDS
    search.tune_jobs = (
        store_first_choices if interprets else partial(store_numpy_kernels, fits=fits)
    )
    # PyFR compares each entry of an operator by this, which takes most of its start.
    quick = {"isclose": lambda x, y, rtol, atol: math.fabs(x - y) <= atol + rtol * math.fabs(y)}
    nputil.np = SimpleNamespace(**vars(np) | quick)
    DottedTemplateLookup.get_template = cache(DottedTemplateLookup.get_template)
    if "curved" in WORDS:
        set_backend = BaseElements.set_backend
        BaseElements.set_backend = lambda *args: set_backend(*args[:-1], 1)


def main():
    install()
    warnings.filterwarnings("ignore", ".*found in sys.modules")  # as PyFR must be, to be changed
    words = sys.argv[1:]
    while words:
        end = words.index("+") if "+" in words else len(words)
        sys.argv, words = words[:end], words[end + 1 :]
        if sys.argv[0] == "FAKE":
            WORDS[:] = sys.argv[1:]
            continue
        for backend in subclasses(CUDABackend):  # or PyFR would find an earlier command's
            backend.name = "earlier"
        try:
            runpy.run_module(sys.argv[0], run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise


if __name__ == "__main__":
    main()
