"""Branches, barriers, and instructions that a warp runs together."""

from dataclasses import dataclass, field

import numpy as np

from tests.ptx.decode import Move, instruction, literal_bits
from tests.ptx.memory import PtxError
from tests.ptx.registers import WARP, to_bits

BLOCK_BARRIERS = 16


def converged(operands, step, needs_every_lane=False):
    """Hold `step` back in each warp until its other lanes have come too, or have exited."""
    pc = operands.pc

    def gate(machine, lanes):
        present = lanes
        if not needs_every_lane and machine.live != machine.everyone:
            present = machine.lanes(lanes.bits | machine.everyone ^ machine.live)
        ready = present.whole_warps & lanes.bits
        if ready == lanes.bits:
            return step(machine, lanes)
        moves = (step(machine, machine.lanes(ready)) if ready else None) or [Move(pc + 1, ready)]
        return [*moves, Move(pc, lanes.bits ^ ready, wait=True)]

    return gate


def _check_full_mask(text):
    if literal_bits(text, "b32") != 0xFFFFFFFF:
        raise PtxError("only the member mask 0xffffffff is known")


def _check_uniform(machine, lanes, taken):
    """`.uni` promises that the lanes of a warp that are here all go the same way."""
    others = machine.lanes(lanes.bits ^ taken.bits)
    if not set(taken.warps).isdisjoint(others.warps):
        raise PtxError("a warp diverges at a .uni branch")


@instruction(r"bra(\.uni)?")
def branch(operands, uniform):
    target = operands.scope.label(*operands.expect(1))

    def step(machine, lanes):
        if uniform and lanes is not machine.group:
            _check_uniform(machine, machine.group, lanes)
        return [Move(target, lanes.bits)]

    return step


@instruction(r"ret|exit")
def leave(operands):
    def step(machine, lanes):
        machine.live ^= lanes.bits
        machine.events += 1
        return []

    return step


@instruction(r"fence\.proxy\.async(?:\.shared::cta|\.shared::cluster)?")
def proxy_fence(operands):
    return lambda machine, lanes: machine.shared.fence_proxy(lanes.warps)


@instruction(
    r"griddepcontrol\.launch_dependents|fence\.release\.sync_restrict::shared::cta\.cluster"
)
def no_effect(operands):
    return lambda machine, lanes: None


@instruction(r"griddepcontrol\.wait")
def wait_for_earlier_grid(operands):
    operands.program.waits_for_grid = True

    def step(machine, lanes):
        machine.early &= ~lanes.bits

    return step


@instruction(r"bar\.warp\.sync")
def warp_barrier(operands):
    _check_full_mask(*operands.expect(1))
    return converged(operands, no_effect(operands))


@instruction(r"elect\.sync")
def elect(operands):
    dests, mask = operands.expect(2)
    _check_full_mask(mask)
    lane, chosen = (text.strip() for text in dests.split("|"))
    lane, chosen = operands.dest(lane, "b32"), operands.dest(chosen, "pred")

    def step(machine, lanes):
        leaders = lanes.mask.reshape(-1, WARP).argmax(axis=1).repeat(WARP).astype(np.uint32)
        machine.write(lane, lanes, leaders)
        machine.write(chosen, lanes, leaders == np.arange(machine.width) % WARP)

    return converged(operands, step)


