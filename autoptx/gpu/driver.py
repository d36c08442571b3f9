"""Checked calls into the CUDA driver, and what can be learned of a GPU without a context."""

import ctypes
from dataclasses import dataclass
from typing import Any

from autoptx.errors import AutoptxError, NoGpuError, UsageError
from autoptx.gpu.bindings import cuda, driver_library
from autoptx.lookup.gpu import Gpu
from autoptx.problem.target import Target, target_for_gpu
from autoptx.text import format_cuda_version

__all__ = ["Card", "CudaError", "check", "cuda", "describe_gpu", "driver_version", "list_gpus"]

# The oldest driver that autoptx is tested for, as `driver_version` gives it and as users know it.
OLDEST_DRIVER = 12020
OLDEST_DRIVER_NAME = "R535 (CUDA 12.2)"
_FIRST_WITH_BINDINGS = 12000  # no release of the bindings that we accept works with CUDA 11
_DRIVER_FOR_PTX_8_6 = 12070

_COPY_SHARE = 0.866  # of the memory's peak rate, that a copy reaches on an H200

# These are values of CUresult. After a sticky one every call fails, until the process ends.
_STICKY = {700, 702, 710, 714, 715, 716, 717, 718, 719}
_OUT_OF_MEMORY = 2
_LAUNCH_TIMEOUT = 702  # a display's watchdog ended the launch

_WHY_NO_GPU = {
    34: "only the stub of the NVIDIA driver library was found",
    100: "the NVIDIA driver sees no GPU (check CUDA_VISIBLE_DEVICES)",
    803: "the NVIDIA driver library and kernel module are of different versions",
}


class CudaError(AutoptxError):
    """A call that the driver refused."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.sticky = code in _STICKY
        self.out_of_memory = code == _OUT_OF_MEMORY
        self.timed_out = code == _LAUNCH_TIMEOUT


def check(reply: tuple[Any, ...], log: bytearray | None = None) -> Any:
    """The value that a driver call returned, or a tuple of them; raises if the call failed."""
    status, *values = reply
    if status:
        text = " ".join(log.partition(b"\0")[0].decode(errors="replace").split()) if log else ""
        raise CudaError(f"{status.name}: {text}" if text else status.name, int(status))
    return values[0] if len(values) == 1 else tuple(values)


@dataclass(frozen=True)
class Card:
    """An attached GPU. `ordinal` counts those that CUDA_VISIBLE_DEVICES leaves."""

    ordinal: int
    gpu: Gpu
    target: Target
    memory_bytes: int
    l2_bytes: int
    driver_version: int
    shares_host_memory: bool = False

    @property
    def arch(self) -> str:
        """What to assemble for: a cubin, unlike PTX, does not run on later generations."""
        return "sm_{}{}".format(*self.gpu.capability)

    @property
    def driver(self) -> str:
        return format_cuda_version(self.driver_version)


def driver_version() -> int:
    """1000*major + 10*minor of the newest CUDA release that the driver supports."""
    _initialise()
    return int(check(cuda.cuDriverGetVersion()))


def list_gpus() -> list[Gpu]:
    """The visible GPUs by ordinal. There is at least one, or NoGpuError says why not."""
    _initialise()
    count = check(cuda.cuDeviceGetCount())
    if not count:
        raise NoGpuError(f"no usable GPU: {_WHY_NO_GPU[100]}")
    return [_identify(check(cuda.cuDeviceGet(ordinal))) for ordinal in range(count)]


def describe_gpu(ordinal: int = 0) -> Card:
    gpus = list_gpus()
    if not 0 <= ordinal < len(gpus):
        visible = ", ".join(f"{index} ({gpu.name})" for index, gpu in enumerate(gpus))
        raise UsageError(f"there is no device {ordinal}; the visible ones are {visible}")
    device = check(cuda.cuDeviceGet(ordinal))
    target = target_for_gpu(
        gpus[ordinal],
        shared_per_sm=_attribute(device, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        shared_per_block=_attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        threads_per_sm=_attribute(device, "MAX_THREADS_PER_MULTIPROCESSOR"),
        blocks_per_sm=_attribute(device, "MAX_BLOCKS_PER_MULTIPROCESSOR"),
        bandwidth_gb_s=round(_COPY_SHARE * _peak_bytes_per_second(device) / 1e9),
        has_shared_fence=driver_version() >= _DRIVER_FOR_PTX_8_6,
        fp32_per_fp64=_attribute_if_known(device, "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
    )
    memory, l2 = int(check(cuda.cuDeviceTotalMem(device))), _attribute(device, "L2_CACHE_SIZE")
    is_integrated = bool(_attribute_if_known(device, "INTEGRATED"))
    return Card(ordinal, gpus[ordinal], target, memory, l2, driver_version(), is_integrated)


def is_exclusive(ordinal: int) -> bool:
    """Whether a GPU is in exclusive-process mode, in which only one process may use it."""
    mode = _attribute(check(cuda.cuDeviceGet(ordinal)), "COMPUTE_MODE")
    return mode == int(cuda.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS)


def _identify(device: Any) -> Gpu:
    """The model of a CUdevice."""
    name = check(cuda.cuDeviceGetName(256, device)).partition(b"\0")[0].decode().strip()
    major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
    return Gpu(name, (major, minor), _attribute(device, "MULTIPROCESSOR_COUNT"))


def _attribute(device: Any, name: str) -> int:
    attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(check(cuda.cuDeviceGetAttribute(attribute, device)))


def _attribute_if_known(device: Any, name: str) -> int:
    """0 if the driver does not give it."""
    try:
        return _attribute(device, name)
    except CudaError:
        return 0


def _peak_bytes_per_second(device: Any) -> float:
    kilohertz = _attribute_if_known(device, "MEMORY_CLOCK_RATE")
    bits = _attribute_if_known(device, "GLOBAL_MEMORY_BUS_WIDTH")
    return 2 * 1e3 * kilohertz * bits / 8  # data moves on both edges of the clock


def _initialise() -> None:
    start = cuda.cuInit  # without the bindings, this is what to report first
    version = ctypes.c_int()
    failed = driver_library().cuDriverGetVersion(ctypes.byref(version))
    if not failed and version.value < _FIRST_WITH_BINDINGS:
        raise NoGpuError(
            f"no usable GPU: the NVIDIA driver supports CUDA {format_cuda_version(version.value)} "
            f"only, and autoptx needs {OLDEST_DRIVER_NAME} or later"
        )
    try:
        (status,) = start(0)
    except Exception as error:  # its type differs between releases of the bindings
        raise NoGpuError(f"no usable GPU: cuda-python cannot load the driver: {error}") from error
    if status:
        why = _WHY_NO_GPU.get(int(status), f"the NVIDIA driver failed to start ({status.name})")
        raise NoGpuError(f"no usable GPU: {why}")
