"""What the two solvers need from NumPy, CuPy or PyTorch, with `autoptx.fuse` on or off."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import autoptx

Step = Callable[[], Any]


class Backend:
    """`xp` is the array library. `fuse` makes the functions that are given to `bind` kernels."""

    def __init__(self, library: str, fuse: bool = True, **fuse_options: Any) -> None:
        self.library, self.fuse, self._fuse_options = library, fuse, fuse_options
        self.xp: Any = import_module(library)
        self._place = {"device": "cuda"} if library == "torch" and self.has_gpu else {}
        # A fused function is NumPy code, whichever library holds its arguments.
        self.stack = np.stack if fuse else self.xp.stack

    @property
    def has_gpu(self) -> bool:
        return self.xp.cuda.is_available() if self.library == "torch" else self.library == "cupy"

    def array(self, host: np.ndarray) -> Any:
        """A copy that keeps the order in memory."""
        return self.xp.asarray(host.copy("K"), **self._place)

    def zeros(self, *shape: int) -> Any:
        return self.xp.zeros(shape, dtype=self.xp.float64, **self._place)

    def constant(self, host: np.ndarray) -> Any:
        """For a function to close over."""
        return host if self.fuse else self.array(host)

    def scatter_add(self, values: Any, index: Any, size: int) -> Any:
        """The array library's own form of `autoptx.scatter_add`."""
        total = self.zeros(size)
        if self.library == "torch":
            return total.index_add_(0, index.ravel(), values.ravel())
        self.xp.add.at(total, index, values)
        return total

    def binder(self, function: Callable[..., Any]) -> Callable[..., Step]:
        """Takes the function's arguments and `out`, and returns a step that makes that call."""
        if self.fuse:
            return autoptx.fuse(function, **self._fuse_options).bind
        return lambda *args, out: partial(call_into, out, function, *args)

    def capture(self, step: Step) -> Any:
        """The step as a CUDA graph. It must have run once, so that nothing is left to compile.

        The graph does not keep the step's arrays alive.
        """
        cuda = self.xp.cuda
        if self.library == "torch":
            with cuda.graph(graph := cuda.CUDAGraph()):
                step()
            return graph.replay
        with cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            step()
            return stream.end_capture().launch

    def time(self, step: Step, count: int) -> float:
        """The seconds that `count` steps take. The host waits only before and after them all."""
        float(self.zeros(1)[0])  # reading a number waits for the GPU
        began = time.perf_counter()
        for _ in range(count):
            step()
        float(self.zeros(1)[0])
        return time.perf_counter() - began


def call_into(out: Any, function: Callable[..., Any], *args: Any) -> None:
    results = function(*args)
    pairs = zip(out, results, strict=True) if isinstance(out, tuple) else [(out, results)]
    for array, result in pairs:
        array[...] = result


def parse_arguments(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, Backend]:
    """Adds the options that both solvers have."""
    parser.add_argument("--library", choices=["cupy", "torch", "numpy"], default="cupy")
    parser.add_argument("--no-fuse", action="store_true", help="run the same code unfused")
    parser.add_argument("--graph", action="store_true", help="capture a step in a CUDA graph")
    arguments = parser.parse_args()
    if arguments.graph and arguments.no_fuse and arguments.library == "cupy":
        parser.error("CuPy cannot capture its matrix products: leave out --graph or --no-fuse")
    backend = Backend(arguments.library, not arguments.no_fuse)
    if arguments.graph and not backend.has_gpu:
        parser.error("--graph needs a GPU")
    return arguments, backend
