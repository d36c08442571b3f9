"""Verifies and times anything that computes a problem's product on a GPU."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from autoptx.cache.reader import RUNTIME, Launch
from autoptx.config import read_config
from autoptx.dtypes import F64, Element, Matrix
from autoptx.gpu.buffers import Case, Operands, Placement
from autoptx.gpu.device import Device, LoadedKernel
from autoptx.gpu.late_copy import copy_late
from autoptx.gpu.pattern import PERIOD, Checker, Table, fill, upload_table
from autoptx.gpu.timing import graph_of, time_apart, time_each, time_in_turn
from autoptx.kernel import Arithmetic
from autoptx.measure.accuracy import AccuracyProbe, make_accuracy_probe
from autoptx.measure.reference import Reference, make_reference
from autoptx.problem import Problem

# Puts one product on `device.stream`: a LoadedKernel, a Cublas, or any function of your own.
Launcher = Callable[[Operands], object]

_L2_MULTIPLE = 4
_SPARE_BYTES = 1 << 30  # the most that is spent on rotating sets, or on making blocks loop
_LAPS = 5  # more tiles for each block than any pipeline has stages


@dataclass(frozen=True)
class Verdict:
    """The largest error as a share of its bound and, if that is above 1, what is wrong."""

    error: float
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.error <= 1


@dataclass(frozen=True)
class Effort:
    """How long to measure: `rounds` replays of a graph that runs for about `graph_seconds`."""

    rounds: int
    graph_seconds: float
    max_launches: int


QUICK = Effort(**read_config("search")["quick"])
THOROUGH = Effort(**read_config("search")["thorough"])


class Bench:
    """One problem on one device. Every call fills the device's arena afresh."""

    def __init__(self, device: Device, problem: Problem) -> None:
        self.device, self.problem = device, problem
        self._checker = Checker(device)
        self._data: dict[float | None, _Data] = {}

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
        return self._compare(launcher, cases, lambda data: data.tables(arithmetic, k_parts))

    def check_awkward(self, kernel: LoadedKernel) -> Verdict:
        """Verify at the sizes, alignments and launches that take a kernel off its main path."""
        limit = min(_SPARE_BYTES, self.device.arena_limit())
        cases = awkward_cases(self.problem, kernel.kernel.launch, limit)
        verdict = self.verify(kernel, *cases)
        if verdict.ok and self.problem.single_kernel:
            same = self._check_same_bits(kernel, [c for c in cases if c.runtime_beta is None])
            if not same.ok:
                return Verdict(math.inf, f"the bits depend on n or position: {same.detail}")
        if verdict.ok and kernel.kernel.launch.dependent_launch:
            early = self._check_dependent_launch(kernel)
            if not early.ok:
                return Verdict(early.error, f"in a dependent launch, {early.detail}")
        return verdict

    def check_accuracy(self, launcher: Launcher) -> Verdict:
        """Hold an f32 product to the limit on its RMS error. Other types have no such limit."""
        if self.problem.dtype.name != "f32":
            return Verdict(0.0)
        probe, data = self._probe
        result = self._run_one_period(launcher, data)
        share = probe.share(result)
        return Verdict(share, probe.describe(result) if share > 1 else "")

    def time(
        self,
        launchers: Sequence[Launcher],
        n: int,
        align: int = 16,
        effort: Effort = THOROUGH,
        give_up_seconds: float = math.inf,
        apart: bool = False,
    ) -> list[float]:
        """The seconds for one launch of each, timed in turn, with B and C never found in L2.

        If single launches of all take longer than `give_up_seconds`, their times are returned.
        For dependent launch, pass `partial(kernel, dependent=True)`. Launchers from different
        libraries are timed `apart`, or one would gain from how another has left L2.
        """
        device, l2 = self.device, self.device.card.l2_bytes
        single = Placement(self.problem, Case(n, align))
        wanted = math.ceil(_L2_MULTIPLE * l2 / (self.problem.bytes_per_column * n * single.batch))
        sets = max(1, min(wanted, effort.max_launches, _SPARE_BYTES // single.size))
        placement = Placement(self.problem, single.case, sets)
        # If the sets are too small to push each other out of L2, a copy does so between replays.
        sweep = _L2_MULTIPLE // 2 * l2 if sets < wanted else 0
        arena = device.arena(placement.size + 2 * sweep)
        scratch = arena + placement.size
        before = partial(device.copy, scratch + sweep, scratch, sweep) if sweep else None
        operands = self._fill(arena, placement)

        # Twice each, as the host may stall between an event and its launch.
        twice = time_each(device, [partial(each, operands[0]) for each in launchers] * 2)
        rough = list(map(min, twice[: len(launchers)], twice[len(launchers) :]))
        if min(rough) > give_up_seconds:
            return rough
        launches = min(effort.max_launches, effort.graph_seconds / min(rough))
        laps = max(1, round(launches / sets))
        sequence = operands[: math.ceil(launches)] if sweep else operands * laps
        with ExitStack() as stack:
            replays = [
                stack.enter_context(graph_of(device, partial(_launch_all, launcher, sequence)))
                for launcher in launchers
            ]
            seconds = (time_apart if apart else time_in_turn)(
                device, replays, effort.rounds, before
            )
        return [total / len(sequence) for total in seconds]

    def largest_n(self, n: int, align: int = 16) -> int:
        """`n`, or the largest size below it whose buffers fit the device; 0 if none does."""
        room = self.device.arena_limit() - _L2_MULTIPLE * self.device.card.l2_bytes
        return bisect_right(
            range(1, n + 1), room, key=lambda size: Placement(self.problem, Case(size, align)).size
        )

    def _compare(
        self,
        launcher: Launcher,
        cases: Sequence[int | Case],
        tables: Callable[["_Data"], tuple[Table, Table]],
    ) -> Verdict:
        placements = [
            Placement(self.problem, case if isinstance(case, Case) else Case(case))
            for case in cases
        ]
        arena = self.device.arena(max(placement.size for placement in placements))
        self._checker.reset()
        for placement in placements:
            launcher(self._fill(arena, placement)[0])
            self._checker.queue(arena, placement, *tables(self._data_for(placement.case)))
        return Verdict(*self._checker.collect())

    def _check_same_bits(self, kernel: LoadedKernel, cases: Sequence[Case]) -> Verdict:
        """Take the kernel's own result for one period as the only right answer."""
        data = self._data_for(Case(PERIOD))
        result = self._run_one_period(kernel, data)
        tables = data.upload(result, F64), data.upload(np.zeros_like(result), F64)
        return self._compare(kernel, cases, lambda _: tables)

    def _check_dependent_launch(self, kernel: LoadedKernel) -> Verdict:
        """Start the kernel while B and C are still poison, behind one that writes them late."""
        launch = kernel.kernel.launch
        n = min(2 * launch.tile_columns + 1, launch.max_n)
        placements = [Placement(self.problem, case) for case in (Case(n), Case(n, offset="bc"))]
        size = max(placement.size for placement in placements)
        arena, data = self.device.arena(2 * size), self._data_for(Case(n))
        tables = data.tables(kernel.kernel.arithmetic, kernel.kernel.k_parts)
        self._checker.reset()
        for placement in placements:
            (operands,) = placement.operands(arena, data.reference.alpha, data.reference.beta)
            fill(self.device, arena, placement, None, None)
            fill(self.device, arena + size, placement, data.b, data.c)
            copy_late(self.device, arena, arena + size, placement.size)
            kernel(operands, dependent=True)
            self._checker.queue(arena, placement, *tables)
        return Verdict(*self._checker.collect())

    def _run_one_period(self, launcher: Launcher, data: "_Data") -> Matrix:
        """C as the launcher computes it from the columns of `data`."""
        placement, element = Placement(self.problem, Case(PERIOD)), self.problem.dtype.c
        operands = self._fill(self.device.arena(placement.size), placement, data)[0]
        launcher(operands)
        parts = []
        for region, buffer in zip(placement.c, operands.c, strict=True):
            stored = self.device.download(buffer.address, region.lines * region.ld, element.storage)
            lines = element.decode(stored).reshape(region.lines, region.ld)[:, : region.length]
            parts.append(lines if self.problem.layout == "row" else lines.T)
        return np.vstack(parts)

    @cached_property
    def _probe(self) -> tuple[AccuracyProbe, "_Data"]:
        probe = make_accuracy_probe(self.problem, PERIOD)
        return probe, _Data(self.device, probe.reference)

    def _fill(
        self, arena: int, placement: Placement, data: "_Data | None" = None
    ) -> list[Operands]:
        data = data or self._data_for(placement.case)
        fill(self.device, arena, placement, data.b, data.c)
        return placement.operands(arena, data.reference.alpha, data.reference.beta)

    def _data_for(self, case: Case) -> "_Data":
        if case.runtime_beta not in self._data:
            reference = make_reference(self.problem, PERIOD, runtime_beta=case.runtime_beta)
            self._data[case.runtime_beta] = _Data(self.device, reference)
        return self._data[case.runtime_beta]


class _Data:
    """A reference product on the device."""

    def __init__(self, device: Device, reference: Reference) -> None:
        self._device, self.reference = device, reference
        dtype = reference.problem.dtype
        self.b = self.upload(reference.b, dtype.b)
        self.c = self.upload(reference.c, dtype.c) if reference.beta else None
        self._expected = self.upload(reference.expected, F64)
        self._bounds: dict[tuple[Arithmetic, int], Table] = {}

    def upload(self, values: Matrix, element: Element) -> Table:
        return upload_table(self._device, values, element, self.reference.problem.layout)

    def tables(self, arithmetic: Arithmetic, k_parts: int) -> tuple[Table, Table]:
        """The expected C, and the bound on the error of each entry."""
        key = arithmetic, k_parts
        if key not in self._bounds:
            self._bounds[key] = self.upload(self.reference.bound(*key), F64)
        return self._expected, self._bounds[key]


def awkward_cases(problem: Problem, launch: Launch, byte_limit: int) -> list[Case]:
    tile = launch.tile_columns
    cases = [Case(n, padded=True) for n in (1, tile - 1, tile, tile + 1, 3 * tile + 5)]
    cases += [
        Case(33, align=1),
        Case(2 * tile + 3, odd="b"),
        Case(2 * tile + 2, odd="c"),
        Case(2 * tile, offset="b"),
        Case(2 * tile + 1, offset="c"),
    ]
    if problem.batch:
        cases.append(Case(2 * tile, odd_stride=True))
    if problem.beta == RUNTIME:
        cases.append(Case(tile + 1, runtime_beta=0.0))
    # The grid of a persistent kernel covers one lap of columns, and its blocks loop over the rest.
    lap = tile * launch.max_tiles
    if laps := min(_LAPS, byte_limit // Placement(problem, Case(lap + tile + 1)).size):
        cases += [Case(laps * lap + tile + 1), Case(lap + tile + 1, align=1)]
    return [case for case in cases if 1 <= case.n <= launch.max_n]


def _launch_all(launcher: Launcher, sequence: Sequence[Operands]) -> None:
    for operands in sequence:
        launcher(operands)
