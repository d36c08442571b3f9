"""The compact form: short loops that every warp runs over its own part of the tables.

In `indices` a pass is its number of rounds, then its rows of C; a round is the rows of B of
`unroll` steps. `fragments` has the tiles of each round.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.integers import ceil_div, round_up
from autoptx.matrix.tiling import PADDING
from autoptx.plan import ops
from autoptx.plan.gathered.geometry import Geometry
from autoptx.plan.gathered.steps import BlockWork, PassWork
from autoptx.plan.gathered.strips import Strips
from autoptx.plan.gathered.tables import NO_ROW, FragmentTable, IndexTable
from autoptx.plan.ops import Op, RegisterFile, Rows


def in_packets(words: NDArray[Any]) -> bytes:
    """Words that are indexed [round, word, lane], with each round filled up to whole packets."""
    each = 16 // words.itemsize
    words = np.pad(words, ((0, 0), (0, -words.shape[1] % each), (0, 0)))
    return words.reshape(-1, each, words.shape[-1]).swapaxes(1, 2).tobytes()


class CompactCode:
    """The program of every warp. A subclass makes the tables, and says where their parts begin.

    `starts` gives each role its first pass, its number of passes, and its first round.
    """

    fragments: FragmentTable
    passes_at: int
    rounds_at: int

    def __init__(self, geometry: Geometry) -> None:
        self.geometry, self.unit, mma = geometry, geometry.unit, geometry.unit.instruction
        self.held, self.unroll = geometry.outline.most_held, geometry.candidate.unroll
        self.strips = Strips(geometry)
        self.file = RegisterFile("%a")
        self._packet_words = 16 // self.unit.word_size
        words = self.unroll * self.held * self.unit.fragment_words
        self._round_words = round_up(words, self._packet_words)
        self._lanes = 32 if mma else 1
        self.round_bytes = self._round_words * self.unit.word_size * self._lanes

    def program(self) -> list[Op]:
        unit, strips, size = self.unit, self.strips, self.geometry.index_bytes
        sums = [strips.new_sums() for _ in range(self.held)]
        before: list[Op] = [ops.Clear(strip) for group in sums for strip in group]
        after = [op for group in sums for op in strips.finish(group)]
        for group in range(self.held):
            for output in unit.outputs:
                at = size * (1 + group * unit.height + output.rows[0])
                rows = Rows(table=f"%c_table+{at}", is_of_c=True)
                read, write = strips.write(sums[group], output, rows)
                before += read
                after.append(write)
        repair, is_late = strips.repair(sums, "%c_table", 1), self.geometry.repairs_in_c
        loops = ops.TableLoops(
            before,
            self._round(sums, 16 * self._lanes),
            after if is_late else repair + after,
            repair if is_late else [],
            pass_bytes=size * (1 + self.held * unit.height),
            index_bytes=size * self.unroll * unit.depth,
            fragment_bytes=self.round_bytes,
        )
        return [loops]

    def _round(self, sums: list[list[ops.Registers]], packet_bytes: int) -> list[Op]:
        unit, strips, size = self.unit, self.strips, self.unit.fragment_words
        words = self.file.take(self._round_words)
        reads: list[Op] = [
            ops.ReadA(words[first : first + self._packet_words], "global", index * packet_bytes)
            for index, first in enumerate(range(0, len(words), self._packet_words))
        ]
        work: list[Op] = []
        for step in range(self.unroll):
            places = (
                self.geometry.index_bytes * (step * unit.depth + load[0]) for load in unit.loads
            )
            loads, prepare, operands = strips.read_step(
                [Rows(table=f"%b_table+{at}") for at in places]
            )
            reads += loads
            work += prepare
            for tile, group in enumerate(sums, step * self.held):
                code, fragment = unit.prepare_a(words[tile * size : (tile + 1) * size], strips.file)
                work += code + strips.multiply(group, [(operands, fragment)])
        return reads + work


class _Pass:
    """The steps of a pass, filled up to whole rounds."""

    def __init__(self, geometry: Geometry, block: BlockWork, work: PassWork) -> None:
        self.geometry, unit, unroll = geometry, geometry.unit, geometry.candidate.unroll
        groups = [geometry.structure.groups[group] for group in work.groups]
        groups += [()] * (geometry.outline.most_held - len(groups))
        self.rows = [
            row for group in groups for row in (*group, *[NO_ROW] * (unit.height - len(group)))
        ]
        self.destinations = [
            row if row == NO_ROW else block.destination(geometry, row) for row in self.rows
        ]
        self.rounds = max(1, ceil_div(len(work.steps), unroll))
        missing = (self.rounds * unroll - len(work.steps)) * unit.depth
        sources = [source for step in work.steps for source in block.sources(geometry, step)]
        self.sources = sources + (sources[-1:] or [0]) * missing
        self.columns = [c for step in work.steps for c in step.columns] + [PADDING] * missing

    def packets(self) -> bytes:
        unit, rows = self.geometry.unit, [PADDING if row == NO_ROW else row for row in self.rows]
        gathered = self.geometry.problem.rounded.tile(rows, self.columns)
        tiles = gathered.reshape(len(rows) // unit.height, unit.height, -1, unit.depth)
        words = unit.words(tiles.transpose(2, 0, 1, 3))
        return in_packets(words.reshape(self.rounds, -1, 32 if unit.instruction else 1))


class CompactWarp(CompactCode):
    def __init__(
        self, geometry: Geometry, blocks: Sequence[BlockWork], indices: IndexTable
    ) -> None:
        super().__init__(geometry)
        warps = [
            [_Pass(geometry, block, one) for one in warp]
            for block in blocks
            for warp in block.warps
        ]
        every = [one for warp in warps for one in warp]
        self.passes_at = indices.add(v for one in every for v in (one.rounds, *one.destinations))
        self.rounds_at = indices.add(source for one in every for source in one.sources)
        self.fragments = FragmentTable(b"".join(one.packets() for one in every))
        self.starts: list[int] = []
        passes = rounds = 0
        for warp in warps:
            self.starts += [passes, len(warp), rounds]
            passes += len(warp)
            rounds += sum(one.rounds for one in warp)
