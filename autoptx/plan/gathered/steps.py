"""Fills in an outline: the steps of each warp, and where the rows of B lie in shared memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from autoptx.matrix.clustering import columns_of
from autoptx.matrix.sparse24 import gather_cells
from autoptx.matrix.staging import bank_passes, order_for_banks, order_for_chunks
from autoptx.matrix.tiling import PADDING, pack_steps, place_in_loads, spread_over_banks
from autoptx.plan.gathered.geometry import Geometry
from autoptx.plan.gathered.partition import BlockOutline, Pass


class Step(NamedTuple):
    """Columns of A that are multiplied together, and the groups that have a tile in them."""

    chunk: int
    columns: tuple[int, ...]
    groups: Sequence[int]


class PassWork(NamedTuple):
    groups: Pass
    steps: list[Step]


@dataclass(frozen=True)
class BlockWork:
    """`b_rows` is in the order of shared memory, as is `c_rows` for partial sums."""

    b_rows: list[int]
    c_rows: list[int]
    warps: list[list[PassWork]]

    @cached_property
    def _c_slots(self) -> dict[int, int]:
        return {row: slot for slot, row in enumerate(self.c_rows)}

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {row: position for position, row in enumerate(self.b_rows)}

    def destination(self, geometry: Geometry, row: int) -> int:
        """Where the sums of a row are written: that row of C, or a slot of the partial sums."""
        return self._c_slots[row] if geometry.has_partials else row

    def sources(self, geometry: Geometry, step: Step) -> list[int]:
        """Where each of a step's columns is read: a row of B, or a slot of its stage."""
        columns = list(step.columns)
        for load in geometry.unit.loads if PADDING in columns else ():
            # Padding meets zeros of A. Repeating a row of the same load costs no traffic.
            spare = next(c for c in (*(columns[p] for p in load), *columns) if c != PADDING)
            for position in load:
                columns[position] = spare if columns[position] == PADDING else columns[position]
        if not geometry.candidate.is_staged:
            return columns
        return [self._positions[column] % geometry.chunk_slots for column in columns]


def block_work(geometry: Geometry, outline: BlockOutline, b_rows: list[int]) -> BlockWork:
    """The work of a block whose shared memory has the rows of B in the order given."""
    groups = [g for passes in outline.warps for one in passes for g in one]
    c_rows = sorted(row for group in groups for row in geometry.structure.groups[group])
    position = {row: index for index, row in enumerate(b_rows)}
    warps = [
        [PassWork(one, _steps(geometry, one, outline.columns, position)) for one in passes]
        for passes in outline.warps
    ]
    return BlockWork(b_rows, c_rows, warps)


def plan_block(geometry: Geometry, outline: BlockOutline) -> BlockWork:
    work = partial(block_work, geometry, outline)
    order = list(columns_of(outline.columns))
    # Column-major B is read along k, which must therefore keep its order.
    if not geometry.candidate.is_staged or geometry.problem.layout == "col":
        return work(order)
    return _without_conflicts(geometry, work, work(_chunk_order(geometry, outline, order)))


def _chunk_order(geometry: Geometry, outline: BlockOutline, columns: list[int]) -> list[int]:
    structure = geometry.structure
    if geometry.chunks == 1:
        return columns
    owned = [(warp, g) for warp, passes in enumerate(outline.warps) for one in passes for g in one]
    uses = np.array([structure.pattern[list(structure.groups[g])].any(axis=0) for _, g in owned])
    owners = [warp for warp, _ in owned]
    return order_for_chunks(columns, uses, owners, geometry.chunk_slots, geometry.unit.depth)


def _without_conflicts(
    geometry: Geometry, work: Callable[[list[int]], BlockWork], plain: BlockWork
) -> BlockWork:
    banks, size = len(geometry.unit.loads[0]), geometry.chunk_slots
    if banks == 1:
        return plain

    def loads(block: BlockWork) -> Iterator[list[int]]:
        for step in (s for passes in block.warps for one in passes for s in one.steps):
            for load in geometry.unit.loads:
                yield [step.columns[p] for p in load if step.columns[p] != PADDING]

    def passes(block: BlockWork) -> int:
        return bank_passes(loads(block), {row: i % banks for i, row in enumerate(block.b_rows)})

    # A new order costs a table lookup for each row copied, so it has to gain a little.
    best, fewest = plain, 0.95 * passes(plain)
    latest = plain
    for _ in range(2):
        together = list(filter(None, loads(latest)))
        if fewest <= len(together):
            break
        chunks = [latest.b_rows[i : i + size] for i in range(0, len(latest.b_rows), size)]
        latest = work([row for chunk in chunks for row in order_for_banks(chunk, together, banks)])
        if (count := passes(latest)) < fewest:
            best, fewest = latest, count
    return best


def _users_of(columns: Sequence[int], users: dict[int, int]) -> int:
    return reduce(or_, (users.get(column, 0) for column in columns))


def _steps(geometry: Geometry, groups: Pass, allowed: int, position: dict[int, int]) -> list[Step]:
    users: dict[int, int] = defaultdict(int)
    for index, group in enumerate(groups):
        for column in columns_of(geometry.structure.masks[group] & allowed):
            users[column] |= 1 << index
    by_chunk = defaultdict(list)
    for column in sorted(users):
        chunk = position[column] // geometry.chunk_slots if geometry.chunks > 1 else 0
        by_chunk[chunk].append(column)

    steps = []
    for chunk, columns in by_chunk.items():
        for placed in _arrange(geometry, groups, columns, users, position):
            concerned = _users_of(placed, users)
            steps.append(Step(chunk, placed, [groups[index] for index in columns_of(concerned)]))
    return sorted(steps)


def _arrange(
    geometry: Geometry,
    groups: Pass,
    columns: list[int],
    users: dict[int, int],
    position: dict[int, int],
) -> list[tuple[int, ...]]:
    unit, structure = geometry.unit, geometry.structure
    if unit.depth == 1:
        return [(column,) for column in columns]
    if unit.instruction and unit.instruction.sparse:
        width = unit.instruction.cell
        pattern = structure.pattern[[row for group in groups for row in structure.groups[group]]]
        cell_users = {
            cell: _users_of(cell, users) for cell in gather_cells(pattern, columns, width)
        }
        flat = [sum(sorted(cells), ()) for cells in pack_steps(cell_users, unit.depth // width)]
        return [(*step, *[PADDING] * (unit.depth - len(step))) for step in flat]
    bank = {column: position[column] % len(unit.loads[0]) for column in columns}
    if geometry.candidate.is_staged:
        columns = spread_over_banks(columns, users, bank)
    packed = pack_steps({column: users[column] for column in columns}, unit.depth)
    return [place_in_loads(step, unit.loads, bank) for step in packed]
