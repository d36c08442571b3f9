"""Loads cached kernels into contexts that belong to the caller."""

import threading
import weakref
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

from autoptx.gpu.code import Dimensions, LoadedCode
from autoptx.gpu.driver import CudaError, check, cuda, driver_version
from autoptx.gpu.streams import LEGACY_STREAM, is_capturing
from autoptx.lookup.kernel import TunedKernel

# By context and code. A module is unloaded when the last `KernelCode` that uses it is dropped.
_loaded: MutableMapping[tuple[int, bytes | str], LoadedCode] = weakref.WeakValueDictionary()
_captured: set[LoadedCode] = set()  # kept for good, since a CUDA graph may still launch them
_primary_contexts: dict[int, Any] = {}
_lock = threading.Lock()


def device_of(address: int) -> int:
    """The ordinal of the GPU that holds an address."""
    if not _loaded:
        driver_version()  # starts the driver, or says why there is none
    ordinal = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(check(cuda.cuPointerGetAttribute(ordinal, address)))


@contextmanager
def context_on(device: int) -> Iterator[Any]:
    """Make current, and yield, a context on a device.

    That is the caller's own if it is on that device, and otherwise the device's primary context.
    """
    if not _loaded:
        driver_version()
    context = check(cuda.cuCtxGetCurrent())
    if int(context) and int(check(cuda.cuCtxGetDevice())) == device:
        yield context
        return
    with _lock:
        if device not in _primary_contexts:
            handle = check(cuda.cuDeviceGet(device))
            _primary_contexts[device] = check(cuda.cuDevicePrimaryCtxRetain(handle))
    check(cuda.cuCtxPushCurrent(_primary_contexts[device]))
    try:
        yield _primary_contexts[device]
    finally:
        cuda.cuCtxPopCurrent()


class KernelCode:
    """A cached kernel, which is loaded into each context that first launches it."""

    def __init__(self, kernel: TunedKernel) -> None:
        self.kernel, self._block, self._shared_bytes = kernel, kernel.block, kernel.shared_bytes
        # By device and context. A context's handle may be used again, but its id never is.
        self._codes: dict[tuple[int, int], LoadedCode] = {}

    def launch(self, device: int, grid: Dimensions, stream: int, arguments: int) -> None:
        """Launch in the current context if that is on `device`, or else in the primary one.

        `arguments` is a `PackedArguments.address`. The driver copies them before this returns.
        """
        shared = self._codes.get((device, cuda.cuCtxGetId(None)[1]))
        if shared is None:
            with context_on(device) as context:
                identity = int(check(cuda.cuCtxGetId(context)))
                self._codes[device, identity] = _shared_code(self.kernel, context, identity)
                return self.launch(device, grid, stream, arguments)
        if stream > LEGACY_STREAM and shared not in _captured and is_capturing(stream):
            _captured.add(shared)
        (gx, gy, gz), (x, y, z), size = grid, self._block, self._shared_bytes
        reply = cuda.cuLaunchKernel(shared.handle, gx, gy, gz, x, y, z, size, stream, arguments, 0)
        if reply[0]:  # tested here, to spare each launch a Python call
            check(reply)


def _shared_code(kernel: TunedKernel, context: Any, identity: int) -> LoadedCode:
    key = identity, kernel.cubin or kernel.ptx  # the PTX of a large A is slow to unpack
    with _lock:
        if (shared := _loaded.get(key)) is None:
            with _despite_captures():
                shared = _loaded[key] = _load(kernel)
            weakref.finalize(shared, _unload, shared.module, context, identity).atexit = False
        return shared


def _unload(module: Any, context: Any, identity: int) -> None:
    """Any thread may come here at any time. A context that has ended took its modules along."""
    status, present = cuda.cuCtxGetId(context)
    if not status and int(present) == identity:
        check(cuda.cuCtxPushCurrent(context))
        try:
            with _despite_captures():
                cuda.cuModuleUnload(module)
        finally:
            cuda.cuCtxPopCurrent()


@contextmanager
def _despite_captures() -> Iterator[None]:
    """Lets this thread load or unload while a graph is being captured."""
    relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    mode = check(cuda.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        cuda.cuThreadExchangeStreamCaptureMode(mode)


def _load(kernel: TunedKernel) -> LoadedCode:
    if kernel.cubin:
        # A driver older than the assembler refuses the cubin, but can still compile the PTX.
        with suppress(CudaError):
            return LoadedCode(kernel.cubin, kernel.entry, kernel.shared_bytes)
    try:
        code = LoadedCode(kernel.ptx, kernel.entry, kernel.shared_bytes)
    except CudaError as error:
        raise CudaError(
            f"the driver refused both the cubin and the PTX of {kernel.candidate}, which "
            f"was tuned for {kernel.gpu} ({error}); tune again here with --force",
            error.code,
        ) from None
    if code.local_bytes:
        code.unload()
        raise explain_spills(kernel)
    return code


def explain_spills(kernel: TunedKernel) -> CudaError:
    """Nobody has verified what a driver makes of PTX, and spills are where compilers go wrong."""
    return CudaError(
        f"the driver refused the cubin of {kernel.candidate}, and compiled its PTX with spills, "
        "so it may be wrong; tune again here with --force"
    )
