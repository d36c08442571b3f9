"""Tells whether other processes are using a GPU, which would spoil its timings."""

import ctypes

from autoptx.gpu.driver import check, cuda

_MOST_PROCESSES = 256
_PROCESS_INFO_BYTES = 24  # sizeof(nvmlProcessInfo_t)


def count_other_processes(ordinal: int) -> int:
    """How many other processes have a context on a GPU, or 0 if NVML cannot tell."""
    device = check(cuda.cuDeviceGet(ordinal))
    bus = check(cuda.cuDeviceGetPCIBusId(32, device)).partition(b"\0")[0]
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        list_processes = nvml.nvmlDeviceGetComputeRunningProcesses_v3
    except (OSError, AttributeError):
        return 0
    if nvml.nvmlInit_v2():
        return 0
    handle, count = ctypes.c_void_p(), ctypes.c_uint(_MOST_PROCESSES)
    records = ctypes.create_string_buffer(_MOST_PROCESSES * _PROCESS_INFO_BYTES)
    failed = nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(handle)) or list_processes(
        handle, ctypes.byref(count), records
    )
    nvml.nvmlShutdown()
    # In a container NVML gives the host's process ids, so this process is not found by its id.
    _, active = check(cuda.cuDevicePrimaryCtxGetState(device))
    own = bool(active or int(check(cuda.cuCtxGetCurrent())))
    return 0 if failed else max(0, count.value - own)
