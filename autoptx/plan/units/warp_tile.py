"""The sums that one warp holds in a tiled product, and where in C each of them belongs.

A warp tile is `row_tiles` x `column_tiles` tensor-core results of 16 x 8. Lane 4g + t holds four
sums of each: rows g and g + 8, in columns 2t and 2t + 1. Those are the instruction's rows and
columns. Which of C's they stand for is free, and is chosen so that a lane's sums lie side by side.

In C, and in shared memory, a *line* is a row in the row-major layout and a column in the other.
A *place* counts elements along a line.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autoptx.plan.ops import Add, Clear, MultiplyTile, Op, RegisterFile, Registers
from autoptx.plan.repair import Sums
from autoptx.plan.units.instructions import Mma
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

TILE_ROWS, TILE_COLUMNS = 16, 8
TF32_PARTS = (0, 1), (1, 0), (0, 0)  # of A and of B in the products of 3xTF32, where 1 is the low
_NARROW_F64 = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"  # all that sm_80 has
_PARTS_IN_FLIGHT = 16  # reads of partial sums, for each thread


class Run(NamedTuple):
    """Sums that a lane moves at once, from a line and a place that count from the lane's first."""

    line: int
    place: int
    sums: list[str]


def sums_of(runs: Sequence[Run]) -> Sums:
    """Their offsets count lines, and then places."""
    return Sums.at(
        [((run.line, run.place + i), total) for run in runs for i, total in enumerate(run.sums)]
    )


class Step(NamedTuple):
    """The operands of one mma. Each has one part or, with 3xTF32, the high and then the low."""

    a: Sequence[Registers]
    b: Sequence[Registers]
    metadata: tuple[str, int] | None


def multiply(
    problem: Problem, target: Target, mma: Mma, sums: Registers, steps: Sequence[Step]
) -> list[Op]:
    """Adds the products of some steps to one result."""

    def product(totals: Registers, step: Step, a_part: int, b_part: int) -> list[Op]:
        a, b = step.a[a_part], step.b[b_part]
        if target.sm >= mma.min_sm:
            return [MultiplyTile(mma.opcode(*mma.types(problem)), totals, a, b, step.metadata)]
        return [
            MultiplyTile(_NARROW_F64, totals[2 * half :][:2], [a[2 * depth + half]], [b[depth]])
            for depth in (0, 1)
            for half in (0, 1)
        ]

    if problem.dtype.name != "f32":
        return [op for step in steps for op in product(sums, step, 0, 0)]
    # Tensor cores truncate, so the steps are summed in their own window, the small parts first.
    window = [f"%window{index}" for index in range(len(sums))]
    products = (
        op for parts in TF32_PARTS for step in steps for op in product(window, step, *parts)
    )
    return [Clear(window), *products, Add(sums, window)]


@dataclass(frozen=True)
class WarpTile:
    """`row_run` of a lane's rows are neighbours in C, and so are `column_run` of its columns.

    Rows are ordered by how A is packed. Columns are ordered by how B is read: with a run of r > 1,
    r results share 8r columns, and lane t has r of them from rt and r from r(t + 4).
    """

    problem: Problem
    row_tiles: int
    column_tiles: int
    row_run: int = 1
    column_run: int = 1

    @property
    def rows(self) -> int:
        return TILE_ROWS * self.row_tiles

    @property
    def columns(self) -> int:
        return TILE_COLUMNS * self.column_tiles

    @property
    def words(self) -> int:
        """The sums in each lane."""
        return 4 * self.row_tiles * self.column_tiles

    def sums(self, row_tile: int, column_tile: int) -> list[str]:
        first = 4 * (row_tile * self.column_tiles + column_tile)
        return [f"%sum{first + index}" for index in range(4)]

    def row(self, row_tile: int, row: int) -> int:
        """The row of C, from the warp's first, for a row of the instruction."""
        half, g = divmod(row, 8)
        run, within = divmod(2 * row_tile + half, self.row_run)
        return (8 * run + g) * self.row_run + within

    def column(self, column_tile: int, column: int) -> int:
        """The column of C, from the warp's first, for a column of the instruction."""
        if self.column_run == 1:
            return TILE_COLUMNS * column_tile + column
        run, within = divmod(column_tile, self.column_run)
        return (8 * run + column // 2 + 4 * (column % 2)) * self.column_run + within

    @property
    def exchanges(self) -> bool:
        """Whether the lanes of a quad swap 16-bit results, so that each writes 16 bytes, not 4."""
        narrow_rows = self.problem.layout == "row" and self.problem.dtype.c.size == 2
        return narrow_rows and self.column_run == 1 and self.column_tiles % 4 == 0

    def runs(self, element_bytes: int) -> list[Run]:
        """All of lane 0's sums, line by line, in the longest vectors that they allow."""
        by_row = self.problem.layout == "row"
        held = {}
        for row_tile in range(self.row_tiles):
            for column_tile in range(self.column_tiles):
                for index, register in enumerate(self.sums(row_tile, column_tile)):
                    at = self.row(row_tile, 8 * (index // 2)), self.column(column_tile, index % 2)
                    held[at if by_row else at[::-1]] = register
        run = self.column(0, 2) if by_row else self.row_run
        width = min(run, VECTOR_BYTES // element_bytes)
        return [
            Run(line, place, [held[line, place + index] for index in range(width)])
            for line, place in sorted(held)
            if place % width == 0
        ]

    def c_runs(self) -> list[Run]:
        """Those that go to C. If the lanes exchange, each lists the sums that the lane gives."""
        pairs = self.runs(self.problem.dtype.c.size)
        if not self.exchanges:
            return pairs
        return [
            pairs[first]._replace(sums=[s for pair in pairs[first : first + 4] for s in pair.sums])
            for first in range(0, len(pairs), 4)
        ]


class PartialSums:
    """`parts` copies of a block's tile in shared memory, which `threads` threads add up.

    With a `cluster` of several blocks, the blocks' totals are then added up in turn.
    """

    def __init__(
        self, problem: Problem, rows: int, columns: int, parts: int, threads: int, cluster: int
    ) -> None:
        self.rows, self.parts, self.threads, self.cluster = rows, parts, threads, cluster
        self.lines, length = (rows, columns) if problem.layout == "row" else (columns, rows)
        self.width = VECTOR_BYTES // problem.dtype.accumulator.size  # sums that are added at once
        self.across = length // self.width  # threads that share a line
        self.pitch = (self.across + 1) * VECTOR_BYTES  # so that lines begin in different banks
        self.part_bytes = self.lines * self.pitch
        self.size = parts * self.part_bytes

    def batches(self, lines: range, parts: int) -> Iterator[list[Run]]:
        """A thread's lines, so many at a time that the reads of all their parts are in flight."""
        count = max(1, _PARTS_IN_FLIGHT // parts)
        for first in range(0, len(lines), count):
            file = RegisterFile("%term")
            yield [Run(line, 0, file.take(self.width)) for line in lines[first : first + count]]
