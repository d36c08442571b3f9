"""The compact form: one short loop that every warp runs over its own part of the tables.

Each warp has one pass. Its record in `passes` gives where its steps start and end, and
`indices` lists the rows of C of every pass, then the rows of B of every step.
"""

from dataclasses import dataclass

import numpy as np

from autoptx.matrix.clustering import Group
from autoptx.plan import ops
from autoptx.plan.constants import NO_ROW, FragmentTable, IndexTable
from autoptx.plan.geometry import COMPACT_UNROLL, Geometry, round_up
from autoptx.plan.ops import Op, RegisterFile, Rows
from autoptx.plan.program import Strips
from autoptx.plan.units import Fragment, TensorUnit


@dataclass(frozen=True)
class CompactTables:
    """`rounds[w]` to `rounds[w + 1]` are the trips of warp w through the loop."""

    rounds: list[int]
    rows_bytes: int  # of one pass's rows of C
    steps_at: int


class CompactWarp:
    def __init__(self, geometry: Geometry, indices: IndexTable) -> None:
        self.geometry, self.unit = geometry, geometry.unit
        self.strips = Strips(geometry)
        self.file = RegisterFile("%a")
        self.held = geometry.candidate.held
        tensor = self.unit if isinstance(self.unit, TensorUnit) else None
        self._tile_words = tensor.fragment_words if tensor else 1
        self._packet_bytes = 16 * (32 if tensor else 1)
        self.tables, self.fragments = self._build_tables(indices)

    def _build_tables(self, indices: IndexTable) -> tuple[CompactTables, FragmentTable]:
        candidate, unit = self.geometry.candidate, self.unit
        groups = self.geometry.structure.groups
        warps = range(candidate.row_blocks * candidate.row_warps)
        rows = [self._rows(groups[w * self.held : (w + 1) * self.held]) for w in warps]
        indices.values += [row for one in rows for row in one]
        steps_at = 2 * len(indices.values)

        per_round = COMPACT_UNROLL * unit.depth
        rounds, data = [0], []
        for one in map(np.array, rows):
            a = np.zeros((len(one), self.geometry.problem.k))
            a[one != NO_ROW] = self.geometry.problem.rounded[one[one != NO_ROW]]
            used = np.flatnonzero(a.any(axis=0))
            padding = round_up(len(used), per_round) - len(used)
            rounds.append(rounds[-1] + (len(used) + padding) // per_round)
            if not len(used):
                continue
            indices.values += np.pad(used, (0, padding), mode="edge").tolist()
            gathered = np.pad(a[:, used], ((0, 0), (0, padding)))
            tiles = gathered.reshape(self.held, unit.height, -1, unit.depth).transpose(2, 0, 1, 3)
            words = unit.words(tiles)
            packets = words.reshape(-1, 16 // unit.word_size, words.shape[-1])
            data.append(packets.swapaxes(1, 2).tobytes())
        tables = CompactTables(rounds, 2 * self.held * unit.height, steps_at)
        return tables, FragmentTable(b"".join(data))

    def _rows(self, groups: list[Group]) -> list[int]:
        height = self.unit.height
        rows = [row for group in groups for row in (*group, *[NO_ROW] * (height - len(group)))]
        return rows + [NO_ROW] * (self.held * height - len(rows))

    def program(self) -> list[Op]:
        unit, strips = self.unit, self.strips
        sums = [strips.new_sums() for _ in range(self.held)]
        words = self.file.take(COMPACT_UNROLL * self.held * self._tile_words)
        each = 16 // unit.word_size
        reads: list[Op] = [
            ops.ReadA(words[first : first + each], offset=first // each * self._packet_bytes)
            for first in range(0, len(words), each)
        ]
        fragment_bytes = len(reads) * self._packet_bytes
        work: list[Op] = []
        for step in range(COMPACT_UNROLL):
            places = (2 * (step * unit.depth + load[0]) for load in unit.loads)
            loads, prepare, operands = strips.read_step(
                [Rows(table=f"%b_picks+{at}") for at in places]
            )
            reads += loads
            work += prepare
            for group in range(self.held):
                first = (step * self.held + group) * self._tile_words
                work += strips.multiply(
                    sums[group], operands, Fragment(words[first : first + self._tile_words])
                )

        code: list[Op] = [ops.Clear(strip) for group in sums for strip in group]
        code.append(ops.TableLoop([*reads, *work], 2 * COMPACT_UNROLL * unit.depth, fragment_bytes))
        reads_c = self.geometry.c_window > 0
        for group in range(self.held):
            for output in unit.outputs:
                rows = Rows(table=f"%c_picks+{2 * (group * unit.height + output.rows[0])}")
                vectors = strips.results(sums[group], output, with_old=reads_c)
                code += [ops.ReadC(rows, vectors)] * reads_c + [ops.WriteC(rows, vectors)]
        return code
