"""Checks anything that computes a product or a function on a GPU against the reference."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.gpu.buffers import Launcher, Operands
from autoptx.gpu.device import Device, LoadedKernel
from autoptx.gpu.timing import time_each
from autoptx.lookup.key import RUNTIME
from autoptx.lookup.launch import Launch
from autoptx.measure.accuracy import AccuracyProbe, make_accuracy_probe
from autoptx.measure.device_reference import DeviceReference, Tables
from autoptx.measure.function_accuracy import FunctionProbe
from autoptx.measure.function_reference import FunctionReference
from autoptx.measure.indexed_device_reference import IndexedDeviceReference
from autoptx.measure.inputs import Inputs, OnDevice
from autoptx.measure.late_copy import copy_late
from autoptx.measure.pattern import Checker, fill
from autoptx.measure.period import period_for
from autoptx.measure.placement import Case, Placement, as_matrix, shrink_to_fit
from autoptx.problem.computation import Computation, has_indices
from autoptx.problem.function import Function
from autoptx.problem.kernel import Arithmetic
from autoptx.problem.product import Problem, may_spread_nan

_AWKWARD_BYTES = 1 << 30  # the most for one awkward case, which takes milliseconds to check
_LATE_BYTES = 64 << 20  # the late copy leaves most of the GPU free, and so is slow
_LAPS = 5  # more tiles for each block than any pipeline has stages
_MANY_TILES = 5000  # more blocks than any card runs at once
_ARRAYS_ALONE = 12  # so many arguments, and results, are each misaligned while all others are not


@dataclass(frozen=True)
class Verdict:
    """The largest error as a share of its bound and, if that is above 1, what is wrong."""

    error: float
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.error <= 1


class Verifier:
    """One problem on one device. Every call fills the device's arena afresh."""

    def __init__(self, device: Device, problem: Computation) -> None:
        self.device, self.problem = device, problem
        self._checker = Checker(device)
        self.inputs = Inputs(device, problem)

    def verify(
        self,
        launcher: Launcher,
        *cases: int | Case,
        arithmetic: Arithmetic = "ieee",
        k_parts: int = 1,
    ) -> Verdict:
        """Check every entry of C, its padding and its guard bands, for each n or case.

        A LoadedKernel brings its own `arithmetic` and `k_parts`.
        """
        if isinstance(launcher, LoadedKernel):
            arithmetic, k_parts = launcher.kernel.arithmetic, launcher.kernel.k_parts
        return self._compare(
            launcher, cases, lambda data, n: data.expected_and_bound(n, arithmetic, k_parts)
        )

    def verify_and_time(self, kernel: LoadedKernel, case: Case) -> tuple[Verdict, float]:
        """Verify one case, and give the seconds of one launch, which are rough if it is short."""
        seconds: list[float] = []

        def launch(operands: Operands) -> None:
            seconds.extend(time_each(self.device, [partial(kernel, operands)]))

        arithmetic, k_parts = kernel.kernel.arithmetic, kernel.kernel.k_parts
        verdict = self.verify(launch, case, arithmetic=arithmetic, k_parts=k_parts)
        if verdict.ok and has_indices(self.problem):  # the reference's indices are not typical
            data = self.inputs.for_timing
            placement = data.place(case)
            launch(data.fill(self.device.arena(placement.size), placement)[0])
        return verdict, seconds[-1]

    def check_awkward(
        self,
        kernel: LoadedKernel,
        timely_n: Callable[[Case], int] = lambda case: case.n,
        keeps_finite: bool = True,
    ) -> Verdict:
        """Verify at the sizes, alignments and launches that take a kernel off its main path.

        `timely_n` says how many of a case's columns the kernel may be given without overrunning.
        An old kernel may not have promised that it `keeps_finite` what depends on no inf or NaN.
        """
        limit = min(_AWKWARD_BYTES, self.device.arena_limit())
        widest = shrink_to_fit(self.problem, Case(min(limit, kernel.kernel.launch.max_n)), limit)
        if (n := timely_n(Case(widest, align=1))) < widest:  # an odd pitch is the slowest
            limit = Placement(self.problem, Case(n)).size
        cases = awkward_cases(self.problem, kernel.kernel.launch, limit)
        verdict = self.verify(kernel, *(c for c in cases if keeps_finite or not c.non_finite))
        if verdict.ok and self.problem.single_kernel:
            plain = [c for c in cases if c.runtime_beta is None and not c.non_finite]
            same = self._check_same_bits(kernel, plain)
            if not same.ok:
                return Verdict(math.inf, f"the bits depend on n or position: {same.detail}")
        if verdict.ok and kernel.kernel.launch.dependent_launch:
            early = self._check_dependent_launch(kernel)
            if not early.ok:
                return Verdict(early.error, f"in a dependent launch, {early.detail}")
        return verdict

    def check_accuracy(self, launcher: Launcher) -> Verdict:
        """Hold an f32 kernel to the limit on its RMS error. Other types have no such limit."""
        if self.problem.dtype.name != "f32":
            return Verdict(0.0)
        probe, data = self._probe
        result = self._run_one_period(launcher, data)
        share = probe.share(result)
        return Verdict(share, probe.describe(result) if share > 1 else "")

    def _compare(
        self,
        launcher: Launcher,
        cases: Sequence[int | Case],
        tables: Callable[[OnDevice, int], Tables],
    ) -> Verdict:
        placements = [
            Placement(self.problem, case if isinstance(case, Case) else Case(case))
            for case in cases
        ]
        arena = self.device.arena(max(placement.size for placement in placements))
        self._checker.reset()
        for placement in placements:
            data = self.inputs.reference_for(placement.case)
            launcher(data.fill(arena, placement)[0])
            self._checker.queue(arena, placement, *tables(data, placement.case.n))
        return Verdict(*self._checker.collect())

    def _check_same_bits(self, kernel: LoadedKernel, cases: Sequence[Case]) -> Verdict:
        """Take the kernel's own result for one period as the only right answer."""
        data = self.inputs.reference_for(Case(self.inputs.period))
        assert isinstance(data, DeviceReference)
        result = self._run_one_period(kernel, data)
        tables = data.upload_table(result), data.upload_table(np.zeros_like(result))
        return self._compare(kernel, cases, lambda *_: tables)

    def _check_dependent_launch(self, kernel: LoadedKernel) -> Verdict:
        """Start the kernel while B and C are still poison, behind one that writes them late."""
        launch = kernel.kernel.launch
        wanted = Case(min(2 * launch.tile_columns + 1, launch.max_n))
        n = max(1, shrink_to_fit(self.problem, wanted, _LATE_BYTES))
        placements = [Placement(self.problem, case) for case in (Case(n), Case(n, offset="bc"))]
        size = max(placement.size for placement in placements)
        arena, data = self.device.arena(2 * size), self.inputs.reference_for(Case(n))
        tables = data.expected_and_bound(n, kernel.kernel.arithmetic, kernel.kernel.k_parts)
        self._checker.reset()
        for placement in placements:
            (operands,) = placement.operands(arena, *data.reference.factors)
            fill(self.device, arena, placement, None, None)
            data.fill(arena + size, placement)
            copy_late(self.device, arena, arena + size, placement.size)
            kernel(operands, dependent=True)
            self._checker.queue(arena, placement, *tables)
        return Verdict(*self._checker.collect())

    def _run_one_period(self, launcher: Launcher, data: OnDevice) -> Matrix:
        """C as the launcher computes it from the columns of `data`."""
        placement, element = Placement(self.problem, Case(self.inputs.period)), self.problem.dtype.c
        operands = data.fill(self.device.arena(placement.size), placement)[0]
        launcher(operands)
        parts = []
        for region, buffer in zip(placement.c, operands.c, strict=True):
            stored = self.device.download(buffer.address, region.lines * region.ld, element.storage)
            lines = element.decode(stored).reshape(region.lines, region.ld)[:, : region.length]
            is_flat = region.kind == "flat"
            parts.append(
                lines if is_flat else as_matrix(region.order, lines)[:, : self.inputs.period]
            )
        if isinstance(data, IndexedDeviceReference):
            return data.reference.as_columnwise(parts)
        return np.vstack(parts)

    @cached_property
    def _probe(self) -> tuple[AccuracyProbe | FunctionProbe, OnDevice]:
        probe: AccuracyProbe | FunctionProbe
        if isinstance(self.problem, Problem):
            probe = make_accuracy_probe(self.problem, self.inputs.period)
        elif isinstance(reference := self.inputs.of_function, FunctionReference):
            probe = FunctionProbe(reference)
        else:
            probe, indexed = reference.accuracy_probe()
            return probe, IndexedDeviceReference(self.device, indexed)
        return probe, DeviceReference(self.device, probe.reference)


