"""The programs of the warps, which read B from shared memory and write C to it."""

from collections.abc import Iterable, Iterator, Sequence
from math import gcd
from typing import NamedTuple

import numpy as np

from autoptx.integers import ceil_div
from autoptx.matrix.clustering import cut_evenly
from autoptx.plan import ops
from autoptx.plan.gathered.steps import block_work
from autoptx.plan.gathered.tables import IndexTable
from autoptx.plan.gathered.unrolled import Programs, unroll
from autoptx.plan.ops import Op, RegisterFile, Registers, Rows
from autoptx.plan.packed.geometry import PackedGeometry, Stages
from autoptx.plan.pointwise import literal
from autoptx.problem.kernel import VECTOR_BYTES

_WRITE_COST = 2  # of a row, in multiply-adds


class Access(NamedTuple):
    """Neighbouring rows of one column, `offset` bytes from the lane's place for `column`."""

    column: int | None
    offset: int
    registers: Registers


def _access(
    geometry: PackedGeometry, stages: Stages, row: int, column: tuple[int, int], words: Registers
) -> Access:
    """`column` is a vector and an element."""
    own_place, offset = geometry.column_place(stages, *column)
    return Access(own_place, offset + row * geometry.row_step, words)


class ReadStage(Op):
    """`rows` moves each lane's place down its column. Without it, all lanes have the same rows."""

    printer = ("/packed/stage", "read")
    accesses: list[Access]
    rows: Rows | None = None


class WriteStage(Op):
    printer = ("/packed/stage", "write")
    accesses: list[Access]
    rows: Rows | None = None
    first_row: int = 0  # of all lanes, if it has no `rows`


class RepairStage(ops.Repair):
    printer = ("/packed/stage", "repair")


class AwaitStage(Op):
    """Waits until the last tile has left the only stage of C."""

    printer = ("/packed/copy", "await_only_stage")


def awaiting_stage(program: list[Op]) -> list[Op]:
    """The wait comes just before the first write, so that the tile leaves while sums are formed."""
    writes = (index for index, op in enumerate(program) if isinstance(op, WriteStage))
    first = next(writes, len(program))
    return [*program[:first], AwaitStage(), *program[first:]]


def tensor_programs(geometry: PackedGeometry, indices: IndexTable) -> Programs:
    """The programs of the gathered algorithm, with each vector taken apart into its columns."""
    (outline,) = geometry.outline.blocks
    block = block_work(geometry, outline, list(range(geometry.problem.k)))
    programs = unroll(geometry, [block], indices)
    return programs._replace(roles=[list(_by_columns(geometry, each)) for each in programs.roles])


def _by_columns(geometry: PackedGeometry, program: Iterable[Op]) -> Iterator[Op]:
    def accesses(op: ops.ReadB | ops.WriteC, stages: Stages) -> list[Access]:
        return [
            _access(geometry, stages, op.rows.origin, (vector.offset, element), [register])
            for vector in op.vectors
            for element, register in enumerate(vector.registers)
        ]

    for op in program:
        if isinstance(op, ops.ReadB):
            yield ReadStage(accesses(op, geometry.b), op.rows)
        elif isinstance(op, ops.WriteC):
            yield WriteStage(accesses(op, geometry.c), op.rows)
        elif isinstance(op, ops.Repair):
            yield RepairStage(op.sums, op.table)
        elif not isinstance(op, ops.Shuffle):  # sums can be written from where they are
            yield op


def scalar_programs(geometry: PackedGeometry) -> Programs:
    """Each warp takes neighbouring rows, so that a lane can move several of them at once."""
    problem, candidate = geometry.problem, geometry.candidate
    height = _rows_at_once(geometry, geometry.c)
    groups = [range(first, first + height) for first in range(0, problem.m, height)]
    weights = (problem.rounded.row_lengths + _WRITE_COST).reshape(-1, height).sum(axis=1)
    roles, registers = [], 0
    for share in cut_evenly(groups, weights.tolist(), candidate.row_warps):
        file = RegisterFile("%v")
        count = ceil_div(len(share) * height, max(height, candidate.held))
        passes = cut_evenly(share, [1] * len(share), count)
        roles.append([op for one in passes if one for op in _scalar_pass(geometry, one, file)])
        registers = max(registers, file.used)
    return Programs(roles, registers)


def _rows_at_once(geometry: PackedGeometry, stages: Stages) -> int:
    if geometry.problem.inner:  # whose rows are not neighbours
        return 1
    return gcd(VECTOR_BYTES, stages.slab_bytes) // geometry.unit.word_size


def _scalar_pass(
    geometry: PackedGeometry, groups: Sequence[range], file: RegisterFile
) -> Iterator[Op]:
    """Holds the sums of some groups of rows, and goes once through the rows of B that they use."""
    unit, depth = geometry.unit, _rows_at_once(geometry, geometry.b)

    def accesses(stages: Stages, first_row: int, by_row: Sequence[Registers]) -> list[Access]:
        return [
            _access(geometry, stages, first_row, (0, element), column)
            for element, column in enumerate(zip(*by_row, strict=True))
        ]

    sums = {row: file.take(unit.columns) for group in groups for row in group}
    yield ops.Fence()
    yield from map(ops.Clear, sums.values())
    rows = list(sums)
    for first in range(0, geometry.problem.k, depth):
        tile = geometry.problem.rounded.tile(rows, range(first, first + depth))
        if tile.any():
            values = [file.take(unit.columns) for _ in range(depth)]
            yield ReadStage(accesses(geometry.b, first, values))
            for column, row in np.argwhere(tile.T).tolist():
                coefficient = literal(tile[row, column], unit.dtype.accumulator)
                yield ops.Fma(sums[rows[row]], values[column], coefficient)
    for group in groups:
        writes = accesses(geometry.c, group.start, [sums[row] for row in group])
        yield WriteStage(writes, first_row=group.start)
