"""The time limits of a search, and the names of the ways in which a candidate fails."""

from dataclasses import dataclass

from autoptx.config import read_config
from autoptx.gpu import CudaError
from autoptx.results import Status
from autoptx.search.workers.process import ProcessDied, ProcessHung

GPU_FAILURES = (CudaError, ProcessDied, ProcessHung, MemoryError)


@dataclass(frozen=True)
class Limits:
    """`configs/search.toml` explains each."""

    cut_ratio: float
    cut_seconds: float
    straggler_seconds: float
    straggler_ratio: float
    assembly_seconds: float
    hang_seconds: float

    @staticmethod
    def default() -> "Limits":
        return Limits(**read_config("search")["limits"])


def name_failure(error: Exception) -> tuple[Status, str]:
    """The status of a trial that ended with `error`, and its detail."""
    match error:
        case MemoryError() | CudaError(out_of_memory=True) | ProcessDied(killed=True):
            status = Status.OUT_OF_MEMORY
        case ProcessHung():
            status = Status.HANG
        case CudaError(sticky=False):
            status = Status.LAUNCH_FAILED
        case _:
            status = Status.FAULT
    return status, str(error)
