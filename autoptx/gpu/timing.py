"""Times work on the device with events and graphs."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any

from autoptx.gpu.bindings import driver_library
from autoptx.gpu.device import Device
from autoptx.gpu.driver import check, cuda

Action = Callable[[], object]

_COPY_BYTES = 256 << 20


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


def time_in_turn(
    device: Device, actions: Sequence[Action], rounds: int, before: Action | None = None
) -> list[float]:
    """The median seconds of each action, after a round to warm up. `before` is not timed.

    The order changes from round to round, so that neither a clock that is still rising nor one
    that the power limit pulls down favours any of them.
    """
    count = len(actions)
    order = list(range(count)) + _turns(count, rounds)
    steps = [step for index in order for step in (before, actions[index]) if step]
    seconds = time_each(device, steps)[1::2] if before else time_each(device, steps)
    timed = list(zip(order, seconds, strict=True))[count:]
    return [median(time for which, time in timed if which == index) for index in range(count)]


def time_apart(
    device: Device, actions: Sequence[Action], rounds: int, before: Action | None = None
) -> list[float]:
    """Like `time_in_turn`, but each action warms up anew, from an L2 that no other has marked."""
    seconds: list[list[float]] = [[] for _ in actions]
    for index in _turns(len(actions), rounds):
        device.reset_l2()
        seconds[index] += time_in_turn(device, [actions[index]], 1, before)
    return list(map(median, seconds))


def _turns(count: int, rounds: int) -> list[int]:
    order = []
    for index in range(rounds):
        rotated = [(place + index // 2) % count for place in range(count)]
        order += rotated[::-1] if index % 2 else rotated
    return order


def copy_rate(device: Device) -> float:
    """Bytes read and written per second by a copy within the device, which sets the floor."""
    size = min(_COPY_BYTES, device.arena_limit() // 2)
    arena = device.arena(2 * size)
    copy = partial(device.copy, arena + size, arena, size)
    repeats = 8
    device.reset_l2()
    (seconds,) = time_in_turn(device, [lambda: [copy() for _ in range(repeats)]], rounds=9)
    return 2 * size * repeats / seconds


def warm_up(device: Device, seconds: float) -> None:
    """Keep the GPU busy for about so long, as its clock falls while it idles."""
    size = _COPY_BYTES // 2
    arena = device.arena(2 * size)
    while seconds > 0:
        seconds -= sum(time_each(device, [partial(device.copy, arena + size, arena, size)] * 8))
