"""The ways to multiply arrays whose shape, strides, type and device have been checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from autoptx.arrays.columns import Matrices
from autoptx.arrays.launcher import ArrayLauncher
from autoptx.arrays.libraries import ArrayLibrary, library_of
from autoptx.arrays.views import OverlapCheck, View
from autoptx.gpu.contexts import context_on, device_of
from autoptx.gpu.streams import is_capturing
from autoptx.lookup.key import RUNTIME

Allocator = Callable[[], Any]


class CallPlan:
    """How to multiply arrays of one shape, type and device. The base class serves empty ones."""

    allocate: Allocator  # only in the plan for a product that is returned as a new array
    is_integer = False

    def run(self, b: Any, c: Any, alpha: float, beta: float) -> None:
        pass

    def bind(self, b: Any, c: Any, alpha: float, beta: float) -> Callable[[], None]:
        return partial(self.run, b, c, alpha, beta)


class KernelPlan(CallPlan):
    """Launches a kernel on the current stream of PyTorch or CuPy."""

    def __init__(self, library: ArrayLibrary, launcher: ArrayLauncher, b: View, c: View) -> None:
        self._call = launcher.prepare(b, c)
        self._stream = library.stream_getter(self._call.device)
        self._address = library.address
        self._runtime = sum(launcher.kernel.options[name] == RUNTIME for name in ("alpha", "beta"))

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

    launcher: ArrayLauncher
    b: View
    c: View

    def run(self, b: Any, c: Any, alpha: float, beta: float) -> None:
        def place(matrix: View, name: str, array: Any) -> View:
            view = library_of(type(array)).view(name, array)
            return matrix._replace(address=view.address, stream=view.stream)

        self.launcher(place(self.b, "b", b), place(self.c, "out", c), None, alpha, beta)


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
        b, c = library.restrided(b, matrices.b), library.restrided(c, matrices.c)
        library.multiply(self.a, b, c, alpha, beta)


@dataclass
class GuardedPlan(CallPlan):
    """Refuses arrays that overlap, for a plan that would not notice. It may also copy b, c or both
    to new arrays, if that plan cannot take them as they lie."""

    library: ArrayLibrary
    plan: CallPlan
    apart: OverlapCheck
    new_b: Allocator | None
    new_c: Allocator | None

    def run(self, b: Any, c: Any, alpha: float, beta: float) -> None:
        library, source, result = self.library, b, c
        self.apart(library.address(b), library.address(c))
        if self.new_b:
            library.copy(b, source := self.new_b())
        if self.new_c:
            result = self.new_c()
            if beta:
                library.copy(c, result)
        self.plan.run(source, result, alpha, beta)
        if self.new_c:
            library.copy(result, c)

    def bind(self, b: Any, c: Any, alpha: float, beta: float) -> Callable[[], None]:
        self.apart(self.library.address(b), self.library.address(c))
        return super().bind(b, c, alpha, beta)


def guarded(
    plan: CallPlan, like: Any, given: tuple[View, View], arranged: tuple[View, View]
) -> CallPlan:
    """`plan` takes b and c as they are `arranged`. Each that is not as it was `given` is copied."""
    library = library_of(type(like))
    new_b, new_c = (
        None if view is original else library.allocator(like, view)
        for view, original in zip(arranged, given, strict=True)
    )
    return GuardedPlan(library, plan, OverlapCheck(*given, ("b", "out")), new_b, new_c)


def device_holding(view: View) -> int:
    return device_of(view.address) if view.device is None else view.device


def is_being_captured(view: View) -> bool:
    """Whether a CUDA graph is capturing the stream of an array."""
    if not (view.on_gpu and view.stream):
        return False
    with context_on(device_holding(view)):
        return is_capturing(view.stream)
