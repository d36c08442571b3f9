"""Orders a launch with the work on the streams that its arrays name."""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from autoptx.errors import UsageError
from autoptx.gpu.driver import check, cuda

# CU_STREAM_LEGACY: the default stream, which libraries also call 0.
LEGACY_STREAM = 1


def stream_handle(stream: Any) -> int:
    """The handle of a stream of any library."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    for attribute in ("cuda_stream", "ptr", "handle"):  # PyTorch, CuPy, Numba
        stream = getattr(stream, attribute, stream)
    if isinstance(stream, ctypes.c_void_p):
        return stream.value or 0
    if not isinstance(stream, int | cuda.CUstream):
        raise UsageError(f"stream must be a CUDA stream or its handle, not {stream!r}")
    return int(stream)


@contextmanager
def ordered_stream(requested: int | None, named: Iterable[int | None]) -> Iterator[int]:
    """Give the stream to launch on: the requested one, or else the first that an array names.

    The launch follows all earlier work on the named streams, and their later work follows it.
    """
    streams = list(dict.fromkeys(s or LEGACY_STREAM for s in (requested, *named) if s is not None))
    # A graph cannot depend on work outside its capture, and the attempt would end the capture.
    if len(streams) > 1 and (captured := [stream for stream in streams if is_capturing(stream)]):
        streams = captured
    if requested is None:
        requested = streams[0] if streams else 0
    others = [stream for stream in streams if stream != (requested or LEGACY_STREAM)]
    for other in others:
        _wait(requested, other)
    yield requested
    for other in others:
        _wait(other, requested)


def is_capturing(stream: int) -> bool:
    # The legacy stream cannot be captured, and asking it is an error while another one is.
    return stream > LEGACY_STREAM and bool(int(check(cuda.cuStreamIsCapturing(stream))))


def _wait(waiting: int, busy: int) -> None:
    """Make later work on `waiting` follow the work that is now on `busy`."""
    event = check(cuda.cuEventCreate(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING.value))
    try:
        recorded = cuda.cuEventRecord(event, busy)
        if recorded[0] == cuda.CUresult.CUDA_ERROR_INVALID_HANDLE:
            # The stream belongs to another context, where this event cannot be recorded.
            check(cuda.cuStreamSynchronize(busy))
        else:
            check(recorded)
            check(cuda.cuStreamWaitEvent(waiting, event, 0))
    finally:
        cuda.cuEventDestroy(event)
