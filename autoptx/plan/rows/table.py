"""A's table: its sections, and how their bytes are made."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoptx.integers import round_up
from autoptx.matrix.constant import Indices
from autoptx.plan.rows.schedule import Schedule, Sharing
from autoptx.plan.rows.structure import Structure, structure_of
from autoptx.plan.units.base import Unit
from autoptx.plan.units.instructions import Mma
from autoptx.plan.units.tensor import TransposedUnit
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem

SECTION_ALIGNMENT = 128
ROW_BITS = 24  # of a slot's record; its level lies above them
_NO_ROW = (1 << ROW_BITS) - 1
_QUAD = 4  # one read of B by a tensor-core unit takes this many rows


class Section(NamedTuple):
    """An array of records at byte `start`. In each record, `readers` read `size` bytes each.

    A record holds the first 16 bytes of every reader, then the next 16, so that reads coalesce.
    """

    start: int
    records: int
    readers: int
    size: int

    @property
    def access_bytes(self) -> int:
        return min(self.size, VECTOR_BYTES)

    @property
    def record_bytes(self) -> int:
        return self.readers * self.size

    @property
    def end(self) -> int:
        return round_up(self.start + self.records * self.record_bytes, SECTION_ALIGNMENT)

    def write(self, table: NDArray[np.uint8], values: NDArray[Any]) -> None:
        """Store an array that is indexed [record, reader, ...]."""
        accesses = np.ascontiguousarray(values).reshape(-1).view(f"V{self.access_bytes}")
        shape = self.records, self.size // self.access_bytes, self.readers
        stored = table[self.start :][: self.records * self.record_bytes].view(accesses.dtype)
        stored.reshape(shape)[:] = accesses.reshape(self.records, self.readers, -1).swapaxes(1, 2)


class Sections:
    """Where everything lies in the table.

    - `warps`: each warp's second packet, its rounds, its highest level and its first column.
    - `slots`: each slot's level and, if it has part 0 of a band, the band's first row.
    - `offsets`: each packet's columns of A, less the warp's first.
    - `values`: each packet's nonzeros, or their codes, or its tensor-core fragments.
    - `decoded`: the value of each code, if there are codes.
    """

    def __init__(self, problem: Problem, schedule: Schedule, tensor: Unit | None) -> None:
        sharing, size = schedule.sharing, problem.dtype.b.size
        self.offset_bytes = 2 if schedule.largest_offset < 0xFFFF else 4
        self.no_entry = (1 << 8 * self.offset_bytes) - 1
        self.few_values = None if tensor or size < 4 else structure_of(problem).few_values
        codes = 0 if self.few_values is None else len(self.few_values)
        if tensor:
            offsets = _QUAD, sharing.entries // _QUAD * self.offset_bytes
            values = 32, sharing.entries * sharing.height * size // 32
        else:
            offsets = sharing.slots, sharing.entries * self.offset_bytes
            values = sharing.slots, sharing.entries * (1 if codes else size)
        self.warps = Section(0, schedule.warps, 1, 16)
        self.slots = Section(self.warps.end, schedule.warps, sharing.slots, 4)
        self.offsets = Section(self.slots.end, schedule.packets, *offsets)
        self.values = Section(self.offsets.end, schedule.packets, *values)
        self.decoded = Section(self.values.end, codes, 1, size)
        self.size = self.decoded.end


@dataclass(frozen=True)
class TableOfBands:
    """Makes the table. Candidates that share out A alike have the same one."""

    sharing: Sharing
    instruction: Mma | None

    def __call__(self, problem: Problem) -> bytes:
        structure, mma = structure_of(problem), self.instruction
        tensor = TransposedUnit(problem.dtype, mma, problem.a_element) if mma else None
        schedule = Schedule(structure, self.sharing)
        sections = Sections(problem, schedule, tensor)
        table = np.zeros(sections.size, np.uint8)
        sections.warps.write(table, _warp_records(schedule))
        sections.slots.write(table, _slot_records(schedule))

        # FMA skips padding. A tensor core cannot, so it multiplies one of the band's own rows of
        # B by zero: any other might hold an infinity.
        warps, places = schedule.places()
        count = schedule.packets * self.sharing.slots * self.sharing.entries
        offsets = np.full(count, 0 if tensor else sections.no_entry, f"u{sections.offset_bytes}")
        offsets[places] = schedule.bands.columns - schedule.first_columns[warps]
        if tensor:
            steps = offsets.reshape(schedule.packets, -1, tensor.depth)
            offsets = steps[..., np.array(tensor.loads)].transpose(0, 3, 1, 2)
            values = _fragments(structure, schedule, places, tensor)
        else:
            nonzeros = structure.csr.values
            if sections.few_values is None:
                stored = problem.a_element.encode(nonzeros)
            else:
                stored = np.searchsorted(sections.few_values, nonzeros).astype(np.uint8)
                sections.decoded.write(table, problem.a_element.encode(sections.few_values))
            values = np.zeros(count, stored.dtype)
            values[places] = stored
        sections.offsets.write(table, offsets)
        sections.values.write(table, values)
        return table.tobytes()


def _warp_records(schedule: Schedule) -> NDArray[np.uint32]:
    levels = schedule.slot_levels.max(axis=1)
    fields = schedule.second_packets, schedule.warp_rounds, levels, schedule.first_columns
    return np.stack(fields, axis=1).astype(np.uint32)


def _slot_records(schedule: Schedule) -> NDArray[np.uint32]:
    rows = np.full(schedule.slot_levels.size, _NO_ROW)
    rows[schedule.first_slots] = np.arange(len(schedule.lengths)) * schedule.sharing.height
    return np.asarray(rows | schedule.slot_levels.ravel() << ROW_BITS, np.uint32)


def _fragments(
    structure: Structure, schedule: Schedule, places: Indices, tensor: Unit
) -> NDArray[Any]:
    """The tiles of every packet as the unit's words, indexed [packet, lane, step, word]."""
    csr, bands = structure.csr, schedule.bands
    band, row = np.divmod(np.repeat(np.arange(structure.m), np.diff(csr.starts)), tensor.height)
    keys = np.repeat(np.arange(len(schedule.lengths)), schedule.lengths) * structure.k
    entry = np.searchsorted(keys + bands.columns, band * structure.k + csr.columns)
    columns = np.zeros((schedule.packets * schedule.sharing.entries, tensor.height))
    columns[places[entry], row] = csr.values
    tiles = columns.reshape(schedule.packets, -1, tensor.depth, tensor.height).swapaxes(2, 3)
    return tensor.words(tiles).transpose(0, 3, 1, 2)
