"""mbarriers. Each is an actor whose time is the number of phases that it has completed."""

from collections import Counter

import numpy as np

from tests.ptx.decode import Move, instruction
from tests.ptx.memory import PtxError
from tests.ptx.registers import to_bits
from tests.ptx.shared import MAX_MBARRIERS

SIZE = 8
MAX_COUNT = 2**20 - 1
ORDER = r"(?:\.release|\.acquire|\.relaxed)?(?:\.cta|\.cluster)?"
SPACE = r"\.shared(?:::cta|(::cluster))?\.b64"


class MBarrier:
    def __init__(self, count, actor, warps, clock):
        if not 0 < count <= MAX_COUNT:
            raise PtxError(f"an mbarrier cannot count {count} arrivals")
        self.actor = actor
        self.phase = 0
        self.released = clock
        self.gathering = clock.copy()
        self._warps = warps
        self._count = self._pending = count
        self._bytes = 0
        self._last_copy = 0

    def arrive(self, count, expected_bytes=0):
        self._pending -= count
        self._bytes += expected_bytes
        if self._pending < 0:
            raise PtxError("an mbarrier gets more arrivals than it counts")
        if abs(self._bytes) > MAX_COUNT:
            raise PtxError(f"an mbarrier cannot count {self._bytes} bytes")
        if self._pending == 0 and self._bytes == 0:
            self.phase += 1
            self._pending = self._count
            self.gathering[self.actor] = self.phase
            self.released = self.gathering.copy()

    def complete_copy(self, size):
        """Count a bulk copy's bytes, and return the time from which they may be read."""
        self._last_copy = self.phase + 1
        self.arrive(0, -size)
        return self._last_copy

    def check_copies_awaited(self, shared):
        if shared.clocks[self._warps, self.actor].max() < self._last_copy:
            raise PtxError("a block exits with a bulk copy that was not waited for")


def find_barriers(machine, lanes, address, cluster_wide=False):
    """Each lane's mbarrier."""
    places = machine.shared.locate(lanes.warp, machine.address(address, lanes), SIZE, cluster_wide)
    # The read finds a use that no barrier orders after the initialisation.
    _, shadow = machine.shared.read(lanes.warp, places, SIZE)
    barriers = [machine.mbarriers.get(place) for place in places.tolist()]
    if None in barriers or shadow is None or not shadow.all():
        raise PtxError("an mbarrier is uninitialised, or was overwritten")
    return barriers


@instruction(r"mbarrier\.init\.shared(?:::cta)?\.b64")
def initialise(operands):
    address, count = operands.expect(2)
    address, count = operands.address(address), operands.source(count, "u32")
    operands.writes_shared(SIZE)

    def step(machine, lanes):
        shared = machine.shared
        places = shared.locate(lanes.warp, machine.address(address, lanes), SIZE)
        # Its bytes are opaque, so they are marked undefined.
        opaque = np.full((lanes.count, SIZE), 255, np.uint8)
        shared.write(lanes.warp, places, opaque, opaque)
        counts = machine.defined(count, lanes, "a count")
        for place, arrivals in zip(places.tolist(), counts.tolist(), strict=True):
            if len(machine.mbarriers) == MAX_MBARRIERS or place in machine.mbarriers:
                raise PtxError("an mbarrier is initialised twice, or there are too many")
            first = place // shared.stride * machine.block_warps
            machine.mbarriers[place] = MBarrier(
                arrivals,
                shared.cluster_warps + len(machine.mbarriers),
                slice(first, first + machine.block_warps),
                np.zeros_like(shared.clocks[0]),
            )

    return step


@instruction(rf"mbarrier\.(arrive|arrive\.expect_tx|expect_tx){ORDER}{SPACE}")
def arrive(operands, action, cluster_wide):
    texts = operands.expect(2, 3)
    if action != "expect_tx":
        operands.dest(texts[0], "b64")
        texts = texts[1:]
    address = operands.address(texts[0])
    amount = operands.source(texts[1] if len(texts) > 1 else "1", "u32")

    def step(machine, lanes):
        barriers = find_barriers(machine, lanes, address, bool(cluster_wide))
        amounts = machine.defined(amount, lanes, "a count").tolist()
        alike = Counter(zip(lanes.warp.tolist(), barriers, amounts, strict=True))
        for (warp, barrier, each), threads in alike.items():
            if action != "expect_tx":
                machine.shared.release(warp, barrier.gathering)
            if action == "arrive":
                barrier.arrive(threads * each)
            else:
                barrier.arrive(0 if action == "expect_tx" else threads, threads * each)
        machine.events += 1

    return step


@instruction(rf"mbarrier\.(?:try|test)_wait\.parity{ORDER}\.shared(?:::cta)?\.b64")
def wait(operands):
    done, address, parity = operands.expect(3, 4)[:3]
    done, address = operands.dest(done, "pred"), operands.address(address)
    parity, after = operands.source(parity, "u32"), operands.pc + 1

    def step(machine, lanes):
        barriers = find_barriers(machine, lanes, address)
        parities = machine.defined(parity, lanes, "a parity")
        if parities.max() > 1:
            raise PtxError(f"a parity must be 0 or 1, not {parities.max()}")
        passed = np.array([barrier.phase for barrier in barriers]) % 2 != parities
        for warp, barrier, ok in set(
            zip(lanes.warp.tolist(), barriers, passed.tolist(), strict=True)
        ):
            if ok:
                machine.shared.acquire(warp, barrier.released)
                machine.events += 1
        machine.put(done, lanes, passed)
        bits = lanes.bits & to_bits(machine.values[done])
        return [Move(after, bits), Move(after, lanes.bits ^ bits, wait=True)]

    return step
