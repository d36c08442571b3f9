"""Bulk copies from shared to global memory. One takes place only when its thread waits for it."""

from weakref import WeakKeyDictionary

from tests.ptx.copies import BULK_UNIT, _bulk_units
from tests.ptx.decode import instruction
from tests.ptx.memory import PtxError

# For each machine and thread, its groups of copies. The last group is not yet committed.
_groups = WeakKeyDictionary()


def _groups_of(machine, lanes):
    threads = _groups.setdefault(machine, {})
    return [threads.setdefault(thread, [[]]) for thread in lanes.index.tolist()]


@instruction(r"cp\.async\.bulk\.global\.shared::cta\.bulk_group")
def store_bulk(operands):
    dest, source, size = operands.expect(3)
    dest, source, size = *map(operands.address, (dest, source)), operands.source(size, "u32")

    def step(machine, lanes):
        shared = machine.shared
        _, lane, offsets = _bulk_units(machine, lanes, size)
        warps, threads = lanes.warp[lane], machine.thread_ids[lanes.index][lane]
        places = shared.locate(warps, machine.address(source, lanes)[lane] + offsets, BULK_UNIT)
        dests = machine.address(dest, lanes)[lane] + offsets
        pieces = shared.pieces(places, BULK_UNIT)
        writers = shared._writer[pieces]
        writing_warps = (warps - warps % shared.cluster_warps)[:, None] + writers
        if (shared._write_time[pieces] > shared._fenced[writing_warps, writers]).any():
            raise PtxError("race: a bulk copy follows a write with no proxy fence between them")
        shared.read(warps, places, BULK_UNIT)
        for index, groups in enumerate(_groups_of(machine, lanes)):
            groups[-1].append([array[lane == index] for array in (warps, places, dests, threads)])

    return step


@instruction(r"cp\.async\.bulk\.commit_group")
def commit_bulk_group(operands):
    def step(machine, lanes):
        for groups in _groups_of(machine, lanes):
            groups.append([])

    return step


@instruction(r"cp\.async\.bulk\.wait_group(?:\.read)?")
def wait_for_bulk_groups(operands):
    allowed = int(*operands.expect(1))

    def step(machine, lanes):
        for groups in _groups_of(machine, lanes):
            while len(groups) > allowed + 1:
                for warps, places, dests, threads in groups.pop(0):
                    rows, shadow = machine.shared.read(warps, places, BULK_UNIT)
                    if shadow is not None:
                        raise PtxError(
                            f"thread {threads[0]} of the grid copies uninitialised bytes"
                        )
                    machine.memory.write(dests, rows, machine.is_early(lanes), threads)

    return step
