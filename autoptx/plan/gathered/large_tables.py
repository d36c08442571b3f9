"""The tables of the compact form for a large A. `looped.py` describes what they hold."""

from dataclasses import dataclass

import numpy as np

from autoptx.matrix.constant import Indices
from autoptx.plan.gathered.geometry import Geometry
from autoptx.plan.gathered.large_partition import GROUP_ROWS, ordering_of
from autoptx.plan.gathered.looped import CompactCode, in_packets
from autoptx.plan.gathered.tables import FragmentTable
from autoptx.plan.units.instructions import Mma
from autoptx.plan.units.tensor import TransposedUnit
from autoptx.problem.product import Problem
from autoptx.problem.tables import Table


class _Passes:
    """The columns of all passes, end to end, with each pass's filled up to whole rounds."""

    def __init__(self, problem: Problem, held: int, round_columns: int) -> None:
        ordering = ordering_of(problem)
        self.rows, self.widths = ordering.rows, ordering.widths(held)
        self.columns = ordering.columns(held).sorted_indices().indices
        self.rounds = np.maximum(1, -(-self.widths // round_columns))
        self.first_rounds = np.cumsum(self.rounds) - self.rounds
        self.length = int(self.rounds.sum()) * round_columns
        skipped = self.first_rounds * round_columns - (np.cumsum(self.widths) - self.widths)
        self.places = np.arange(len(self.columns)) + np.repeat(skipped, self.widths)

    def sources(self) -> Indices:
        """The row of B for each place. Padding repeats the one before, at no cost in traffic."""
        latest = np.zeros(self.length, np.int64)
        latest[self.places] = np.arange(len(self.places))
        return np.asarray(self.columns[np.maximum.accumulate(latest)])


@dataclass(frozen=True)
class _Fragments:
    """Makes the table `fragments`, which candidates with equal rounds share."""

    held: int
    unroll: int
    instruction: Mma

    def __call__(self, problem: Problem) -> bytes:
        unit = TransposedUnit(problem.dtype, self.instruction, problem.a_element)
        passes = _Passes(problem, self.held, self.unroll * unit.depth)
        height = self.held * GROUP_ROWS
        starts, columns, values = problem.rounded.csr()
        owner, row = (
            np.repeat(x, np.diff(starts)) for x in np.divmod(passes.rows.argsort(), height)
        )
        keys = np.repeat(np.arange(len(passes.widths)) * problem.k, passes.widths) + passes.columns
        gathered = np.zeros((passes.length, height))
        gathered[passes.places[np.searchsorted(keys, owner * problem.k + columns)], row] = values
        tiles = gathered.reshape(-1, unit.depth, self.held, GROUP_ROWS).transpose(0, 2, 3, 1)
        return in_packets(unit.words(tiles).reshape(passes.rounds.sum(), -1, 32))


class LargeCompactWarp(CompactCode):
    passes_at = 0
    fragments = FragmentTable(b"")  # the real table is in `tables`

    def __init__(self, geometry: Geometry) -> None:
        super().__init__(geometry)
        problem, candidate, mma = geometry.problem, geometry.candidate, self.unit.instruction
        assert mma
        passes = _Passes(problem, self.held, self.unroll * self.unit.depth)
        count, index = len(passes.rounds), np.dtype(f"u{geometry.index_bytes}")

        rows = np.full((count, self.held * GROUP_ROWS), np.iinfo(index).max)
        rows.flat[: problem.m] = passes.rows
        records = np.column_stack([passes.rounds, rows])
        self.rounds_at = records.size * index.itemsize
        starts = np.zeros((candidate.row_blocks * candidate.row_warps, 3), np.uint32)
        starts[:count, 0], starts[:count, 1] = np.arange(count), 1
        starts[:count, 2] = passes.first_rounds
        fragment_bytes = int(passes.rounds.sum()) * self.round_bytes
        self.tables = [
            Table("fragments", fragment_bytes, _Fragments(self.held, self.unroll, mma)),
            Table.of("indices", np.append(records, passes.sources()).astype(index)),
            Table.of("starts", starts),
        ]
