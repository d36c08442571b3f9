"""The compact form: short loops that every warp runs over its own part of the tables.

In `indices` a pass is its number of rounds and its rows of C, and a round is the rows of B of
`unroll` steps. `fragments` has the tiles of each round.
"""

from collections.abc import Sequence

import numpy as np

from autoptx.matrix.tiling import PADDING
from autoptx.plan import ops
from autoptx.plan.constants import NO_ROW, FragmentTable, IndexTable
from autoptx.plan.geometry import Geometry, ceil_div, round_up
from autoptx.plan.ops import Op, RegisterFile, Rows
from autoptx.plan.program import Strips
from autoptx.plan.work import BlockWork, PassWork


class CompactWarp:
    """`starts` gives each role its first pass, its number of passes and its first round."""

    def __init__(
        self, geometry: Geometry, blocks: Sequence[BlockWork], indices: IndexTable
    ) -> None:
        self.geometry, self.unit = geometry, geometry.unit
        self.held, self.unroll = geometry.outline.most_held, geometry.candidate.unroll
        self.strips = Strips(geometry)
        self.file = RegisterFile("%a")
        self._packet_words = 16 // self.unit.word_size
        self._tile_words = self.unroll * self.held * self.unit.fragment_words
        self._round_words = round_up(self._tile_words, self._packet_words)

        self.starts: list[int] = []
        records: list[list[int]] = []
        sources: list[int] = []
        data = []
        for block in blocks:
            for passes in block.warps:
                self.starts += [
                    len(records),
                    len(passes),
                    len(sources) // (self.unroll * self.unit.depth),
                ]
                for one in passes:
                    rounds = max(1, ceil_div(len(one.steps), self.unroll))
                    records.append([rounds, *self._destinations(block, one)])
                    sources += self._sources(block, one, rounds)
                    data.append(self._packets(one, rounds))
        self.passes_at = indices.add(value for record in records for value in record)
        self.rounds_at = indices.add(sources)
        self.fragments = FragmentTable(b"".join(data))

    def _c_rows(self, one: PassWork) -> list[int]:
        height, groups = self.unit.height, self.geometry.structure.groups
        rows = [
            row for g in one.groups for row in (*groups[g], *[NO_ROW] * (height - len(groups[g])))
        ]
        return rows + [NO_ROW] * (self.held * height - len(rows))

    def _destinations(self, block: BlockWork, one: PassWork) -> list[int]:
        rows = self._c_rows(one)
        if not self.geometry.has_partials:
            return rows
        return [row if row == NO_ROW else block.c_slots[row] for row in rows]

    def _sources(self, block: BlockWork, one: PassWork, rounds: int) -> list[int]:
        sources = [source for step in one.steps for source in block.sources(self.geometry, step)]
        spare = sources[-1] if sources else 0
        return sources + [spare] * (rounds * self.unroll * self.unit.depth - len(sources))

    def _packets(self, one: PassWork, rounds: int) -> bytes:
        unit, rows = self.unit, np.array(self._c_rows(one))
        columns = np.full((rounds * self.unroll, unit.depth), PADDING)
        columns[: len(one.steps)] = np.reshape(
            [step.columns for step in one.steps], (-1, unit.depth)
        )
        present = (rows != NO_ROW)[:, None, None] & (columns != PADDING)
        a = np.where(
            present,
            self.geometry.problem.rounded[np.where(rows == NO_ROW, 0, rows)][:, columns],
            0.0,
        )
        words = unit.words(a.reshape(self.held, unit.height, -1, unit.depth).transpose(2, 0, 1, 3))
        words = words.reshape(rounds, self._tile_words, -1)
        words = np.pad(words, ((0, 0), (0, self._round_words - self._tile_words), (0, 0)))
        return words.reshape(-1, self._packet_words, words.shape[-1]).swapaxes(1, 2).tobytes()

    def program(self) -> list[Op]:
        unit, strips = self.unit, self.strips
        sums = [strips.new_sums() for _ in range(self.held)]
        words = self.file.take(self._round_words)
        packet_bytes = 16 * (32 if unit.instruction else 1)
        reads: list[Op] = [
            ops.ReadA(words[first : first + self._packet_words], offset=index * packet_bytes)
            for index, first in enumerate(range(0, len(words), self._packet_words))
        ]
        fragment_bytes = len(reads) * packet_bytes
        work: list[Op] = []
        for step in range(self.unroll):
            places = (2 * (step * unit.depth + load[0]) for load in unit.loads)
            loads, prepare, operands = strips.read_step(
                [Rows(table=f"%b_table+{at}") for at in places]
            )
            reads += loads
            work += prepare
            for group in range(self.held):
                first = (step * self.held + group) * unit.fragment_words
                code, fragment = unit.prepare_a(
                    words[first : first + unit.fragment_words], strips.file
                )
                work += code + strips.multiply(sums[group], operands, fragment)

        before: list[Op] = [ops.Clear(strip) for group in sums for strip in group]
        after = [op for group in sums for op in strips.finish(group)]
        reads_c = self.geometry.c_window > 0
        for group in range(self.held):
            for output in unit.outputs:
                rows = Rows(table=f"%c_table+{2 * (1 + group * unit.height + output.rows[0])}")
                vectors = strips.results(sums[group], output, with_old=reads_c)
                before += [ops.ReadC(rows, vectors)] * reads_c
                if self.geometry.has_partials:
                    after.append(ops.WritePartial(rows, vectors, 0))
                else:
                    after.append(ops.WriteC(rows, vectors))
        loops = ops.TableLoops(
            before,
            reads + work,
            after,
            pass_bytes=2 * (1 + self.held * unit.height),
            index_bytes=2 * self.unroll * unit.depth,
            fragment_bytes=fragment_bytes,
        )
        return (
            [ops.AwaitChunk(), loops, ops.ReleaseChunk()]
            if self.geometry.candidate.producers
            else [loops]
        )
