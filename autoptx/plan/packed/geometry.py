"""Where a tile of columns lies in shared memory, and how it is copied there and back.

A tile is cut into eight *runs* of neighbouring columns. Each run is as it lies in packed global
memory, and only the gap between runs is padded. Lanes that access shared memory together take
their columns from different runs, so they meet different banks whatever k and m are.
"""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from autoptx.integers import round_up
from autoptx.plan.algorithm import Unfit
from autoptx.plan.gathered.geometry import Geometry, padded_pitch
from autoptx.plan.occupancy import LINE_BYTES, MBARRIER_BYTES
from autoptx.plan.packed.candidate import PackedCandidate
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.operands import Operand
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

RUNS = 8
_FETCHED_BYTES = 64  # what L2 takes from memory at a time


class Span(NamedTuple):
    """Some bytes of each column, which lie in buffer number `buffer`."""

    buffer: int
    start: int
    size: int


class Stages(NamedTuple):
    """`depth` tiles of B or of C, from `at` bytes into shared memory."""

    side: str
    at: int
    depth: int
    column_bytes: int
    run_bytes: int
    run_pitch: int

    @property
    def size(self) -> int:
        """The bytes from one stage to the next."""
        return RUNS * self.run_pitch

    @property
    def end(self) -> int:
        return self.at + self.depth * self.size

    @property
    def bulk_copies(self) -> int:
        """How many move a tile."""
        return 1 if self.run_pitch == self.run_bytes else RUNS


def piece_bytes(operands: Sequence[Operand]) -> int:
    """The widest access that can reach any part of a packed column."""
    return gcd(VECTOR_BYTES, *(each.rows * each.element.size for each in operands))


def spans(operands: Sequence[Operand], rows: range, width: int) -> list[Span]:
    """The parts of some rows that lie in each buffer, widened to whole pieces of `width` bytes."""
    size, found = operands[0].element.size, []
    for index, operand in enumerate(operands):
        start = max(rows.start, operand.first_row) * size // width * width
        stop = round_up(min(rows.stop, operand.first_row + operand.rows) * size, width)
        if start < stop:
            found.append(Span(index, start, stop - start))
    return found


def used_range(problem: Problem) -> range:
    """The rows of B from the first that A uses to the last."""
    used = problem.rounded.used_columns
    return range(int(used[0]), int(used[-1]) + 1)


def moved_bytes(problem: Problem, *, skips_unused: bool) -> int:
    """The traffic to memory for one column."""
    size, rows = problem.dtype.b.size, len(used_range(problem))
    b_bytes = problem.k * size
    if skips_unused:
        b_bytes = min(b_bytes, rows * size + _FETCHED_BYTES // 2)
    return problem.bytes_per_column + b_bytes - problem.used_rows * size


class PackedGeometry(Geometry):
    """Shared memory holds the stages of B, those of C, barriers, then fragments of A."""

    candidate: PackedCandidate
    reserved_registers = 12  # for the places of the stages of C, and for their copies

    def __init__(self, problem: Problem, target: Target, candidate: PackedCandidate) -> None:
        super().__init__(problem, target, candidate)
        self.slots = self.chunk_slots = problem.k
        self.has_partials = False
        self.run_columns = self.tile_columns // RUNS
        is_fused = len(problem.signature.operands) > 2
        self.loads_in_bulk = candidate.feed == "runs"
        # A warp counts its bulk stores and its cp.async together. To wait for a store, it would
        # have to wait for the tiles that it has fetched ahead too.
        mixes_waits = candidate.is_persistent and not self.loads_in_bulk
        self.stores_in_bulk = target.sm >= 90 and not is_fused and not mixes_waits

        # One tile of C leaves while the next is summed. An old C arrives along with its B.
        c_stages = 1 + candidate.is_persistent * (1 if problem.beta == 0 else candidate.stages)
        if candidate.one_c:
            if problem.beta != 0:
                raise Unfit("the old C needs a stage of its own")
            c_stages = 1
        self.b = self._stages("b", 0, candidate.stages, problem.k)
        self.c = self._stages("c", self.b.end, c_stages, problem.m)
        self.barriers_at = self.c.end
        barriers = candidate.stages * self.loads_in_bulk
        self.fragments_at = round_up(self.barriers_at + barriers * MBARRIER_BYTES, LINE_BYTES)

    def _stages(self, side: str, at: int, depth: int, rows: int) -> Stages:
        size = self.unit.word_size
        run_bytes = self.run_columns * rows * size
        # A tensor core's lanes take four rows of each run. Otherwise 16 bytes of a run are taken.
        taken = 4 * size if self.unit.instruction else VECTOR_BYTES
        return Stages(side, at, depth, rows * size, run_bytes, padded_pitch(run_bytes, taken))

    def column_offset(self, stages: Stages, vector: int, element: int) -> int:
        """The bytes from a lane's first column to an element of the vector that is so many on.

        Vector v lies in run v % 8, and its elements are spread evenly over that run.
        """
        return (vector + element * self.vectors) // RUNS * stages.column_bytes

    @property
    def c_window(self) -> int:
        return 0  # the old C is in shared memory
