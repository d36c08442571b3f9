"""The compact form: short loops that every warp runs over its own part of the tables.

In `indices` a pass is its number of rounds in each chunk, then its rows of C; a round is the rows
of B of `unroll` steps. `fragments` has the tiles of each round.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.integers import ceil_div, round_up
from autoptx.matrix.sparse24 import compress, conforms, split_conforming
from autoptx.matrix.tiling import PADDING
from autoptx.plan import ops
from autoptx.plan.gathered.geometry import PACKET_BYTES, Geometry
from autoptx.plan.gathered.resources import Resources
from autoptx.plan.gathered.steps import BlockWork, PassWork, Step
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

    `starts` gives each role its first pass, its number of passes, and where its rounds start in
    `indices` and among the fragments.
    """

    fragments: FragmentTable
    passes_at: int
    rounds_at: int

    def __init__(self, geometry: Geometry, parts: int) -> None:
        self.geometry, self.unit, mma = geometry, geometry.unit, geometry.unit.instruction
        self.held, self.unroll = geometry.outline.most_held, geometry.candidate.unroll
        self.strips = Strips(geometry)
        self.file = RegisterFile("%a")
        self._sparse = mma if mma and mma.sparse else None
        self._parts = parts
        self._tiles = self.unroll * self.held * parts
        self._packet_words = 16 // self.unit.word_size
        metadata_words = ceil_div(self._tiles, self._sparse.selectors) if self._sparse else 0
        self._round_words = round_up(
            self._tiles * self.unit.fragment_words + metadata_words, self._packet_words
        )
        self._lanes = 32 if mma else 1
        self.round_bytes = self._round_words * self.unit.word_size * self._lanes

    def program(self) -> list[Op]:
        unit, strips, chunks = self.unit, self.strips, self.geometry.chunks
        size = self.geometry.index_bytes
        sums = [strips.new_sums() for _ in range(self.held)]
        before: list[Op] = [ops.Clear(strip) for group in sums for strip in group]
        after = [op for group in sums for op in strips.finish(group)]
        for group in range(self.held):
            for output in unit.outputs:
                at = size * (chunks + group * unit.height + output.rows[0])
                rows = Rows(table=f"%c_table+{at}", is_of_c=True)
                read, write = strips.write(sums[group], output, rows)
                before += read
                after.append(write)
        repair, is_late = strips.repair(sums, "%c_table", chunks), self.geometry.repairs_in_c
        loops = ops.TableLoops(
            before,
            self._round(sums, 16 * self._lanes),
            after if is_late else repair + after,
            repair if is_late else [],
            pass_bytes=size * (chunks + self.held * unit.height),
            index_bytes=size * self.unroll * unit.depth,
            fragment_bytes=self.round_bytes,
        )
        return [loops]

    def _round(self, sums: list[list[ops.Registers]], packet_bytes: int) -> list[Op]:
        unit, strips, size = self.unit, self.strips, self.unit.fragment_words
        words = self.file.take(self._round_words)
        home = "shared" if self.fragments.shared_packets else "global"
        reads: list[Op] = [
            ops.ReadA(words[first : first + self._packet_words], home, index * packet_bytes)
            for index, first in enumerate(range(0, len(words), self._packet_words))
        ]
        work: list[Op] = []
        tiles = iter(range(self._tiles))
        for step in range(self.unroll):
            places = (
                self.geometry.index_bytes * (step * unit.depth + load[0]) for load in unit.loads
            )
            loads, prepare, operands = strips.read_step(
                [Rows(table=f"%b_table+{at}") for at in places]
            )
            reads += loads
            work += prepare
            for group in (group for group in sums for _ in range(self._parts)):
                tile = next(tiles)
                code, fragment = unit.prepare_a(words[tile * size : (tile + 1) * size], strips.file)
                if self._sparse:
                    word, selector = divmod(tile, self._sparse.selectors)
                    fragment = fragment._replace(
                        metadata=(words[self._tiles * size + word], selector)
                    )
                work += code + strips.multiply(group, [(operands, fragment)])
        return reads + work


