"""The ways to multiply arrays whose shape, strides, type and device have been checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from autoptx.arrays.libraries import ArrayLibrary, library_of
from autoptx.arrays.prepared import PreparedCall
from autoptx.arrays.views import OverlapCheck, View
from autoptx.gpu.contexts import context_on, device_of
from autoptx.gpu.streams import is_capturing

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
    """Launches a kernel on the current stream of PyTorch or CuPy.

    `runtime` is how many of alpha and beta the kernel takes as arguments.
    """

    def __init__(self, library: ArrayLibrary, call: PreparedCall, runtime: int) -> None:
        self._call, self._runtime = call, runtime
        self._stream, self._address = library.stream_getter(call.device), library.address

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

    call: PreparedCall
    runtime: int

    def run(self, b: Any, c: Any, alpha: float, beta: float) -> None:
        b, c = library_of(type(b)).view("b", b), library_of(type(c)).view("out", c)
        factors = (alpha, beta)[: self.runtime]
        self.call.launch_in_order(b.address, c.address, None, (c.stream, b.stream), factors)


@dataclass
class LibraryPlan(CallPlan):
    """Uses the array library's own product, or `in_capture` where a graph could not hold that."""

    library: ArrayLibrary
    matrices: tuple[View, View]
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
        b, c = library.restrided(b, matrices[0]), library.restrided(c, matrices[1])
        library.multiply(self.a, b, c, alpha, beta)


class GuardedPlan(CallPlan):
    """Refuses arrays that overlap, for a plan that would not notice. It may also copy b, c or both
    to new arrays, if that plan takes them `arranged` otherwise than they were `given`."""

    def __init__(
        self, plan: CallPlan, like: Any, given: tuple[View, View], arranged: tuple[View, View]
    ) -> None:
        self.library, self.plan = library_of(type(like)), plan
        self.apart = OverlapCheck(*given, ("b", "out"))
        self.new_b, self.new_c = (
            None if view is original else self.library.allocator(like, view)
            for view, original in zip(arranged, given, strict=True)
        )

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


def device_holding(view: View) -> int:
    return device_of(view.address) if view.device is None else view.device


def is_being_captured(view: View) -> bool:
    """Whether a CUDA graph is capturing the stream of an array."""
    if not (view.on_gpu and view.stream):
        return False
    with context_on(device_holding(view)):
        return is_capturing(view.stream)
