"""Times products on a GPU, and measures the copy rate that they are held against."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from autoptx.config import read_config
from autoptx.gpu.buffers import Launcher, Operands
from autoptx.gpu.device import Device
from autoptx.gpu.timing import Action, graph_of, time_each
from autoptx.measure.inputs import Inputs
from autoptx.measure.placement import Case, Placement, shrink_to_fit
from autoptx.problem.computation import Computation
from autoptx.problem.indices import FunctionWithIndices

# Beside a launch this long, the delays of the host are small, so it need not be repeated.
LONG_SECONDS = 0.02
# The most that a launch may take. A display's watchdog ends one after as little as 2 s.
LONGEST_SECONDS = 1

_PROBE_COLUMNS = 256  # the widest tile, so that fewer would take about as long
_PROBE_SECONDS = LONGEST_SECONDS / 16  # a launch this long shows the pace of a full card
_L2_MULTIPLE = 4  # operands that are used again only after so many times its size have left L2
_SPARE_BYTES = 1 << 30  # the most that is spent on rotating sets of operands
_COPY_BYTES = 256 << 20  # several times any L2, so that a copy runs at the speed of memory


@dataclass(frozen=True)
class Effort:
    """How long to measure: `rounds` replays of a graph that runs for about `graph_seconds`."""

    rounds: int
    graph_seconds: float
    max_launches: int


QUICK = Effort(**read_config("search")["quick"])
THOROUGH = Effort(**read_config("search")["thorough"])
LIBRARY = Effort(**read_config("search")["library"])


def time_launchers(
    inputs: Inputs,
    launchers: Sequence[Launcher],
    n: int,
    align: int = 16,
    effort: Effort = THOROUGH,
    give_up_seconds: float = math.inf,
) -> list[float]:
    """The seconds for one launch of each, timed in turn, with B and C never found in L2.

    If single launches of all take longer than `give_up_seconds` or `LONG_SECONDS`, their times
    are returned.
    For dependent launch, pass `partial(kernel, dependent=True)`.
    """
    device, problem, l2 = inputs.device, inputs.problem, inputs.device.card.l2_bytes
    data = inputs.for_timing
    single = data.place(Case(n, align))
    wanted = math.ceil(_L2_MULTIPLE * l2 / (problem.bytes_per_column * n * single.batch))
    sets = max(1, min(wanted, effort.max_launches, _SPARE_BYTES // single.size))
    placement = data.place(single.case, sets)
    # If the sets are too small to push each other out of L2, a copy does so between replays.
    sweep = _L2_MULTIPLE // 2 * l2 if sets < wanted else 0
    arena = device.arena(placement.size + 2 * sweep)
    scratch = arena + placement.size
    before = partial(device.copy, scratch + sweep, scratch, sweep) if sweep else None
    operands = data.fill(arena, placement)

    # Twice each, as the host may stall between an event and its launch.
    twice = time_each(device, [partial(each, operands[0]) for each in launchers] * 2)
    rough = list(map(min, twice[: len(launchers)], twice[len(launchers) :]))
    if min(rough) > min(give_up_seconds, LONG_SECONDS):
        return rough
    launches = min(effort.max_launches, effort.graph_seconds / min(rough))
    laps = max(1, round(launches / sets))
    sequence = operands[: math.ceil(launches)] if sweep else operands * laps
    with ExitStack() as stack:
        replays = [
            stack.enter_context(graph_of(device, partial(_launch_all, launcher, sequence)))
            for launcher in launchers
        ]
        seconds = time_in_turn(device, replays, effort.rounds, before)
    return [total / len(sequence) for total in seconds]


def largest_n(device: Device, problem: Computation, n: int, align: int = 16) -> int:
    """`n`, or the largest size below it whose buffers fit the device; 0 if none does."""
    room = device.arena_limit() - _L2_MULTIPLE * device.card.l2_bytes
    if isinstance(problem, FunctionWithIndices):  # its flat arrays may be long at any n
        lengths = problem.indices.argument_lengths, problem.indices.result_lengths
        room -= problem.dtype.b.size * sum(sum(side.values()) for side in lengths)
    return shrink_to_fit(problem, Case(n, align), room)


def timely_n(inputs: Inputs, launcher: Launcher, case: Case) -> int:
    """The case's n, or about the largest below it at which a launch ends within `LONGEST_SECONDS`.

    It is found by launching on fewer columns, since further columns cost no more than the first.
    """
    device, n = inputs.device, _PROBE_COLUMNS
    while n < case.n:
        placement = Placement(inputs.problem, replace(case, n=n))
        (operands,) = inputs.reference_for(case).fill(device.arena(placement.size), placement)
        # Twice, as the first launch may have to load its code.
        seconds = min(time_each(device, [partial(launcher, operands)] * 2))
        if seconds * case.n <= LONGEST_SECONDS * n:
            break
        if seconds > _PROBE_SECONDS or 4 * n >= case.n:
            return n * max(1, int(LONGEST_SECONDS / seconds))
        n *= 4
    return case.n


def time_in_turn(
    device: Device, actions: Sequence[Action], rounds: int, before: Action | None = None
) -> list[float]:
    """The median seconds of each action, after a round to warm up. `before` is not timed.

    The order changes from round to round, so that neither a clock that is still rising nor one
    that the power limit pulls down favours any of them.
    """
    count = len(actions)
    turns = list(range(count)) + _turns(count, rounds)
    steps = [step for index in turns for step in (before, actions[index]) if step]
    seconds = time_each(device, steps)[1::2] if before else time_each(device, steps)
    timed = list(zip(turns, seconds, strict=True))[count:]
    return [median(time for which, time in timed if which == index) for index in range(count)]


def _turns(count: int, rounds: int) -> list[int]:
    turns = []
    for index in range(rounds):
        rotated = [(place + index // 2) % count for place in range(count)]
        turns += rotated[::-1] if index % 2 else rotated
    return turns


def copy_rate(device: Device) -> float:
    """Bytes read and written per second by a copy within the device, which sets the floor."""
    size = min(_COPY_BYTES, device.arena_limit() // 2)
    arena = device.arena(2 * size)
    copy = partial(device.copy, arena + size, arena, size)
    repeats = 8
    (seconds,) = time_in_turn(device, [lambda: [copy() for _ in range(repeats)]], rounds=9)
    return 2 * size * repeats / seconds


def warm_up(device: Device, seconds: float) -> None:
    """Keep the GPU busy for about so long, as its clock falls while it idles."""
    size = _COPY_BYTES // 2
    arena = device.arena(2 * size)
    while seconds > 0:
        seconds -= sum(time_each(device, [partial(device.copy, arena + size, arena, size)] * 8))


def _launch_all(launcher: Launcher, sequence: Sequence[Operands]) -> None:
    for operands in sequence:
        launcher(operands)
