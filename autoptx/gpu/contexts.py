"""Loads cached kernels into contexts that belong to the caller."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from autoptx.cache.reader import TunedKernel
from autoptx.errors import UsageError
from autoptx.gpu.driver import CudaError, check, cuda, driver_version

# By context and code. A module is never unloaded, since a CUDA graph may still launch it.
_functions: dict[tuple[int, str], Any] = {}
_primary_contexts: dict[int, Any] = {}
_lock = threading.Lock()


@contextmanager
def context_of(addresses: Iterable[int]) -> Iterator[Any]:
    """The caller's context; or, if the arrays are on another device, its primary context."""
    if not _functions:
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


def function_of(kernel: TunedKernel, context: Any) -> Any:
    """The kernel's CUfunction in `context`, which is current."""
    # A context's handle may be used again for a later one, but its id never is.
    key = int(check(cuda.cuCtxGetId(context))), kernel.ptx
    with _lock:
        if key not in _functions:
            # The first launch may come during a capture, which would otherwise forbid loading.
            relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            mode = check(cuda.cuThreadExchangeStreamCaptureMode(relaxed))
            try:
                _functions[key] = _load(kernel)
            finally:
                cuda.cuThreadExchangeStreamCaptureMode(mode)
        return _functions[key]


def _load(kernel: TunedKernel) -> Any:
    # A driver older than the assembler refuses the cubin, but can still compile the PTX.
    status, module = cuda.cuModuleLoadData(kernel.cubin) if kernel.cubin else (True, None)
    if status:
        try:
            module = check(cuda.cuModuleLoadData(kernel.ptx.encode() + b"\0"))
        except CudaError as error:
            raise CudaError(
                f"the driver refused both the cubin and the PTX of {kernel.candidate}, which "
                f"was tuned for {kernel.gpu} ({error}); tune again here with --force",
                error.code,
            ) from None
    function = check(cuda.cuModuleGetFunction(module, kernel.entry.encode()))
    limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    check(cuda.cuFuncSetAttribute(function, limit, kernel.shared_bytes))
    return function
