"""Where each point of a tile lies in memory, and which lines and columns a thread takes."""

import math
from typing import NamedTuple

from autoptx.integers import round_up
from autoptx.plan.factored.schedule import Box, Schedule, Sweep
from autoptx.plan.occupancy import LINE_BYTES, MBARRIER_BYTES
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem

COLUMN = -1  # the axis across a tile's columns


class Padding(NamedTuple):
    """Unused points in shared memory, which keep the lanes of a warp in different banks."""

    line: int = 0  # after each line of a work buffer
    plane: int = 0
    box: int = 0
    b_column: int = 0  # after each column of the copy of B
    c_column: int = 0


class Place(NamedTuple):
    """A box's first element, and the elements from a point to the next along each axis.

    In global memory they count rows, and the stride of `COLUMN` is that of packed columns.
    """

    start: int
    strides: tuple[int, ...]


class Layout:
    """Shared memory holds the copies of B and of C, then the work buffers, then an mbarrier.

    Like global memory, it has the columns innermost for a row-major problem, and else outermost.
    """

    def __init__(
        self, problem: Problem, schedule: Schedule, columns: int, padding: Padding
    ) -> None:
        self.schedule, self.columns, self.padding = schedule, columns, padding
        self.size = problem.dtype.accumulator.size
        self.is_row_major = problem.layout == "row"
        self.column_strides = {
            "b": problem.k,
            "c": problem.m,
            "in": problem.k + padding.b_column,
            "out": problem.m + padding.c_column,
        }
        strides = [columns if self.is_row_major else 1]
        gaps = *(padding.line, padding.plane)[: len(schedule.work_shape) - 1], padding.box
        for extent, gap in zip(schedule.work_shape[::-1], gaps, strict=True):
            strides.append(extent * strides[-1] + gap * strides[0])
        box = strides.pop()
        self._work_strides = (*strides[::-1], 1 if self.is_row_major else box)
        self._work_size = self._aligned(box if self.is_row_major else box * columns)

        has_in = bool(schedule.loads) and not self.is_row_major
        in_size = self._aligned(columns * self.column_strides["in"] * has_in)
        out_size = self._aligned(columns * self.column_strides["out"] * bool(schedule.stores))
        self.starts = {"b": 0, "c": 0, "in": 0, "out": 0 if schedule.out_replaces_in else in_size}
        self.starts["work"] = max(in_size, self.starts["out"] + out_size)
        self.mbarrier = self.size * (self.starts["work"] + schedule.work_buffers * self._work_size)
        self.shared_bytes = self.mbarrier + MBARRIER_BYTES * has_in

    def _aligned(self, elements: int) -> int:
        return round_up(elements, LINE_BYTES // self.size)

    def place(self, box: Box) -> Place:
        space, number = box.home
        if space == "work":
            return Place(self.starts[space] + number * self._work_size, self._work_strides)
        packed = (math.prod(box.shape[axis + 1 :]) for axis in range(len(box.shape)))
        start = self.starts[space] + number * math.prod(box.shape)
        return Place(start, (*packed, self.column_strides[space]))

    def extents(self, sweep: Sweep, width: int) -> dict[int, int]:
        """The items of work along each axis. An item is one line in each of `width` columns."""
        return sweep.extents | {COLUMN: self.columns // width}

    def column_steps(self, width: int) -> tuple[int, int]:
        """The columns from one item to the next, and from one column of an item to the next."""
        return (width, 1) if self.is_row_major else (1, self.columns // width)

    def vector(self, box: Box, axis: int, width: int) -> int:
        """The elements in one access: columns if row-major, or else points of a line."""
        if self.is_row_major:
            return width
        start, strides = self.place(box)
        if box.home.space in ("b", "c") or axis != len(box.shape) - 1:
            return 1
        others = (*strides[:axis], strides[COLUMN])
        return math.gcd(VECTOR_BYTES // self.size, start, box.shape[axis], *others)