def awkward_cases(problem: Computation, launch: Launch, byte_limit: int) -> list[Case]:
    """Sizes round a tile's edges and past the grid's, unaligned operands, and inf and NaN.

    A case whose operands would take more than `byte_limit` gets fewer columns.
    """
    tile = launch.tile_columns
    cases = [Case(n, padded=True) for n in (1, tile - 1, tile, tile + 1, 3 * tile + 5)]
    cases += [
        Case(33, align=1),
        Case(2 * tile + 3, odd="b"),
        Case(2 * tile + 2, odd="c"),
        Case(2 * tile, offset="b"),
        Case(2 * tile + 1, offset="c"),
    ]
    if isinstance(problem, Function):
        cases += _cases_of_function(problem, launch)
    else:
        cases += _cases_of_product(problem, tile)
    cases = [
        replace(case, n=max(1, shrink_to_fit(problem, case, byte_limit)))
        for case in cases
        if case.n
    ]
    # The grid of a persistent kernel covers one lap of columns, and its blocks loop over the rest.
    lap = tile * launch.max_tiles
    if laps := min(_LAPS, byte_limit // Placement(problem, Case(lap + tile + 1)).size):
        cases += [Case(laps * lap + tile + 1), Case(lap + tile + 1, align=1)]
    return [case for case in dict.fromkeys(cases) if case.n <= launch.max_n]


def _cases_of_product(problem: Problem, tile: int) -> Iterator[Case]:
    if problem.batch:
        yield Case(2 * tile, odd_stride=True)
    if problem.beta == RUNTIME:
        yield Case(tile + 1, runtime_beta=0.0)
    if not (problem.dtype.c.is_integer or may_spread_nan(problem.rounded)):
        yield Case(2 * tile + 32, non_finite=True)
        yield Case(tile + 1, align=1, non_finite=True)


def _cases_of_function(function: Function, launch: Launch) -> Iterator[Case]:
    tile, period = launch.tile_columns, period_for(function)
    for operands in (function.signature.b, function.signature.c):
        for operand in operands[:_ARRAYS_ALONE] if len(operands) > 1 else ():
            yield Case(tile + 2, offset=operand.side, only=operand.name)
            yield Case(tile + 2, odd=operand.side, only=operand.name)
    wide = max(2 * tile + 32, period)  # so that each of the special columns is met
    yield Case(wide, other_values=True)
    for in_place in (False, True) if function.overwrites else (False,):
        yield Case(wide, non_finite=True, in_place=in_place)
        yield Case(tile + 1, align=1, non_finite=True, in_place=in_place)
    if function.has_indices:
        yield Case(wide, indices="stray")
        yield Case(wide + 1, align=1, indices="stray", non_finite=True)
        yield Case(tile + 1, indices="empty")
    if function.overwrites:
        yield Case(2 * tile + 1, offset="c", in_place=True)
        # Blocks that share a tile may run at different times, and overwrite each other's input.
        yield Case(min(_MANY_TILES * tile + 1, launch.max_n), in_place=True)
