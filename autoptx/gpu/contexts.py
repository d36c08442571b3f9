"""Loads cached kernels into contexts that belong to the caller."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from autoptx.cache.reader import TunedKernel
from autoptx.errors import UsageError
from autoptx.gpu.code import LoadedCode
from autoptx.gpu.driver import CudaError, check, cuda, driver_version

# By context and code. A module is never unloaded, since a CUDA graph may still launch it.
_loaded: dict[tuple[int, str], LoadedCode] = {}
_primary_contexts: dict[int, Any] = {}
_lock = threading.Lock()


@contextmanager
def context_of(addresses: Iterable[int]) -> Iterator[Any]:
    """Make current, and yield, a context on the device that holds `addresses`.

    That is the caller's own if it is on that device, and otherwise the device's primary context.
    """
    if not _loaded:
        driver_version()  # starts the driver, or says why there is none
    ordinal = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    devices = {int(check(cuda.cuPointerGetAttribute(ordinal, address))) for address in addresses}
    if len(devices) > 1:
        raise UsageError(f"the arrays are on different devices: {sorted(devices)}")
    (device,) = devices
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


def code_of(kernel: TunedKernel, context: Any) -> LoadedCode:
    """The kernel's code in `context`, which must be current. It is loaded at the first call."""
    # A context's handle may be used again for a later one, but its id never is.
    key = int(check(cuda.cuCtxGetId(context))), kernel.ptx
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
