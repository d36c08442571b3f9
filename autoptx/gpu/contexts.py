"""Loads cached kernels into contexts that belong to the caller."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from autoptx.gpu.code import LoadedCode
from autoptx.gpu.driver import CudaError, check, cuda, driver_version
from autoptx.lookup.kernel import TunedKernel

# By context and code. A module is never unloaded, since a CUDA graph may still launch it.
_loaded: dict[tuple[int, bytes | str], LoadedCode] = {}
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


def code_of(kernel: TunedKernel, context_id: int) -> LoadedCode:
    """The kernel's code in the current context, which is loaded at the first call.

    A context's handle may be used again for a later one, but its id never is.
    """
    key = context_id, kernel.cubin or kernel.ptx  # the PTX of a large A is slow to unpack
    with _lock:
        if key not in _loaded:
            # The first launch may come during a capture, which would otherwise forbid loading.
            relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            mode = check(cuda.cuThreadExchangeStreamCaptureMode(relaxed))
            try:
                _loaded[key] = _load(kernel)
            finally:
                cuda.cuThreadExchangeStreamCaptureMode(mode)
        return _loaded[key]


def _load(kernel: TunedKernel) -> LoadedCode:
    if kernel.cubin:
        # A driver older than the assembler refuses the cubin, but can still compile the PTX.
        with suppress(CudaError):
            return LoadedCode(kernel.cubin, kernel.entry, kernel.shared_bytes)
    try:
        return LoadedCode(kernel.ptx, kernel.entry, kernel.shared_bytes)
    except CudaError as error:
        raise CudaError(
            f"the driver refused both the cubin and the PTX of {kernel.candidate}, which "
            f"was tuned for {kernel.gpu} ({error}); tune again here with --force",
            error.code,
        ) from None
