"""The architecture that PTX is written for."""

from dataclasses import dataclass, replace
from typing import Any

from autoptx.config import read_config
from autoptx.errors import NoGpuError, UsageError
from autoptx.lookup.gpu import Gpu

_SPECIFIC = ("sm_90",)  # those whose own instructions autoptx uses
_LITTLE_FP64 = 2  # multiply-adds for each clock and SM, on all but the cards made for FP64


@dataclass(frozen=True)
class Target:
    """One table of `configs/targets.toml`."""

    sm: int
    ptx_version: tuple[int, int]
    shared_per_sm: int
    shared_per_block: int
    threads_per_sm: int
    blocks_per_sm: int
    fp32_fma: int
    fp64_fma: int
    fp64_mma: int
    tf32_mma: int
    sm_count: int
    bandwidth_gb_s: float
    specific: bool = False  # may use instructions that no later architecture has
    has_shared_fence: bool = False  # its driver is known to take PTX 8.6, which brought that fence

    @property
    def name(self) -> str:
        return f"sm_{self.sm}" + "a" * self.specific

    def with_features_of(self, older: "Target") -> "Target":
        """The same card, with only the instructions and the block size of an older architecture."""
        if older.sm > self.sm or (older.specific and older.name != self.name):
            raise UsageError(f"{self.name} does not have the features of {older.name}")
        return replace(
            self,
            sm=older.sm,
            ptx_version=older.ptx_version,
            specific=older.specific,
            shared_per_block=min(self.shared_per_block, older.shared_per_block),
        )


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


def target_for_gpu(gpu: Gpu, *, fp32_per_fp64: int = 0, **reported: Any) -> Target:
    """The newest target whose PTX runs on `gpu`, with the fields that its driver has `reported`.

    A figure of 0 is one that the driver does not know.
    """
    major, minor = gpu.capability
    sm = 10 * major + minor
    usable = [target for target in map(find_target, target_names()) if target.sm <= sm]
    if not usable:
        raise NoGpuError(
            f"{gpu.name} has compute capability {major}.{minor}; autoptx needs 7.0 or later"
        )
    usual = usable[-1]
    if fp32_per_fp64:
        fp64 = max(1, usual.fp32_fma // fp32_per_fp64)
    else:  # a variant without a table, such as the B300's sm_103, seldom has the FP64 of its family
        fp64 = usual.fp64_fma if usual.sm == sm else _LITTLE_FP64
    return replace(
        usual,
        specific=usual.specific and usual.sm == sm,
        sm_count=gpu.sm_count,
        fp64_fma=fp64,
        # Tensor cores beat FMA in f64 only on the cards that the tables describe.
        fp64_mma=usual.fp64_mma if fp64 == usual.fp64_fma else fp64 * bool(usual.fp64_mma),
        **{name: value for name, value in reported.items() if value},
    )
