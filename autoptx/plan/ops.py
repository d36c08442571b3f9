"""The steps of a warp's program. Each is printed by the template and def that its `printer` names.

A *vector* is the run of columns that a lane moves with one access. Registers are named here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple, dataclass_transform

from autoptx.plan.repair import Sums

Registers = Sequence[str]


@dataclass_transform()
class Op:
    """Every subclass is a dataclass."""

    printer: ClassVar[tuple[str, str]]

    def __init_subclass__(cls) -> None:
        dataclass(cls)


class RegisterFile:
    """Hands out virtual registers; ptxas maps them to real ones."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.used = 0

    def take(self, count: int) -> list[str]:
        self.used += count
        return [f"{self.prefix}{index}" for index in range(self.used - count, self.used)]


def cut(registers: Registers, parts: int) -> list[Registers]:
    """Into parts of equal length."""
    size = len(registers) // max(1, parts)
    return [registers[index * size :][:size] for index in range(parts)]


@dataclass(frozen=True)
class Rows:
    """The row that each lane accesses: `values[selector]`, or else a table's entry.

    Lanes whose selector lies past `values` have no row.
    """

    values: tuple[int, ...] = ()
    selector: str = ""
    choices: int = 1
    table: str = ""  # the address of this lane's 16-bit entry
    is_of_c: bool = False  # every lane has a row of B, if only one that meets zeros

    @property
    def stride(self) -> int | None:
        """The step between values, if there is just one."""
        if not self.values:
            return None
        steps = {second - first for first, second in pairwise(self.values)} or {1}
        return steps.pop() if len(steps) == 1 else None

    @property
    def origin(self) -> int:
        """The part of the row that needs no register."""
        return 0 if self.stride is None else self.values[0]

    @property
    def is_uniform(self) -> bool:
        return len(set(self.values)) == 1

    @property
    def live(self) -> str:
        """The predicate of the lanes that have a row, if some may have none."""
        return "%live" if self.is_of_c and len(self.values) < self.choices else ""

    @property
    def packed(self) -> list[int]:
        """The values as pairs of 16 bits, for `prmt` to choose from."""
        padded = [*self.values, *[self.values[0]] * (self.choices - len(self.values))]
        return [low | high << 16 for low, high in zip(padded[::2], padded[1::2], strict=True)]


class Vector(NamedTuple):
    """Registers for the vector that lies `offset` vectors from the lane's first."""

    offset: int
    registers: Registers
    old: Registers = ()  # for a store: what C held


class ReadB(Op):
    printer = ("/gathered/feed", "read_b")
    rows: Rows
    vectors: list[Vector]


class ReadC(Op):
    printer = ("/gathered/output", "read_c")
    rows: Rows
    vectors: list[Vector]


class WriteC(Op):
    printer = ("/gathered/output", "write_c")
    rows: Rows
    vectors: list[Vector]


class Repair(Op):
    """The offsets of the sums count entries past the address `table`, vectors and elements."""

    printer = ("/gathered/output", "repair")
    sums: Sums
    table: str


class RepairStored(Repair):
    """The same for sums that are already in C. Each has been through a `NoteStoredNan`."""

    printer = ("/gathered/output", "repair_stored")


class NoteNan(Op):
    printer = ("/epilogue", "note_nan")
    registers: Registers


class NoteStoredNan(NoteNan):
    printer = ("/epilogue", "note_stored_nan")


class WritePartial(Op):
    printer = ("/gathered/partials", "write_partial")
    rows: Rows
    vectors: list[Vector]
    part: int


class ReadA(Op):
    """Reads 16 bytes of A's fragments for each lane. `home` is set once all reads are known."""

    printer = ("/gathered/fragments", "read_a")
    registers: Registers
    home: str = "global"
    offset: int = 0


class AwaitChunk(Op):
    printer = ("/gathered/feed", "await_chunk")


class ReleaseChunk(Op):
    printer = ("/gathered/feed", "release_chunk")


class Clear(Op):
    printer = ("/arithmetic", "clear")
    registers: Registers


class Widen(Op):
    """Packed elements of B, each into a register of the accumulator's type."""

    printer = ("/arithmetic", "widen")
    values: Registers
    words: Registers


class SplitTf32(Op):
    """`low` gets what `high` misses, if there is one. Cutting is cheaper than rounding."""

    printer = ("/arithmetic", "split_tf32")
    high: Registers
    low: Registers
    values: Registers
    rounded: bool


class Permute(Op):
    printer = ("/arithmetic", "permute")
    result: str
    first: str
    second: str
    selector: int


class Shuffle(Op):
    """Each lane takes these registers from the lane whose number is its own rotated left."""

    printer = ("/arithmetic", "rotate_lanes")
    registers: Registers
    rotation: int


class Fma(Op):
    printer = ("/arithmetic", "fma")
    sums: Registers
    values: Registers
    coefficient: str


class Add(Op):
    """Adds `terms` to `sums` in f32, rounding to nearest."""

    printer = ("/arithmetic", "add")
    sums: Registers
    terms: Registers


class MultiplyTile(Op):
    printer = ("/arithmetic", "multiply_tile")
    opcode: str
    sums: Registers
    left: Registers
    right: Registers
    metadata: tuple[str, int] | None = None


class MultiplyWide(Op):
    """Sets `sums` to a sum of wgmma products, each (B, a tile of A, whether its low part)."""

    printer = ("/arithmetic", "multiply_wide")
    sums: Registers
    products: Sequence[tuple[Registers, ReadA, bool]]


class Fence(Op):
    """Keeps ptxas from merging a pass with the last, which runs it out of registers."""

    printer = ("/gathered/program", "fence")


class TableLoops(Op):
    """The compact form: for each pass `before`, then `round` along the tables, then `after`."""

    printer = ("/gathered/program", "table_loops")
    before: list[Op]
    round: list[Op]
    after: list[Op]
    repair: list[Op]  # for each pass again, at the end and only if there was a NaN
    pass_bytes: int
    index_bytes: int
    fragment_bytes: int
