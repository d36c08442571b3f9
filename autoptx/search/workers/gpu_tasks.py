"""The work of a search that needs a GPU."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, lru_cache

from autoptx.errors import NoGpuError
from autoptx.gpu import Card, CudaError, describe_gpu
from autoptx.gpu.device import Device, LoadedKernel
from autoptx.gpu.sharing import count_other_processes
from autoptx.kernel import PtxKernel
from autoptx.measure.cublas import Cublas, CublasError
from autoptx.measure.placement import BATCH, Case
from autoptx.measure.timing import QUICK, copy_rate, largest_n, time_launchers, warm_up
from autoptx.measure.verify import Verdict, Verifier
from autoptx.problem import Problem
from autoptx.results import Status, Trial
from autoptx.search.job import Comparison
from autoptx.search.workers.process import KEPT_PROBLEMS
from autoptx.tables import BareKernel, Table

_IDLE_SECONDS = 0.5  # after so long the clock may have dropped
_WARM_SECONDS = 0.02  # of copying, to raise it again
_KEPT_TABLES = 8  # each may be as large as A


@dataclass(frozen=True)
class GpuTasks:
    """One GPU. All methods but `describe` and `count_others` run in its worker process.

    Times are for one product, also where a launch computes a batch of them.
    """

    ordinal: int

    def describe(self) -> Card:
        return describe_gpu(self.ordinal)

    def count_others(self) -> int:
        return count_other_processes(self.ordinal)

    def open(self) -> float:
        """Make the context, and return the copy rate."""
        try:
            return copy_rate(_state(self.ordinal).warm_device())
        except CudaError as error:
            raise NoGpuError(f"device {self.ordinal} cannot be used: {error}") from error

    def largest_n(self, problem: Problem, n: int, align: int) -> int:
        return largest_n(_state(self.ordinal).device, problem, n, align)

    def assemble(self, ptx: str) -> bytes:
        return _state(self.ordinal).device.assemble(ptx)

    def screen(
        self,
        problem: Problem,
        code: BareKernel,
        case: Case,
        first_time: bool,
        give_up_seconds: float,
    ) -> Trial:
        verifier = _verifier(_state(self.ordinal).warm_device(), problem)
        with _load(verifier, code) as kernel:
            verdicts = [verifier.check_awkward(kernel)] if first_time else []
            verdicts.append(verifier.verify(kernel, case))
            if failed := next((each for each in verdicts if not each.ok), None):
                return _trial(code.kernel, case, failed)
            verdict = max(verdicts, key=lambda each: each.error)
            if first_time and not (accuracy := verifier.check_accuracy(kernel)).ok:
                verdict = Verdict(verdict.error, accuracy.detail)
                return _trial(code.kernel, case, verdict, Status.INACCURATE)
            limit = give_up_seconds * _products(problem)
            (seconds,) = time_launchers(verifier.inputs, [kernel], case.n, case.align, QUICK, limit)
        status = Status.CUT_SHORT if seconds > limit else Status.OK
        return _trial(code.kernel, case, verdict, status, seconds / _products(problem))

    def final(self, problem: Problem, codes: Sequence[BareKernel], case: Case) -> list[Trial]:
        verifier = _verifier(_state(self.ordinal).warm_device(), problem)
        with ExitStack() as stack:
            kernels = [stack.enter_context(_load(verifier, code)) for code in codes]
            times = time_launchers(verifier.inputs, kernels, case.n, case.align)
            # A race that passed once gets a second chance to show.
            verdicts = [verifier.verify(kernel, case) for kernel in kernels]
        return [
            _trial(kernel.kernel, case, verdict, Status.OK, seconds / _products(problem))
            for kernel, verdict, seconds in zip(kernels, verdicts, times, strict=True)
        ]

    def compare(self, problem: Problem, code: BareKernel, case: Case) -> Comparison:
        verifier = _verifier(_state(self.ordinal).warm_device(), problem)
        cublas = Cublas(verifier.device, problem)
        # Its order of summation is unknown, so k may be split to the last product.
        verdict = verifier.verify(cublas, case, arithmetic=cublas.arithmetic, k_parts=problem.k)
        if not verdict.ok:
            raise CublasError(f"the result of cuBLAS is outside the bound: {verdict.detail}")
        with _load(verifier, code) as kernel:
            ours, theirs = time_launchers(verifier.inputs, [kernel, cublas], case.n, case.align)
        return Comparison(case.n, ours / _products(problem), theirs / _products(problem))


class _State:
    def __init__(self, ordinal: int) -> None:
        self.device = Device(ordinal)
        self._last_used = -_IDLE_SECONDS

    def warm_device(self) -> Device:
        if time.monotonic() - self._last_used > _IDLE_SECONDS:
            warm_up(self.device, _WARM_SECONDS)
        self._last_used = time.monotonic()
        return self.device


_state = cache(_State)
_verifier = lru_cache(KEPT_PROBLEMS)(Verifier)
_table_content = lru_cache(_KEPT_TABLES)(Table.content)


def _load(verifier: Verifier, code: BareKernel) -> LoadedKernel:
    return verifier.device.load(code.kernel, code.cubin(verifier.problem, _table_content))


def _products(problem: Problem) -> int:
    return BATCH if problem.batch else 1


def _trial(
    kernel: PtxKernel,
    case: Case,
    verdict: Verdict,
    status: Status = Status.WRONG,
    seconds: float | None = None,
) -> Trial:
    if not verdict.ok:
        status, seconds = Status.WRONG, None
        _verifier.cache_clear()  # it may have written over the reference
    name, families = kernel.candidate, kernel.families
    return Trial(name, families, case.n, status, seconds, verdict.error, verdict.detail)