class _Pass:
    """The steps of a pass, with each chunk's filled up to whole rounds."""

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
        self.rounds: list[int] = []
        self.sources: list[int] = []
        self.columns: list[int] = []
        for chunk in range(geometry.chunks):
            steps: list[Step] = [step for step in work.steps if step.chunk == chunk]
            self.rounds.append(max(1, ceil_div(len(steps), unroll)))
            missing = (self.rounds[-1] * unroll - len(steps)) * unit.depth
            sources = [source for step in steps for source in block.sources(geometry, step)]
            self.sources += sources + (sources[-1:] or [0]) * missing
            self.columns += [column for step in steps for column in step.columns]
            self.columns += [PADDING] * missing

    def gathered(self) -> Matrix:
        rows = [PADDING if row == NO_ROW else row for row in self.rows]
        return self.geometry.problem.rounded.tile(rows, self.columns)


class CompactWarp(CompactCode):
    def __init__(
        self, resources: Resources, blocks: Sequence[BlockWork], indices: IndexTable
    ) -> None:
        geometry, mma = resources.geometry, resources.geometry.unit.instruction
        # A warp with no rows must still take its turn in a ring.
        idle = [PassWork((), [])] * bool(geometry.candidate.producers)
        planned = [
            [[_Pass(geometry, block, one) for one in passes or idle] for passes in block.warps]
            for block in blocks
        ]
        every = [one for block in planned for warp in block for one in warp]
        self.passes_at = indices.add(v for one in every for v in (*one.rounds, *one.destinations))
        self.rounds_at = indices.add(source for one in every for source in one.sources)

        splits = (
            mma and mma.sparse and not all(conforms(x.gathered() != 0, mma.cell) for x in every)
        )
        super().__init__(geometry, parts=2 if splits else 1)
        self._lay_out(planned, resources.shared_capacity)

    def _lay_out(self, planned: list[list[list[_Pass]]], shared_capacity: int) -> None:
        """A goes to shared memory only if every block's share fits."""
        tables = [
            b"".join(self._packets(one) for warp in block for one in warp) for block in planned
        ]
        longest = max(map(len, tables))
        shared = longest <= shared_capacity * PACKET_BYTES
        self.fragments = FragmentTable(
            b"".join(table.ljust(longest * shared, b"\0") for table in tables),
            shared_packets=shared * longest // PACKET_BYTES,
        )
        self.starts: list[int] = []
        passes = rounds = 0
        for block in planned:
            origin = rounds * shared
            for warp in block:
                self.starts += [passes, len(warp), rounds, rounds - origin]
                passes += len(warp)
                rounds += sum(sum(one.rounds) for one in warp)

    def _packets(self, one: _Pass) -> bytes:
        unit, rounds = self.unit, sum(one.rounds)
        tiles = one.gathered().reshape(self.held, unit.height, -1, unit.depth).transpose(2, 0, 1, 3)
        if self._sparse:
            words = np.stack([self._sparse_words(each) for each in np.split(tiles, rounds)])
        else:
            words = unit.words(tiles).reshape(rounds, self._tiles * unit.fragment_words, -1)
        return in_packets(words)

    def _sparse_words(self, tiles: Matrix) -> NDArray[Any]:
        """One round's values, then their metadata."""
        mma = self._sparse
        assert mma
        parts = [
            compress(part, mma.cell)
            for tile in tiles.reshape(-1, *tiles.shape[2:])
            for part in [*split_conforming(tile, mma.cell), np.zeros_like(tile)][: self._parts]
        ]
        metadata = np.zeros((ceil_div(len(parts), mma.selectors), 32), dtype=np.uint32)
        for index, (_, nibbles) in enumerate(parts):
            metadata[index // mma.selectors] |= mma.metadata(nibbles, index % mma.selectors)
        return np.concatenate([*(self.unit.words(values) for values, _ in parts), metadata])
