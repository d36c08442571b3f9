"""Everything that the skinny template prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from autoptx.integers import round_up
from autoptx.plan.kernel_plan import Grid, Plan
from autoptx.plan.ops import Permute, RegisterFile, Registers
from autoptx.plan.skinny.candidate import MOST_ROWS, Shape, SkinnyCandidate
from autoptx.plan.units import packing
from autoptx.plan.units.base import LaneBits
from autoptx.plan.units.instructions import Mma, tensor_arithmetic
from autoptx.plan.units.tensor import pack_along_k
from autoptx.plan.units.warp_tile import TILE_COLUMNS, TILE_ROWS
from autoptx.problem import Problem
from autoptx.tables import Table
from autoptx.target import Target


@dataclass(frozen=True)
class _Operands:
    """Makes the table of A's operands, or that of their metadata."""

    instruction: Mma
    shape: tuple[int, int]
    b_run: int
    is_metadata: bool = False

    def __call__(self, problem: Problem) -> bytes:
        values, nibbles = packing.pack(problem, self.instruction, self.shape, b_run=self.b_run)
        if self.is_metadata and nibbles is not None:
            return packing.metadata(nibbles, self.instruction).tobytes()
        return packing.fragments(values, self.instruction).tobytes()


class ReadB(NamedTuple):
    line: int
    place: int
    registers: Registers


class SkinnyPlan(Plan):
    """`a[step][row tile]` and `b_operands[step][column tile]` are the registers of one round."""

    template = "skinny/kernel.mako"
    candidate: SkinnyCandidate

    def __init__(self, problem: Problem, target: Target, candidate: SkinnyCandidate) -> None:
        super().__init__(problem, target, candidate)
        self.shape = shape = Shape(problem, target, candidate)
        self.instruction = shape.instruction
        self.arithmetic, self.k_parts = tensor_arithmetic(problem.dtype), shape.k_parts
        self.b = self.in_global(problem.signature.b, shape.piece_bytes)
        self.c = self.in_global(problem.signature.c, shape.partials.width * problem.dtype.c.size)
        self.step_bytes = 32 * 4 * shape.word_size
        self.tables = self._tables()
        self.grid = Grid(
            threads=shape.threads,
            shared_bytes=shape.partials.size,
            tile_columns=candidate.columns,
            blocks_per_tile=shape.row_blocks * candidate.cluster,
            cluster=candidate.cluster,
            resident_blocks=shape.resident_blocks,
        )

        self.file = RegisterFile("%x")
        steps = range(shape.round_steps)
        self.a = [[self.file.take(4) for _ in range(shape.tile.row_tiles)] for _ in steps]
        self.b_reads: list[ReadB] = []
        self.b_permutes: list[Permute] = []
        by_tile = self._read_rows() if problem.layout == "row" else self._read_columns()
        self.b_operands = [
            [words[step * shape.b_words :][: shape.b_words] for words in by_tile] for step in steps
        ]

    def names(self) -> dict[str, Any]:
        return {"shape": self.shape, "tile": self.shape.tile}

    def ptx_needs(self) -> Sequence[tuple[int, int]]:
        # 7.4 has L1::no_allocate, and 8.0 the relaxed cluster barrier.
        own = (8, 0) if self.candidate.cluster > 1 else (7, 4)
        return [own, self.instruction.ptx_version_on(self.target.sm)]

    @property
    def lane_column(self) -> LaneBits:
        """The first column of B that a lane reads, as `WarpTile.column` orders them."""
        shift = self.shape.tile.column_run.bit_length() - 1
        return ((3, 2, shift), (2, 1, shift + 2)) if shift else ((2, 3, 0),)

    def _tables(self) -> list[Table]:
        shape, instruction = self.shape, self.instruction
        padded = round_up(self.problem.m, MOST_ROWS), shape.padded_steps * instruction.k
        tiles = padded[0] // TILE_ROWS * shape.padded_steps
        makers = [("fragments", tiles * self.step_bytes, False)]
        if instruction.sparse:
            makers.append(("metadata", tiles // instruction.selectors * 32 * 4, True))
        return [
            Table(
                name, size, _Operands(instruction, padded, shape.b_run, is_metadata), alignment=128
            )
            for name, size, is_metadata in makers
        ]

    def _read_rows(self) -> list[list[str]]:
        """Read a round of row-major B. Returns the words of each column tile, in order of k."""
        shape, tile, packed = self.shape, self.shape.tile, self.instruction.per_register
        words = range(shape.round_steps * shape.b_words)
        lines = [4 * packed * word + element for word in words for element in range(packed)]
        by_tile: list[list[str]] = []
        for place in range(0, tile.columns, TILE_COLUMNS * tile.column_run):
            rows = [self.file.take(max(1, shape.piece_bytes // shape.word_size)) for _ in lines]
            self.b_reads += map(ReadB, lines, [place] * len(lines), rows)
            permutes, columns = pack_along_k(rows, packed, self.file)
            self.b_permutes += permutes
            by_tile += ([row[index] for row in columns] for index in range(tile.column_run))
        return by_tile

    def _read_columns(self) -> list[list[str]]:
        """Read a round of column-major B. Returns the words of each column tile, in order of k."""
        shape, packed = self.shape, self.instruction.per_register
        by_tile = []
        for line in range(0, shape.tile.columns, TILE_COLUMNS):
            words = self.file.take(shape.round_steps * shape.b_words)
            for first in range(0, len(words), shape.b_run):
                self.b_reads.append(ReadB(line, 4 * packed * first, words[first:][: shape.b_run]))
            by_tile.append(words)
        return by_tile
