"""One factored kernel, worked out down to its registers and addresses."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from autoptx.integers import round_up
from autoptx.kernel import VECTOR_BYTES
from autoptx.matrix.kronecker import Factoring
from autoptx.plan.algorithm import Unfit
from autoptx.plan.factored.banks import best_layout, lane_order
from autoptx.plan.factored.candidate import FactoredCandidate
from autoptx.plan.factored.layout import COLUMN
from autoptx.plan.factored.schedule import Box, Sweep
from autoptx.plan.factored.space import Resources
from autoptx.plan.factored.sums import Operation, Point, Sums
from autoptx.plan.kernel_plan import Grid, Plan
from autoptx.plan.occupancy import LINE_BYTES, shared_limit
from autoptx.problem import Problem
from autoptx.target import Target

_PREFETCHED_ROW_BYTES = 1024
_PREFETCH_DISTANCE_BYTES = 4 << 20  # of B: a few latencies of memory, and a small part of L2
_COPIED_AT_ONCE = 8  # elements, by a thread that copies between packed columns


class Piece(NamedTuple):
    """One load or store, at so many leading dimensions and bytes from the start of a line."""

    pitches: int
    offset: int
    registers: tuple[str, ...]


class Line(NamedTuple):
    """A thread's line of a box. It begins at `start` plus each index times its stride.

    Those count bytes in shared memory. In B and C they count rows, and leave out the column.
    """

    space: str  # b, c or shared
    start: int
    strides: list[tuple[str, int]]
    pieces: list[Piece]


class Result(NamedTuple):
    line: Line
    is_scaled: bool  # by alpha, with beta times `old` added
    old: Line | None


class Loop(NamedTuple):
    """The code of a sweep. The threads take its items in turn."""

    waits: bool
    items: int
    indices: list[tuple[str, int]]  # the registers that an item's number is cut into, with extents
    column_step: int
    sources: list[Line]
    operations: list[Operation]
    results: list[Result]


class Body(NamedTuple):
    """The code for a tile. A ragged one has fewer columns than it could, or is not aligned."""

    is_ragged: bool
    loads: list[Loop]
    sweeps: list[Loop]
    stores: list[Loop]


class BulkCopy(NamedTuple):
    """A column-major tile in `runs` of `size` bytes, `stride` apart in shared memory."""

    side: str
    start: int
    runs: int
    size: int
    stride: int
    packed_pitch: int | None  # the pitch that it needs, if all columns are one run


class Prefetch(NamedTuple):
    """Groups of `blocks` blocks share out the rows of B for the group `ahead` columns later.

    Each row is then one wide request to memory, however narrow a tile is.
    """

    blocks: int
    ahead: int


class FactoredPlan(Plan):
    template = "factored/kernel.mako"
    arithmetic = "factored"
    k_parts = 1
    tables = ()

    def __init__(
        self, problem: Problem, target: Target, candidate: FactoredCandidate, factoring: Factoring
    ) -> None:
        super().__init__(problem, target, candidate)
        resources = Resources(problem, target, factoring, candidate)
        if not (blocks := resources.resident_blocks(candidate.threads)):
            raise Unfit(f"{candidate.name} does not fit an SM of {target.name}")
        self._layout = layout = best_layout(
            problem, factoring, candidate, shared_limit(target, blocks)
        )
        self.grid = Grid(
            candidate.threads, layout.shared_bytes, candidate.columns, resident_blocks=blocks
        )
        row_bytes = candidate.columns * layout.size
        self._vector_bytes = min(VECTOR_BYTES, row_bytes) if layout.is_row_major else layout.size
        self.b = self.in_global(problem.signature.b, self._vector_bytes)
        self.c = self.in_global(problem.signature.c, self._vector_bytes)
        # A narrow tile has L2 fetch whole lines, of which the next blocks read the rest.
        is_narrow = layout.is_row_major and row_bytes < LINE_BYTES
        self.b_hint = f".L2::{LINE_BYTES}B" if is_narrow and target.sm >= 80 else ""

        self.prefetch = None
        if candidate.prefetches:
            group = _PREFETCHED_ROW_BYTES // row_bytes
            distance = _PREFETCH_DISTANCE_BYTES // (problem.k * layout.size)
            self.prefetch = Prefetch(group, round_up(distance, group * candidate.columns))

        has_bulk = target.sm >= 90 and not layout.is_row_major
        self.bulk_load = self._bulk_copy("b", "in") if has_bulk and candidate.copies_b else None
        stores_in_bulk = has_bulk and candidate.copies_c and problem.beta == 0
        self.bulk_store = self._bulk_copy("c", "out") if stores_in_bulk else None
        self.mbarrier = layout.mbarrier
        self.value_registers = 0
        self.whole, self.ragged = (self._body(candidate.width, flag) for flag in (False, True))

    def names(self) -> dict[str, Any]:
        return {}

    def ptx_needs(self) -> Sequence[tuple[int, int]]:
        uses_bulk = any((self.bulk_load, self.bulk_store, self.prefetch))
        return [(8, 0)] * uses_bulk + [(7, 4)] * bool(self.b_hint)

    def _bulk_copy(self, side: str, space: str) -> BulkCopy | None:
        layout = self._layout
        start = layout.starts[space] * layout.size
        length, stride = (layout.column_strides[name] * layout.size for name in (side, space))
        if stride > length:
            return BulkCopy(side, start, layout.columns, length, stride, None)
        size = layout.columns * length
        return None if size % VECTOR_BYTES else BulkCopy(side, start, 1, size, size, length)

    def _body(self, width: int, is_ragged: bool) -> Body:
        schedule = self._layout.schedule

        def copies(sweeps: list[Sweep]) -> list[Loop]:
            return [self._loop(x, 1 if is_ragged else self._copy_width(x), True) for x in sweeps]

        sweeps = [self._loop(x, 1 if is_ragged else width, False) for x in schedule.sweeps]
        return Body(is_ragged, copies(schedule.loads), sweeps, copies(schedule.stores))

    def _copy_width(self, sweep: Sweep) -> int:
        if self._layout.is_row_major:
            return self._vector_bytes // self._layout.size
        columns = max(1, _COPIED_AT_ONCE // sweep.results[0].shape[sweep.axis])
        return math.gcd(self._layout.columns, 1 << columns.bit_length() - 1)

    def _loop(self, sweep: Sweep, width: int, is_copy: bool) -> Loop:
        layout, sums, axis = self._layout, Sums(width, self.number), sweep.axis
        points = {box: sums.new_line(box.shape[axis]) for box in sweep.sources}
        # A bulk store cannot scale, so the sweeps before it do.
        scaled_in = "out" if self.bulk_store else "c"
        results = []
        for box in sweep.results:
            total = sums.total([(factor, points[source]) for factor, source in box.parts])
            old = None
            if box.home.space == "c" and self.problem.beta != 0:
                old = self._line(box, axis, sums.new_line(len(total)))
            results.append(Result(self._line(box, axis, total), box.home.space == scaled_in, old))
        self.value_registers = max(self.value_registers, sums.registers)

        extents = layout.extents(sweep, width)
        order = (1, COLUMN) if is_copy and not layout.is_row_major else None
        return Loop(
            sweep.waits,
            math.prod(extents.values()),
            [(_index(each), extents[each]) for each in order or lane_order(layout, sweep, width)],
            layout.column_steps(width)[0],
            [self._line(box, axis, line) for box, line in points.items()],
            sums.operations,
            results,
        )

    def _line(self, box: Box, axis: int, points: list[Point]) -> Line:
        layout, size, width = self._layout, self._layout.size, len(points[0])
        start, strides = layout.place(box)
        if layout.is_row_major:
            runs = [(index * strides[axis], 0, point) for index, point in enumerate(points)]
        else:
            vector, spacing = layout.vector(box, axis, width), layout.column_steps(width)[1]
            runs = [
                (index * strides[axis], column * spacing, line[index : index + vector])
                for column, line in enumerate(zip(*points, strict=True))
                for index in range(0, len(points), vector)
            ]
        others = [other for other in range(len(box.shape)) if other != axis]
        if box.home.space in ("b", "c"):
            pieces = [
                Piece(row, 0, run) if layout.is_row_major else Piece(column, row * size, run)
                for row, column, run in runs
            ]
            return Line(box.home.space, start, [(_index(x), strides[x]) for x in others], pieces)
        pieces = [
            Piece(0, (row + column * strides[COLUMN]) * size, run) for row, column, run in runs
        ]
        steps = [(_index(other), strides[other] * size) for other in (*others, COLUMN)]
        return Line("shared", start * size, steps, pieces)


def _index(axis: int) -> str:
    return "%column" if axis == COLUMN else f"%index{axis}"
