"""The table of instructions, and what their operands mean.

A builder takes an instruction's operands and the groups that its pattern matched, and returns
`step(machine, lanes)`. A step returns None if all lanes go on to the next instruction, and
otherwise a list of `Move`s. Lanes that are in no move have exited.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.ptx.memory import PtxError

TYPES = {
    "pred": np.dtype(bool),
    **{f"{kind}{8 * size}": np.dtype(f"u{size}") for kind in "bu" for size in (1, 2, 4, 8)},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype("u2"),
    **dict.fromkeys(("tf32", "f16x2", "bf16x2"), np.dtype("u4")),
}
# How a register of each type is held.
RAW = {name: t if name == "pred" else np.dtype(f"u{t.itemsize}") for name, t in TYPES.items()}

_ADDRESS = re.compile(r"\[\s*([\w$%]+)\s*(?:\+\s*(-?\w+)\s*)?\]")
_BUILDERS = []


class Move(NamedTuple):
    """Threads that go on at `pc`. If they `wait`, that is once no others can run."""

    pc: int
    bits: int
    wait: bool = False


def instruction(pattern):
    def register(builder):
        _BUILDERS.append((re.compile(pattern), builder))
        return builder

    return register


@cache
def find_builder(opcode):
    for pattern, builder in _BUILDERS:
        if match := pattern.fullmatch(opcode):
            return builder, match.groups()
    raise PtxError(f"unknown instruction {opcode}")


def literal_bits(text, kind):
    """The bits of a literal as an operand of type `kind`."""
    dtype = TYPES[kind]
    if size := {"0f": 4, "0d": 8}.get(text[:2].lower()):
        if size != dtype.itemsize or len(text) != 2 + 2 * size:
            raise PtxError(f"{text} is not a literal of type {kind}")
        return int(text[2:], 16)
    if dtype.kind == "f":
        return int(np.array(float(text), dtype).view(RAW[kind]))
    return int(text.rstrip("U"), 0) % (1 << 8 * dtype.itemsize)


def elements(text):
    """The members of a vector operand, or a lone operand, as a list."""
    return [element.strip() for element in text.strip("{}").split(",")]


class Operands:
    """Turns the operands of the instruction at `pc` into slots of the register file."""

    def __init__(self, program, scope, pc, texts):
        self.program = program
        self.scope = scope
        self.pc = pc
        self.texts = texts

    def expect(self, *counts):
        if len(self.texts) not in counts:
            raise PtxError(f"expected {' or '.join(map(str, counts))} operands")
        return self.texts

    def dest(self, text, kind, may_be_wider=False):
        slot = self.program.new_slot(RAW[kind]) if text == "_" else self.scope.register(text)
        if slot is None or self.program.defined[slot]:
            raise PtxError(f"{text} is not a declared register")
        return self._checked(slot, text, kind, may_be_wider)

    def source(self, text, kind, may_be_wider=False):
        if text[0] in "-0123456789":
            return self.program.constant(literal_bits(text, kind), RAW[kind])
        if (slot := self.scope.register(text)) is not None:
            return self._checked(slot, text, kind, may_be_wider)
        symbol, _, offset = text.partition("+")
        if (address := self.program.symbols.get(symbol.strip())) is None:
            raise PtxError(f"{text} is not declared")
        return self.program.constant(address + int(offset or "0", 0), RAW[kind])

    def address(self, text):
        """A slot and an offset."""
        if not (match := _ADDRESS.fullmatch(text)):
            raise PtxError(f"{text} is not an address")
        slot = self.scope.register(match[1])
        return self.source(match[1], "u64") if slot is None else slot, int(match[2] or "0", 0)

    def dtype(self, slot):
        return self.program.values[slot].dtype

    def writes_shared(self, size):
        self.program.shared_grain = min(self.program.shared_grain, size)

    def _checked(self, slot, text, kind, may_be_wider):
        held = self.dtype(slot)
        if held != RAW[kind] and not (may_be_wider and held.itemsize > RAW[kind].itemsize):
            raise PtxError(f"{text} cannot hold a {kind}")
        return slot
