"""Verifies the winners for one large matrix again, and times each beside the best library."""

from functools import cached_property

import numpy as np

from autoptx.errors import AutoptxError
from autoptx.gpu.device import Allocation, Device
from autoptx.gpu.libraries import LibraryError
from autoptx.measure.baselines import Libraries, LibraryTime, Variant, time_variant
from autoptx.measure.cublas import dense_entries
from autoptx.measure.placement import Case
from autoptx.measure.timing import time_launchers, warm_up
from autoptx.measure.verify import Verifier
from autoptx.options import make_problem
from autoptx.results import Winner
from benchmarks.cusparselt import Cusparselt
from benchmarks.large_cases import LargeMatrix, Record

CUSPARSELT = "cuSPARSELt"

_ROW_MULTIPLE = 16  # cuSPARSELt refuses other heights in f16
_WARM_SECONDS = 0.02  # the clock falls while the host makes a reference


class Duel:
    def __init__(self, device: Device, matrix: LargeMatrix) -> None:
        self._device, self._matrix = device, matrix
        self._verifier = Verifier(device, matrix.problem)
        self._libraries = Libraries(self._verifier)

    def measure(self, winner: Winner, n: int) -> Record:
        case, inputs, left_out = Case(n, self._matrix.align), self._verifier.inputs, {}
        with self._device.load(winner.kernel, winner.cubin) as kernel:
            if not (verdict := self._verifier.verify(kernel, case)).ok:
                raise AutoptxError(f"{winner.kernel.candidate} is wrong: {verdict.detail}")
            rivals = [(each, inputs) for each in self._libraries.time(case)]
            if self._matrix.is_structured:
                try:
                    rivals.append((self._time_cusparselt(case), self._padded.inputs))
                except LibraryError as error:
                    left_out[CUSPARSELT] = str(error)

            # Those that take the winner's operands are timed in turn with it, and the rest after.
            warm_up(self._device, _WARM_SECONDS)
            alike = [each.variant for each, its in rivals if its is inputs and each.case == case]
            launchers = [kernel, *(variant.launch for variant in alike)]
            ours, *theirs = time_launchers(inputs, launchers, n, case.align)
        times = {variant.name: seconds for variant, seconds in zip(alike, theirs, strict=True)}
        for (variant, placed, _), its in rivals:
            if variant.name not in times:
                (times[variant.name],) = time_launchers(its, [variant.launch], n, placed.align)

        record: Record = {"winner": winner.kernel.candidate, "autoptx_us": 1e6 * ours}
        if times:
            best = min(times, key=times.__getitem__)
            record |= {"library": best, "library_us": 1e6 * times[best]}
            record["speedup"] = times[best] / ours
        record["libraries_us"] = {name: 1e6 * seconds for name, seconds in times.items()}
        return record | {"left_out": self._libraries.left_out | left_out}

    def _time_cusparselt(self, case: Case) -> LibraryTime:
        launch = Cusparselt(self._device, self._padded.problem, self._padded_a)
        return time_variant(self._padded, Variant(CUSPARSELT, CUSPARSELT, launch), case)

    @cached_property
    def _padded(self) -> Verifier:
        """For A with rows of zeros added, as a user of cuSPARSELt would give it."""
        problem = self._matrix.problem
        if not (missing := -problem.m % _ROW_MULTIPLE):
            return self._verifier
        a = np.pad(problem.a.dense(), ((0, missing), (0, 0)))
        return Verifier(self._device, make_problem(a, **problem.options))

    @cached_property
    def _padded_a(self) -> Allocation:
        return self._device.upload(dense_entries(self._padded.problem))
