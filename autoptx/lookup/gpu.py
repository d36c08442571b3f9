"""Which GPU a lookup means."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import cache

from autoptx.lookup.errors import RequestError
from autoptx.lookup.hints import Any, NamedTuple


class Gpu(NamedTuple):
    """What tells one model of GPU from another."""

    name: str
    capability: tuple[int, int]
    sm_count: int

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability[0]}{self.capability[1]}, {self.sm_count} SMs)"


@cache
def _driver() -> Any:
    import ctypes

    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


def attached_gpu() -> Gpu | None:
    """The GPU of the current CUDA context, or else device 0; None if there is no usable one."""
    import ctypes

    driver, device, name = _driver(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if not driver:
        return None
    if driver.cuCtxGetDevice(ctypes.byref(device)) and driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    major, minor, sm_count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    for value, attribute in ((major, 75), (minor, 76), (sm_count, 16)):  # CUdevice_attribute
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    driver.cuDeviceGetName(name, len(name), device)
    return Gpu(name.value.decode().strip(), (major.value, minor.value), sm_count.value)


def match_gpus(part: str, gpus: Iterable[Gpu]) -> list[Gpu]:
    """The GPUs that `part` names: by whole name if any, else by whole words, else by any part."""
    wanted, known = part.strip().lower(), list(gpus)

    def words(text: str) -> str:
        return f" {' '.join(''.join(c if c.isalnum() else ' ' for c in text.lower()).split())} "

    return (
        [gpu for gpu in known if wanted == gpu.name.lower()]
        or [gpu for gpu in known if words(wanted) in words(str(gpu))]
        or [gpu for gpu in known if wanted in gpu.name.lower()]
    )


def choose_gpu(wanted: str | Gpu | None, known: Iterable[Gpu]) -> str | Gpu | None:
    """The GPU that is meant; what was asked for comes back as it is if the cache has no such."""
    wanted = attached_gpu() if wanted in (None, "") else wanted
    if isinstance(wanted, tuple):
        return Gpu(*wanted)
    if not isinstance(wanted, str | None):
        raise RequestError(f"gpu must be part of a GPU's name, not {wanted!r}")
    matches = list(known) if wanted is None else match_gpus(wanted, known)
    if len(matches) > 1:
        doubt = f"{wanted!r} fits" if wanted else "no GPU is attached, and the cache holds"
        raise RequestError(
            f"{doubt} several GPUs; choose one with --gpu or gpu=: {'; '.join(map(str, matches))}"
        )
    return matches[0] if matches else wanted


def similar_gpus(wanted: str | Gpu | None, known: Iterable[Gpu]) -> list[Gpu]:
    """The other GPUs of the same architecture, the best stand-in first.

    Their kernels are right here with the stored grid, as no block waits for one outside its
    cluster. But a grid that was sized for fewer SMs leaves some idle, so those GPUs come last.
    """
    if isinstance(wanted, str) and (attached := attached_gpu()):
        wanted = attached if match_gpus(wanted, [attached]) else None
    if not isinstance(wanted, Gpu):
        return []
    _, capability, sms = wanted
    others = [gpu for gpu in known if gpu.capability == tuple(capability) and gpu != wanted]
    return sorted(others, key=lambda gpu: (gpu.sm_count < sms, abs(gpu.sm_count - sms)))
