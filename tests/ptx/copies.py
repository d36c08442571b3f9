"""Asynchronous copies. The bytes move at once, but no one may touch them until they are awaited."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tests.ptx.decode import instruction
from tests.ptx.mbarrier import find_barriers
from tests.ptx.memory import PtxError, check_aligned
from tests.ptx.registers import WARP
from tests.ptx.shared import IN_FLIGHT
from tests.ptx.transfer import without_policy

BULK_UNIT = 16


class Copy(NamedTuple):
    """One `cp.async` in flight: each thread's group, and the pieces of shared memory it fills."""

    threads: np.ndarray
    groups: np.ndarray
    pieces: np.ndarray

    def part(self, chosen):
        return Copy(*(array[chosen] for array in self))


def _take_copies(machine, before_group):
    """Remove and return each thread's copies in groups before `before_group[thread]`."""
    taken, left = [], []
    for copy in machine.copies:
        due = copy.groups < before_group[copy.threads]
        if due.all():
            taken.append(copy)
        elif due.any():
            taken.append(copy.part(due))
            left.append(copy.part(~due))
        else:
            left.append(copy)
    machine.copies = left
    return taken


def _read_padded(machine, lanes, addresses, size, lengths):
    """The first `lengths` bytes at each address, then zeros."""
    if lengths.max() > size:
        raise PtxError(f"a source size of {lengths.max()} exceeds the copy's")
    early = machine.is_early(lanes)
    rows = np.zeros((lanes.count, size), np.uint8)
    if (whole := lengths == size).any():
        rows[whole] = machine.memory.read(addresses[whole], size, early)
    lane, byte = np.nonzero((np.arange(size) < lengths[:, None]) & ~whole[:, None])
    if lane.size:
        check_aligned(addresses[lane], size)
        rows[lane, byte] = machine.memory.read(addresses[lane] + byte, 1, early)[:, 0]
    return rows


@instruction(
    r"cp\.async\.(ca|cg)\.shared(?:::cta)?\.global(\.L2::cache_hint)?(?:\.L2::(?:64|128|256)B)?"
)
def copy_async(operands, level, hint):
    dest, source, size, *rest = without_policy(operands, hint, 3, 4)
    dest, source = operands.address(dest), operands.address(source)
    limit = rest[0] if rest else size
    slot = operands.scope.register(limit)
    is_ignore_flag = slot is not None and operands.dtype(slot) == np.dtype(bool)
    limit, size = operands.source(limit, "pred" if is_ignore_flag else "u32"), int(size)
    if size not in ((4, 8, 16) if level == "ca" else (16,)):
        raise PtxError(f"cp.async.{level} cannot copy {size} bytes")
    operands.writes_shared(size)

    def step(machine, lanes):
        lengths = machine.defined(limit, lanes, "a size")
        if is_ignore_flag:
            lengths = size * (1 - lengths)
        rows = _read_padded(machine, lanes, machine.address(source, lanes), size, lengths)
        places = machine.shared.locate(lanes.warp, machine.address(dest, lanes), size)
        pieces = machine.shared.write(lanes.warp, places, rows)
        machine.shared.stamp(pieces, 0, IN_FLIGHT)
        machine.copies.append(Copy(lanes.index, machine.committed_groups[lanes.index], pieces))

    return step


@instruction(r"cp\.async\.commit_group")
def commit_group(operands):
    def step(machine, lanes):
        machine.committed_groups += lanes.mask

    return step


@instruction(r"cp\.async\.wait_(group|all)")
def wait_for_groups(operands, which):
    allowed = int(*operands.expect(1)) if which == "group" else 0

    def step(machine, lanes):
        if which == "all":
            machine.committed_groups += lanes.mask
        for copy in _take_copies(machine, (machine.committed_groups - allowed) * lanes.mask):
            machine.shared.stamp_now(copy.pieces, copy.threads // WARP)

    return step


@instruction(r"cp\.async\.mbarrier\.arrive(\.noinc)?\.shared(?:::cta)?\.b64")
def arrive_when_copied(operands, counts_as_arrival):
    address = operands.address(*operands.expect(1))

    def step(machine, lanes):
        barriers = find_barriers(machine, lanes, address)
        actors, times = np.zeros((2, machine.width, 1), np.int32)
        actors[lanes.index, 0] = [barrier.actor for barrier in barriers]
        times[lanes.index, 0] = [barrier.phase + 1 for barrier in barriers]
        for copy in _take_copies(machine, (machine.committed_groups + 1) * lanes.mask):
            machine.shared.stamp(copy.pieces, actors[copy.threads], times[copy.threads])
        if counts_as_arrival:
            for barrier, threads in Counter(barriers).items():
                barrier.arrive(threads)
            machine.events += 1

    return step


def _bulk_units(machine, lanes, size):
    """Each lane's size, then the lane and the offset of every 16 bytes of the copies."""
    sizes = machine.defined(size, lanes, "a size")
    if (illegal := (sizes % BULK_UNIT != 0) | (sizes == 0) | (sizes >= 2**20)).any():
        raise PtxError(f"a bulk copy cannot move {sizes[illegal][0]} bytes")
    lane = np.arange(lanes.count).repeat(sizes // BULK_UNIT)
    return sizes, lane, np.arange(len(lane)) * BULK_UNIT - (sizes.cumsum() - sizes)[lane]


@instruction(
    r"cp\.async\.bulk\.shared::(cta|cluster)\.global\.mbarrier::complete_tx::bytes"
    r"(\.L2::cache_hint)?"
)
def copy_bulk(operands, space, hint):
    dest, source, size, barrier = without_policy(operands, hint, 4)
    dest, source, barrier = map(operands.address, (dest, source, barrier))
    size, cluster_wide = operands.source(size, "u32"), space == "cluster"

    def step(machine, lanes):
        shared = machine.shared
        sizes, lane, offsets = _bulk_units(machine, lanes, size)
        sources = machine.address(source, lanes)[lane] + offsets
        rows = machine.memory.read(sources, BULK_UNIT, machine.is_early(lanes))
        dests, warps = machine.address(dest, lanes)[lane] + offsets, lanes.warp[lane]
        pieces = shared.write(warps, shared.locate(warps, dests, BULK_UNIT, cluster_wide), rows)
        shared.check_fenced(warps, pieces)
        barriers = find_barriers(machine, lanes, barrier, cluster_wide)
        stamps = np.array(
            [(b.actor, b.complete_copy(n)) for b, n in zip(barriers, sizes.tolist(), strict=True)]
        )
        shared.stamp(pieces, stamps[lane, :1], stamps[lane, 1:])
        machine.events += 1

    return step


@instruction(r"cp\.async\.bulk\.prefetch\.L2\.global(\.L2::cache_hint)?")
def prefetch_bulk(operands, hint):
    source, size = without_policy(operands, hint, 2)
    source, size = operands.address(source), operands.source(size, "u32")

    def step(machine, lanes):
        _, lane, offsets = _bulk_units(machine, lanes, size)
        addresses = machine.address(source, lanes)[lane] + offsets
        check_aligned(addresses, BULK_UNIT)
        for buffer, part in machine.memory.split(addresses):
            buffer.check_bounds(addresses[part], BULK_UNIT, "prefetch")

    return step