@instruction(r"vote\.sync\.any\.pred")
def vote(operands):
    dest, source, mask = operands.expect(3)
    _check_full_mask(mask)
    dest, source = operands.dest(dest, "pred"), operands.source(source, "pred")

    def step(machine, lanes):
        votes = np.zeros(machine.width, bool)
        votes[lanes.index] = machine.defined(source, lanes, "a vote")
        machine.put(dest, lanes, votes.reshape(-1, WARP).any(axis=1)[lanes.index // WARP])

    return converged(operands, step)


@instruction(r"shfl\.sync\.(up|down|bfly|idx)\.b32")
def shuffle(operands, mode):
    dests, *sources, mask = operands.expect(5)
    _check_full_mask(mask)
    dest, _, in_range = dests.partition("|")
    dest, in_range = operands.dest(dest, "b32"), operands.dest(in_range or "_", "pred")
    value, distance, limits = (operands.source(text, "b32") for text in sources)

    def step(machine, lanes):
        own = lanes.index % WARP
        b = machine.defined(distance, lanes, "a lane") & 31
        c = machine.defined(limits, lanes, "a lane")
        segment = c >> 8 & 31
        first = own & segment
        bound = first | c & 31 & ~segment
        lane = {"up": own - b, "down": own + b, "bfly": own ^ b, "idx": first | b & ~segment}[mode]
        valid = lane >= bound if mode == "up" else lane <= bound
        source = lanes.index + np.where(valid, lane - own, 0)
        shadow = np.where(lanes.mask[source], machine.shadow(value)[source], 0xFFFFFFFF)
        values = np.broadcast_to(machine.values[value], machine.width)[source]
        machine.put(dest, lanes, values, shadow if shadow.any() else None)
        machine.put(in_range, lanes, valid)

    return converged(operands, step)


@dataclass
class Meeting:
    """One use of a barrier, by `expected` warps or else by all the `members` that still run."""

    key: tuple
    members: range
    expected: int | None
    clock: np.ndarray
    arrived: set = field(default_factory=set)
    is_over: bool = False
    any_true: bool = False  # of the predicates that a reduction was given

    def update(self, machine):
        if self.is_over:
            return
        if self.expected is None:
            running = machine.lanes(machine.live).warps
            self.is_over = all(w in self.arrived for w in running if w in self.members)
        else:
            self.is_over = len(self.arrived) == self.expected
        if self.is_over:
            del machine.barriers[self.key]


def _arrive(machine, warp, name, span, expected=None):
    """Join the barrier `name` of the `span` warps that `warp` is among."""
    first = warp - warp % span
    key = name, first
    if key in machine.barriers and warp in machine.barriers[key].arrived:
        machine.barriers[key].update(machine)
    if (meeting := machine.barriers.get(key)) is None:
        clock = np.zeros_like(machine.shared.clocks[warp])
        meeting = machine.barriers[key] = Meeting(key, range(first, first + span), expected, clock)
    if warp in meeting.arrived or expected != meeting.expected:
        raise PtxError(f"barrier {name} is arrived at twice, or with different counts")
    meeting.arrived.add(warp)
    machine.shared.release(warp, meeting.clock)
    machine.events += 1
    if expected is not None:
        meeting.update(machine)
    return meeting


def _wait(machine, lanes, level, pc):
    """Let through the warps whose meeting at `level` is over."""
    meetings = {warp: machine.arrivals[level, warp] for warp in lanes.warps}
    for meeting in {id(meeting): meeting for meeting in meetings.values()}.values():
        meeting.update(machine)
    passed = np.zeros(machine.width // WARP, bool)
    for warp, meeting in meetings.items():
        if meeting.is_over:
            passed[warp] = True
            machine.shared.acquire(warp, meeting.clock)
            del machine.arrivals[level, warp]
            machine.events += 1
    bits = lanes.bits & to_bits(passed.repeat(WARP))
    return [Move(pc + 1, bits), Move(pc, lanes.bits ^ bits, wait=True)]


@instruction(r"bar(?:\.cta)?\.(sync|arrive)")
@instruction(r"barrier(?:\.cta)?\.(sync|arrive)(?:\.aligned)?")
def block_barrier(operands, action):
    slots = [operands.source(text, "u32") for text in operands.expect(1, 2)]
    pc = operands.pc

    def step(machine, lanes):
        values = [machine.defined(slot, lanes, "a barrier") for slot in slots]
        for warp, lane in zip(lanes.warps, np.searchsorted(lanes.warp, lanes.warps), strict=True):
            if ("block", warp) in machine.arrivals:
                continue
            name, *count = (int(value[lane]) for value in values)
            if name >= BLOCK_BARRIERS or (count and count[0] % WARP):
                raise PtxError("a barrier needs a number below 16 and a count of whole warps")
            expected = count[0] // WARP if count else None
            meeting = _arrive(machine, warp, name, machine.block_warps, expected)
            if action == "sync":
                machine.arrivals["block", warp] = meeting
        return _wait(machine, lanes, "block", pc) if action == "sync" else None

    return converged(operands, step)


@instruction(r"bar\.red\.or\.pred")
def reducing_barrier(operands):
    dest, name, count, source = operands.expect(4)
    dest, source = operands.dest(dest, "pred"), operands.source(source, "pred")
    name, pc = operands.source(name, "u32"), operands.pc

    def step(machine, lanes):
        names, votes = (machine.defined(slot, lanes, "a barrier") for slot in (name, source))
        results = np.zeros(len(votes), bool)
        for warp in lanes.warps:
            own = lanes.warp == warp
            if ("block", warp) not in machine.arrivals:
                where = int(names[own][0]), machine.block_warps, int(count) // WARP
                machine.arrivals["block", warp] = meeting = _arrive(machine, warp, *where)
                meeting.any_true |= bool(votes[own].any())
        for warp in lanes.warps:
            results[lanes.warp == warp] = machine.arrivals["block", warp].any_true
        machine.put(dest, lanes, results)  # a warp that must wait comes here again
        return _wait(machine, lanes, "block", pc)

    return converged(operands, step, needs_every_lane=True)


@instruction(r"barrier\.cluster\.arrive(?:\.release|\.relaxed)?(?:\.aligned)?")
def cluster_arrive(operands):
    def step(machine, lanes):
        for warp in lanes.warps:
            if ("cluster", warp) in machine.arrivals:
                raise PtxError("the cluster barrier is arrived at twice with no wait")
            meeting = _arrive(machine, warp, "cluster", machine.shared.cluster_warps)
            machine.arrivals["cluster", warp] = meeting

    return converged(operands, step)


@instruction(r"barrier\.cluster\.wait(?:\.acquire)?(?:\.aligned)?")
def cluster_wait(operands):
    pc = operands.pc

    def step(machine, lanes):
        if any(("cluster", warp) not in machine.arrivals for warp in lanes.warps):
            raise PtxError("deadlock: a warp waits at the cluster barrier without arriving")
        return _wait(machine, lanes, "cluster", pc)

    return converged(operands, step)
