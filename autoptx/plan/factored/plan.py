"""One factored kernel, worked out down to its registers and addresses."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from autoptx.matrix.constant import ConstantMatrix
from autoptx.matrix.kronecker import Factoring
from autoptx.plan.addressing import Access, GlobalMatrix
from autoptx.plan.algorithm import Unfit
from autoptx.plan.factored.banks import best_layout, lane_order
from autoptx.plan.factored.candidate import FactoredCandidate
from autoptx.plan.factored.layout import COLUMN
from autoptx.plan.factored.schedule import Box, Home, Sweep
from autoptx.plan.factored.space import Resources
from autoptx.plan.factored.sums import mixed_pattern, total
from autoptx.plan.kernel_plan import Grid, Plan, Ring
from autoptx.plan.occupancy import LINE_BYTES, shared_limit
from autoptx.plan.ops import RegisterFile, Registers
from autoptx.plan.pointwise import Instruction, lower
from autoptx.plan.repair import Sums
from autoptx.problem.graph import Node, named
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

_COPIED_AT_ONCE = 8  # elements, by a thread that copies between packed columns


class Piece(NamedTuple):
    """An `access` to a `line` of B or C, or one at an `offset` in shared memory."""

    line: int
    offset: int
    registers: Registers
    access: Access | None = None


class Line(NamedTuple):
    """A thread's line of a box. It begins at `start` plus each index times its stride.

    Those count bytes in shared memory. In B and C they count rows, and leave out the column.
    """

    operand: GlobalMatrix | None  # None in shared memory
    start: int
    strides: list[tuple[str, int]]
    pieces: list[Piece]


class Result(NamedTuple):
    line: Line
    is_scaled: bool  # by alpha, with beta times `old` added
    old: Line | None
    tested: Sums | None  # their offsets count rows and columns
    row_strides: list[tuple[str, int]]  # of C, for each index


class Loop(NamedTuple):
    """The code of a sweep. The threads take its items in turn."""

    waits: bool
    items: int
    indices: list[tuple[str, int]]  # the registers that an item's number is cut into, with extents
    column_step: int
    sources: list[Line]
    instructions: list[Instruction]
    results: list[Result]


class Body(NamedTuple):
    """The code for a tile. A ragged one has fewer columns than it could, or is not aligned."""

    is_ragged: bool
    loads: list[Loop]
    sweeps: list[Loop]
    stores: list[Loop]


class BulkCopy(NamedTuple):
    """A column-major tile in `runs` of `size` bytes, `stride` apart in shared memory."""

    operand: GlobalMatrix
    start: int
    runs: int
    size: int
    stride: int
    is_packed: bool  # all columns are one run, so they may have no gaps between them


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

        has_bulk = target.sm >= 90 and not layout.is_row_major
        self.bulk_load = self._bulk_copy(self.b, "in") if has_bulk and candidate.copies_b else None
        # Old values, and a function's own, are found from an entry's place in C.
        work = problem.pointwise
        needs_place = problem.old_arrays or work.stores or work.row_values
        stores_in_bulk = has_bulk and candidate.copies_c and not needs_place
        self.bulk_store = self._bulk_copy(self.c, "out") if stores_in_bulk else None
        self.ring = Ring(layout.mbarrier, stages=1, fillers=1)
        self.multiplies_zeros = _mixes_in_other_rows(factoring, problem.rounded)
        self.value_registers = 0
        self.whole, self.ragged = (self._body(candidate.width, flag) for flag in (False, True))

    def ptx_needs(self) -> Sequence[tuple[int, int]]:
        uses_bulk = bool(self.bulk_load or self.bulk_store)
        return [(8, 0)] * uses_bulk + [(7, 4)] * bool(self.b_hint)

    def _bulk_copy(self, operand: GlobalMatrix, space: str) -> BulkCopy | None:
        layout = self._layout
        start = layout.starts[space] * layout.size
        length, stride = (
            layout.column_strides[name] * layout.size for name in (operand.name, space)
        )
        if stride > length:
            return BulkCopy(operand, start, layout.columns, length, stride, False)
        size = layout.columns * length
        return None if size % VECTOR_BYTES else BulkCopy(operand, start, 1, size, size, True)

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
        layout, file, axis = self._layout, RegisterFile("%v"), sweep.axis

        def new_line(box: Box) -> list[Registers]:
            return [file.take(width) for _ in range(box.shape[axis])]

        sources = {box: new_line(box) for box in sweep.sources}
        points = {box: [named(point[0]) for point in line] for box, line in sources.items()}
        results, totals = [], list[tuple[Node, Registers]]()
        for box in sweep.results:
            line, old = new_line(box), None
            nodes = total([(factor, points[source]) for factor, source in box.parts])
            totals += zip(nodes, line, strict=True)
            if box.home.space == "c" and self.problem.old_arrays:
                old = self._old_line(box, axis, new_line(box), file)
            results.append(self._result(box, axis, line, old, is_copy))
        inputs = {point[0]: point for line in sources.values() for point in line}
        instructions = lower(totals, inputs, self.problem.dtype.accumulator, file)
        self.value_registers = max(self.value_registers, file.used)

        extents = layout.extents(sweep, width)
        order = (1, COLUMN) if is_copy and not layout.is_row_major else None
        return Loop(
            sweep.waits,
            math.prod(extents.values()),
            [(_index(each), extents[each]) for each in order or lane_order(layout, sweep, width)],
            layout.column_steps(width)[0],
            [self._line(box, axis, line) for box, line in sources.items()],
            instructions,
            results,
        )

    def _old_line(self, box: Box, axis: int, points: list[Registers], file: RegisterFile) -> Line:
        """Each piece has the registers of one old array after those of another."""
        line, others = self._line(box, axis, points), self.problem.old_arrays - 1
        pieces = [
            piece._replace(registers=[*piece.registers, *file.take(others * len(piece.registers))])
            for piece in line.pieces
        ]
        return line._replace(pieces=pieces)

    def _result(
        self, box: Box, axis: int, points: list[Registers], old: Line | None, is_copy: bool
    ) -> Result:
        """The sums are tested in the sweep that finishes them, wherever that puts them."""
        tested, (space, number) = None, box.home
        start, strides = self._layout.place(replace(box, home=Home("c", number)))
        if space in ("c", "out") and not is_copy:
            spacing = self._layout.column_steps(len(points[0]))[1]
            tested = Sums.at(
                [
                    ((start + row * strides[axis], column * spacing), register)
                    for row, point in enumerate(points)
                    for column, register in enumerate(point)
                ]
            )
        others = [(_index(x), strides[x]) for x in range(len(box.shape)) if x != axis]
        # A bulk store cannot scale, so the sweeps before it do.
        is_scaled = space == ("out" if self.bulk_store else "c")
        return Result(self._line(box, axis, points), is_scaled, old, tested, others)

    def _line(self, box: Box, axis: int, points: list[Registers]) -> Line:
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
            operand, pieces = getattr(self, box.home.space), []
            for row, column, run in runs:
                line, place = operand.line_first(row, column)
                pieces.append(
                    Piece(line, 0, run, Access(place, len(run), is_down=not operand.is_by_row))
                )
            return Line(operand, start, [(_index(x), strides[x]) for x in others], pieces)
        pieces = [
            Piece(0, (row + column * strides[COLUMN]) * size, run) for row, column, run in runs
        ]
        steps = [(_index(other), strides[other] * size) for other in (*others, COLUMN)]
        return Line(None, start * size, steps, pieces)


@lru_cache(4)
def _mixes_in_other_rows(factoring: Factoring, a: ConstantMatrix) -> bool:
    """Whether any entry of C is computed from a row of B that A has a zero for."""
    used = factoring.map(mixed_pattern).rows(np.arange(a.shape[0]))
    return bool(used[a.dense() == 0].any())


def _index(axis: int) -> str:
    return "%item_column" if axis == COLUMN else f"%index{axis}"
