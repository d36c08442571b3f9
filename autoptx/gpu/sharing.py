"""Tells whether other processes are using a GPU, which would spoil its timings."""

from autoptx.gpu.driver import check, cuda


def count_other_processes(ordinal: int) -> int:
    """How many other processes have a context on a GPU, or 0 if NVML cannot tell."""
    device = check(cuda.cuDeviceGet(ordinal))
    bus = check(cuda.cuDeviceGetPCIBusId(32, device)).partition(b"\0")[0].decode()
    try:
        count = _count_processes(bus)
    except Exception:  # older bindings lack NVML, and each release has its own errors for it
        return 0
    # In a container NVML gives the host's process ids, so this process is not found by its id.
    _, active = check(cuda.cuDevicePrimaryCtxGetState(device))
    own = bool(active or int(check(cuda.cuCtxGetCurrent())))
    return max(0, count - own)


def _count_processes(bus: str) -> int:
    from cuda.bindings import nvml

    nvml.init_v2()
    try:
        handle = nvml.device_get_handle_by_pci_bus_id_v2(bus)
        return len(nvml.device_get_compute_running_processes_v3(handle))
    finally:
        nvml.shutdown()
