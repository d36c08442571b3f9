"""How much of this machine a search may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_MOST_PROCESSES = 32


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    quota, period = [*_read_numbers("/sys/fs/cgroup/cpu.max"), 0, 0][:2]
    allowed = math.ceil(quota / period) if period else _MOST_PROCESSES
    return min(len(os.sched_getaffinity(0)), allowed, _MOST_PROCESSES)


def usable_memory() -> int:
    """Most of the memory that is free, within the limit of a container or a batch job."""
    lines = Path("/proc/meminfo").read_text().splitlines()
    limits = [1024 * int(line.split()[1]) for line in lines if line.startswith("MemAvailable:")]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for folder in (group, *group.parents):
            limits += _read_numbers(f"/sys/fs/cgroup{folder}/memory.max")
    return int(0.7 * min(limits))


def _read_numbers(path: str) -> list[int]:
    try:
        return [int(word) for word in Path(path).read_text().split()]
    except (OSError, ValueError):  # no limit reads as "max"
        return []
