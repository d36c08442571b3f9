"""The architecture that PTX is written for."""

from dataclasses import dataclass, replace

from autoptx.config import read_config
from autoptx.errors import NoGpuError, UsageError
from autoptx.lookup.gpu import Gpu

_SPECIFIC = ("sm_90",)  # those whose own instructions autoptx uses


@dataclass(frozen=True)
class Target:
    """One table of `configs/targets.toml`."""

    sm: int
    ptx_version: tuple[int, int]
    shared_per_sm: int
    shared_per_block: int
    threads_per_sm: int
    blocks_per_sm: int
    fp64_fma: int
    fp64_mma: int
    tf32_mma: int
    sm_count: int
    bandwidth_gb_s: float
    specific: bool = False  # may use instructions that no later architecture has

    @property
    def name(self) -> str:
        return f"sm_{self.sm}" + "a" * self.specific


def target_names() -> list[str]:
    tables = read_config("targets")
    return [name + suffix for name in tables for suffix in ("", "a")[: 1 + (name in _SPECIFIC)]]


def find_target(name: str) -> Target:
    """The target called `sm_90`, `sm90`, `90` or `9.0`."""
    number = name.strip().lower().removeprefix("sm").removeprefix("_").replace(".", "")
    if f"sm_{number}" not in target_names():
        raise UsageError(f"unknown target {name!r}; choose from {', '.join(target_names())}")
    specific, number = number.endswith("a"), number.removesuffix("a")
    table = dict(read_config("targets")[f"sm_{number}"])
    major, minor = table.pop("ptx_version")
    return Target(
        sm=int(number),
        specific=specific,
        ptx_version=(major, minor),
        shared_per_sm=1024 * table.pop("shared_kib_per_sm"),
        shared_per_block=1024 * table.pop("shared_kib_per_block"),
        **table,
    )


def target_for_gpu(
    gpu: Gpu, *, shared_per_sm: int, shared_per_block: int, threads_per_sm: int, blocks_per_sm: int
) -> Target:
    """The newest target whose PTX runs on `gpu`, with the limits that the device reports."""
    major, minor = gpu.capability
    usable = [
        target for target in map(find_target, target_names()) if target.sm <= 10 * major + minor
    ]
    if not usable:
        raise NoGpuError(
            f"{gpu.name} has compute capability {major}.{minor}; autoptx needs 7.0 or later"
        )
    return replace(
        usable[-1],
        specific=usable[-1].specific and usable[-1].sm == 10 * major + minor,
        sm_count=gpu.sm_count,
        shared_per_sm=shared_per_sm,
        shared_per_block=shared_per_block,
        threads_per_sm=threads_per_sm,
        blocks_per_sm=blocks_per_sm,
    )
