"""Names the ways in which a candidate fails."""

from autoptx.gpu import CudaError
from autoptx.problem.results import Status
from autoptx.search.workers.process import ProcessDied, ProcessHung

GPU_FAILURES = (CudaError, ProcessDied, ProcessHung, MemoryError)


def name_failure(error: Exception) -> tuple[Status, str]:
    """The status of a trial that ended with `error`, and its detail."""
    match error:
        case MemoryError() | CudaError(out_of_memory=True) | ProcessDied(killed=True):
            status = Status.OUT_OF_MEMORY
        case ProcessHung() | CudaError(timed_out=True):
            status = Status.HANG
        case CudaError(sticky=False):
            status = Status.LAUNCH_FAILED
        case _:
            status = Status.FAULT
    return status, str(error)
