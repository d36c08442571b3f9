"""Finds a ptxas that suits the driver, and runs it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from autoptx.errors import AutoptxError


class AssemblerError(AutoptxError):
    """The assembler refused a kernel, or crashed."""


@dataclass(frozen=True)
class Ptxas:
    """An assembler on disk, and the CUDA release that it came with."""

    path: Path
    version: tuple[int, int]

    def __str__(self) -> str:
        return f"ptxas {self.version[0]}.{self.version[1]}"


def find_ptxas(driver_version: int | None = None, arch: str | None = None) -> Ptxas | None:
    """The first ptxas on PATH, in a CUDA toolkit or in a wheel that can serve `arch`.

    A driver loads cubins from any release up to its own major version, which is
    `driver_version // 1000`.
    """
    for path in _places():
        version = re.search(r"release (\d+)\.(\d+)", _ask(path, "--version"))
        if not version or (driver_version and int(version[1]) > driver_version // 1000):
            continue
        if arch is None or f"'{arch}'" in _ask(path, "--help"):
            return Ptxas(path, (int(version[1]), int(version[2])))
    return None


def assemble(ptx: str, arch: str, ptxas: Ptxas) -> bytes:
    """The cubin of `ptx` for an architecture such as `sm_90`."""
    # Files without names leave nothing behind when the process is killed.
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as cubin:
        source.write(ptx.encode())
        source.flush()
        descriptors = source.fileno(), cubin.fileno()
        source_path, cubin_path = (f"/dev/fd/{descriptor}" for descriptor in descriptors)
        try:
            run = subprocess.run(
                [ptxas.path, f"-arch={arch}", source_path, "-o", cubin_path],
                pass_fds=descriptors,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise AssemblerError(f"cannot run {ptxas.path}: {error.strerror}") from error
        if run.returncode == 0:
            return cubin.read()
    log = " ".join((run.stderr + run.stdout).replace(source_path, "PTX").split())[:500]
    if run.returncode == -9 or "Memory allocation failure" in log:
        raise MemoryError(f"{ptxas} was killed or ran out of memory")
    raise AssemblerError(f"{ptxas} ended with status {run.returncode}: {log}")


def _places() -> Iterator[Path]:
    if on_path := shutil.which("ptxas"):
        yield Path(on_path)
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
