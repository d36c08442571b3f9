"""What a candidate needs of an SM."""

from autoptx.plan.fused.candidate import FusedCandidate
from autoptx.plan.fused.outline import Outline
from autoptx.plan.occupancy import register_limit

_OTHER_REGISTERS = {"fma": 20, "mma": 36}  # addresses, counters and tiles of A


def registers_for_each_value(outline: Outline, width: int) -> int:
    return width * outline.dtype.accumulator.size // 4


def registers_needed(outline: Outline, width: int) -> float:
    return _OTHER_REGISTERS[outline.method.unit] + outline.most_held * registers_for_each_value(
        outline, width
    )


def room_for_cells(outline: Outline, candidate: FusedCandidate) -> float:
    """The size of the cells that a thread's registers can hold."""
    spare = (
        register_limit(candidate.threads * candidate.blocks) - _OTHER_REGISTERS[outline.method.unit]
    )
    spare -= 24 * ("margin" in candidate.knobs) + 999 * ("late" in candidate.knobs)
    return spare / registers_for_each_value(outline, candidate.width)
