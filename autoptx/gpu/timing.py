"""Times work on the device with events and graphs."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

from autoptx.gpu.bindings import driver_library
from autoptx.gpu.device import Device
from autoptx.gpu.driver import check, cuda

Action = Callable[[], object]


def time_each(device: Device, actions: Sequence[Action]) -> list[float]:
    """The seconds that each action takes. All are queued at once, so the GPU does not idle."""
    with ExitStack() as stack:
        events = [check(cuda.cuEventCreate(0)) for _ in range(len(actions) + 1)]
        for event in events:
            stack.callback(cuda.cuEventDestroy, event)
        check(cuda.cuEventRecord(events[0], device.stream))
        for action, event in zip(actions, events[1:], strict=True):
            action()
            check(cuda.cuEventRecord(event, device.stream))
        device.synchronize()
        return [_seconds_between(*pair) for pair in pairwise(events)]


def _seconds_between(start: Any, end: Any) -> float:
    # Release 13 of the bindings calls cuEventElapsedTime_v2, which drivers before R570 lack.
    # Every driver exports the first version.
    milliseconds = ctypes.c_float()
    events = ctypes.c_void_p(int(start)), ctypes.c_void_p(int(end))
    status = driver_library().cuEventElapsedTime(ctypes.byref(milliseconds), *events)
    check((cuda.CUresult(status),))
    return 1e-3 * milliseconds.value


@contextmanager
def graph_of(device: Device, action: Action) -> Iterator[Action]:
    """Capture what `action` puts on the device's stream, and give a function that replays it."""
    # The relaxed mode lets a library allocate or load code while it is being captured.
    mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    with ExitStack() as stack:
        check(cuda.cuStreamBeginCapture(device.stream, mode))
        try:
            action()
        finally:
            ended = cuda.cuStreamEndCapture(device.stream)
        graph = check(ended)
        stack.callback(cuda.cuGraphDestroy, graph)
        executable = check(cuda.cuGraphInstantiate(graph, 0))
        stack.callback(cuda.cuGraphExecDestroy, executable)
        yield lambda: check(cuda.cuGraphLaunch(executable, device.stream))
