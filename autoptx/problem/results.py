"""What is learned by trying kernels."""

from dataclasses import dataclass
from enum import StrEnum

from autoptx.lookup.gpu import Gpu
from autoptx.problem.computation import Computation
from autoptx.problem.kernel import PtxKernel

Ranges = tuple[tuple[int, int], ...]  # of n: sorted, disjoint and inclusive


class Status(StrEnum):
    """How a trial ended."""

    OK = "ok"
    CUT_SHORT = "cut-short"  # right, but too slow to be timed in full
    DUPLICATE = "duplicate"
    WRONG = "wrong"
    INACCURATE = "inaccurate"  # every entry is within its bound, but f32's RMS error is too large
    ASSEMBLER_FAILED = "assembler-failed"
    LAUNCH_FAILED = "launch-failed"
    FAULT = "fault"
    HANG = "hang"
    OUT_OF_MEMORY = "out-of-memory"


@dataclass(frozen=True)
class Trial:
    """One candidate at one n. `error` is the largest error as a share of its bound."""

    candidate: str
    families: tuple[str, ...]
    n: int
    status: Status
    seconds: float | None = None
    error: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Winner:
    """The kernel for n_low <= n <= n_high, which took `seconds` at `timed_n`.

    `shrunk` says that `timed_n` lies below the range, which needs too much memory or time.
    """

    n_low: int
    n_high: int
    kernel: PtxKernel
    cubin: bytes
    timed_n: int
    seconds: float
    error: float
    shrunk: bool = False


@dataclass(frozen=True)
class Baseline:
    """What a library, "cuBLAS" or "cuSPARSE", took at `n`, and what the winner there took."""

    n: int
    library: str
    seconds: float
    winner_seconds: float


@dataclass(frozen=True)
class Breadth:
    """How wide a search was. No `families` means all of them."""

    families: tuple[str, ...] = ()
    budget_seconds: float | None = None  # set only if the budget ended the search early
    exhaustive: bool = False

    def covers(self, wanted: "Breadth") -> bool:
        """Whether a search this wide leaves nothing for the `wanted` one to find."""
        families = not self.families or bool(
            wanted.families and set(wanted.families) <= set(self.families)
        )
        budget = self.budget_seconds is None or (
            wanted.budget_seconds is not None and wanted.budget_seconds <= self.budget_seconds
        )
        return families and budget and self.exhaustive >= wanted.exhaustive


@dataclass(frozen=True)
class Tuning:
    """The outcome of one search, as the cache stores it."""

    problem: Computation
    gpu: Gpu
    align: int
    breadth: Breadth
    winners: tuple[Winner, ...]
    trials: tuple[Trial, ...]
    copy_bytes_per_second: float
    driver: str
    assembler: str
    baselines: tuple[Baseline, ...] = ()  # by n, and the faster library first
