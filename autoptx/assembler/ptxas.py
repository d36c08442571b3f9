"""Finds a ptxas that suits the driver and the kernel, and runs it."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from autoptx.errors import AutoptxError

Release = tuple[int, int]  # of CUDA, such as (12, 5)

SPARSE_MMA_RELEASE = (12, 5)  # brought mma.sp::ordered_metadata
# The architectures that ptxas 13.0 knows. Those before, and sm_101, ended with CUDA 12.
_SMS_OF_13_0 = (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)
_RENAMED_SM = 101

# CUDA x.y brought PTX (x-4).y, but for these. See the release history in the PTX ISA.
_RELEASE_OF_PTX = {
    (6, 0): (9, 0),
    (6, 3): (10, 0),
    (6, 5): (10, 2),
    (8, 6): (12, 7),
    (8, 7): (12, 8),
    (8, 8): (12, 9),
}
# Brought the fence for shared memory alone, which is used only where the driver can assemble it.
_SHARED_FENCE_RELEASE = _RELEASE_OF_PTX[8, 6]


class AssemblerError(AutoptxError):
    """The assembler refused a kernel, or crashed."""


@dataclass(frozen=True)
class Ptxas:
    """An assembler on disk, and the CUDA release that it came with."""

    path: Path
    version: Release

    def __str__(self) -> str:
        return f"ptxas {dotted(self.version)}"

    def reads(self, ptx: str) -> bool:
        """Whether it is new enough for the PTX's `.version`."""
        return self.version >= _release_needed(ptx)


def find_ptxas(driver_version: int | None = None, arch: str | None = None) -> Ptxas | None:
    """The first ptxas for `arch` that is new enough for every kernel, or else the newest."""
    found = _suitable(driver_version, arch)
    return max(found, key=lambda ptxas: min(ptxas.version, _SHARED_FENCE_RELEASE), default=None)


def assemble_with_any(ptx: str, arch: str, driver_version: int | None = None) -> bytes:
    """The cubin from the first ptxas that can assemble `ptx`, and whose cubins the driver loads."""
    return _run_any(ptx, arch, driver_version)[0]


def spills(ptx: str, arch: str) -> bool:
    """Whether the cubin of `assemble_with_any` keeps any registers in local memory."""
    _, log = _run_any(ptx, arch, None, "--verbose")
    return bool(re.search(r"\b[1-9]\d* bytes (stack frame|spill stores)", log))


def assemble(ptx: str, arch: str, ptxas: Ptxas) -> bytes:
    """The cubin of `ptx` for an architecture such as `sm_90`."""
    return _run(ptx, arch, ptxas)[0]


def _run_any(ptx: str, arch: str, driver_version: int | None, *options: str) -> tuple[bytes, str]:
    found, refusals = _suitable(driver_version, arch), []
    for ptxas in found:
        if ptxas.reads(ptx):
            try:
                return _run(ptx, arch, ptxas, *options)
            except AssemblerError as error:
                refusals.append(error)
    if refusals:
        raise refusals[0]
    too_old = ", ".join(f"{ptxas} at {ptxas.path}" for ptxas in found)
    raise AssemblerError(
        f"this kernel needs a ptxas that knows {arch}, from CUDA {dotted(_release_needed(ptx))} "
        f"or later, and {f'there is only {too_old}' if found else 'none was found'}. "
        + how_to_install(driver_version, arch)
    )


def _run(ptx: str, arch: str, ptxas: Ptxas, *options: str) -> tuple[bytes, str]:
    """The cubin, and what ptxas printed."""
    # Files without names leave nothing behind when the process is killed.
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as cubin:
        source.write(ptx.encode())
        source.flush()
        descriptors = source.fileno(), cubin.fileno()
        source_path, cubin_path = (f"/dev/fd/{descriptor}" for descriptor in descriptors)
        try:
            run = subprocess.run(
                [ptxas.path, f"-arch={arch}", source_path, "-o", cubin_path, *options],
                pass_fds=descriptors,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise AssemblerError(f"cannot run {ptxas.path}: {error.strerror}") from error
        if run.returncode == 0:
            return cubin.read(), run.stderr + run.stdout
    log = " ".join((run.stderr + run.stdout).replace(source_path, "PTX").split())[:500]
    if run.returncode == -9 or "Memory allocation failure" in log:
        raise MemoryError(f"{ptxas} was killed or ran out of memory")
    raise AssemblerError(f"{ptxas} ended with status {run.returncode}: {log}")


def _suitable(driver_version: int | None, arch: str | None) -> list[Ptxas]:
    """Each ptxas on PATH, in a CUDA toolkit or in a wheel that can serve `arch`.

    A driver loads cubins from any release up to its own major version, which is
    `driver_version // 1000`.
    """
    found = []
    for path in dict.fromkeys(_places()):
        version = re.search(r"release (\d+)\.(\d+)", _ask(path, "--version"))
        if not version or (driver_version and int(version[1]) > driver_version // 1000):
            continue
        if arch is None or f"'{arch}'" in _ask(path, "--help"):
            found.append(Ptxas(path, (int(version[1]), int(version[2]))))
    return found


def _release_needed(ptx: str) -> Release:
    version = re.search(r"^\s*\.version\s+(\d+)\.(\d+)", ptx, re.MULTILINE)
    if not version:
        return 0, 0  # ptxas will say what is wrong
    major, minor = int(version[1]), int(version[2])
    return _RELEASE_OF_PTX.get((major, minor), (major + 4, minor))


def how_to_install(driver_version: int | None, arch: str | None) -> str:
    cuda_12 = "pip install --upgrade nvidia-cuda-nvcc-cu12"
    if arch and (sm_of(arch) < min(_SMS_OF_13_0) or sm_of(arch) == _RENAMED_SM):
        return f"CUDA 13 has dropped {arch}, so get the ptxas of CUDA 12: {cuda_12}"
    if driver_version and driver_version < 12000:
        return f"Update the NVIDIA driver to one for CUDA 12, then: {cuda_12}"
    if driver_version and driver_version < 13000:
        return f"This driver needs a ptxas of CUDA 12: {cuda_12}"
    if arch and sm_of(arch) not in _SMS_OF_13_0:
        # A driver that runs the GPU is of a release that knows it, but loads no later major one.
        releases = f"=={driver_version // 1000}.*" if driver_version else ""
        return f"{arch} needs a later ptxas: pip install --upgrade 'nvidia-cuda-nvcc{releases}'"
    return "To get a current ptxas: pip install 'nvidia-cuda-nvcc==13.0.*'"


def sm_of(arch: str) -> int:
    return int(re.sub(r"\D", "", arch))


def dotted(release: Release) -> str:
    return "{}.{}".format(*release)


def _places() -> Iterator[Path]:
    yield from (Path(folder, "ptxas").absolute() for folder in os.get_exec_path())
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    yield from (Path(toolkit, "bin", "ptxas") for toolkit in toolkits if toolkit)
    for folder in sys.path:
        yield from sorted(Path(folder).glob("nvidia/*/bin/ptxas"))


@cache
def _ask(path: Path, option: str) -> str:
    try:
        run = subprocess.run([path, option], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return run.stdout.decode(errors="replace")
