"""The ways to multiply arrays whose shape, strides, type and device have been checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from autoptx.api import Kernel
from autoptx.gpu.arrays import ArrayLibrary, View, library_of
from autoptx.gpu.contexts import context_on, device_of
from autoptx.gpu.launcher import ArrayLauncher
from autoptx.gpu.streams import is_capturing
from autoptx.integrations.columns import Matrices
from autoptx.lookup.key import RUNTIME


class CallPlan:
    """How to multiply arrays of one shape, type and device. The base class serves empty ones."""

    allocate: Callable[[], Any]  # only in the plan for a product that is returned as a new array
    is_integer = False

    def run(self, b: Any, c: Any, alpha: float, beta: float) -> None:
        pass

    def bind(self, b: Any, c: Any, alpha: float, beta: float) -> Callable[[], None]:
        return partial(self.run, b, c, alpha, beta)


class KernelPlan(CallPlan):
    """Launches a kernel on the current stream of PyTorch or CuPy."""

    def __init__(self, library: ArrayLibrary, kernel: Kernel, b: View, c: View) -> None:
        self._call = ArrayLauncher(kernel).prepare(b, c)
        self._stream = library.stream_getter(self._call.device)
        self._address = library.address
        self._runtime = sum(kernel.options[name] == RUNTIME for name in ("alpha", "beta"))

    def run(self, b: Any, c: Any, alpha: float, beta: float) -> None:
        factors = (alpha, beta)[: self._runtime] if self._runtime else ()
        self._call.launch(self._address(b), self._address(c), self._stream(), factors)

    def bind(self, b: Any, c: Any, alpha: float, beta: float) -> Callable[[], None]:
        factors = (alpha, beta)[: self._runtime]
        launch = self._call.bind(self._address(b), self._address(c), self._stream, factors)
        # Views keep the memory, even if b or c is deleted or is given other memory.
        launch.arrays = b[:], c[:]  # type: ignore[attr-defined]
        return launch


@dataclass
class AnyLibraryPlan(CallPlan):
    """Launches a kernel on arrays that each name a stream of their own."""

    kernel: Kernel
    b: View
    c: View

    def run(self, b: Any, c: Any, alpha: float, beta: float) -> None:
        def place(matrix: View, name: str, array: Any) -> View:
            view = library_of(type(array)).view(name, array)
            return matrix._replace(address=view.address, stream=view.stream)

        self.kernel(place(self.b, "b", b), place(self.c, "out", c), alpha=alpha, beta=beta)


@dataclass
class LibraryPlan(CallPlan):
    """Uses the array library's own product, or `in_capture` where a graph could not hold that."""

    library: ArrayLibrary
    matrices: Matrices
    upload: Callable[[Any], Any]
    in_capture: CallPlan | None
    a: Any = None

    def run(self, b: Any, c: Any, alpha: float, beta: float) -> None:
        library, matrices = self.library, self.matrices
        capturable = self.a is not None and library.can_capture_products
        if self.in_capture and not capturable and is_being_captured(library.view("b", b)):
            self.in_capture.run(b, c, alpha, beta)
            return
        if self.a is None:
            self.a = self.upload(b)
        if b.ndim != 2:
            b, c = library.restrided(b, matrices.b), library.restrided(c, matrices.c)
        library.multiply(self.a, b, c, alpha, beta)


def device_holding(view: View) -> int:
    return device_of(view.address) if view.device is None else view.device


def is_being_captured(view: View) -> bool:
    """Whether a CUDA graph is capturing the stream of an array."""
    if not (view.on_gpu and view.stream):
        return False
    with context_on(device_holding(view)):
        return is_capturing(view.stream)
