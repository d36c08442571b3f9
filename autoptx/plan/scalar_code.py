"""Writes the instructions that compute one number, with no branch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoptx.dtypes import Element
from autoptx.plan.ops import RegisterFile

Value = str | float  # a register or a literal, or a number to be made one


class Instruction(NamedTuple):
    opcode: str
    operands: tuple[str, ...]


def bits_of(value: float, element: Element) -> int:
    return int(element.encode(value).view(f"u{element.size}"))


def literal(value: float, element: Element) -> str:
    """A number as a PTX operand of 32 or 64 bits."""
    bits = bits_of(value, element)
    if element.is_integer:
        return f"0x{bits:08X}"
    return f"0d{bits:016X}" if element.size == 8 else f"0f{bits:08X}"


def literal_value(operand: str) -> float | None:
    """The number that a floating-point literal stands for, or None for a register."""
    size = {"0f": 4, "0d": 8}.get(operand[:2])
    return size and float(np.array(int(operand[2:], 16), f"u{size}").view(f"f{size}"))


class ScalarCode:
    """Collects `instructions` on f32 or f64. Each method returns a new register with its result.

    Its arithmetic names the rounding, which keeps ptxas from contracting it. It overwrites %p.
    """

    def __init__(self, element: Element, file: RegisterFile) -> None:
        self.element, self._file = element, file
        self.instructions: list[Instruction] = []

    def real(self, opcode: str, *operands: Value) -> str:
        """Any instruction, whose `opcode` lacks the type."""
        return self._write(f"{opcode}.{self.element.name}", self._spell(operands))

    def integer(self, opcode: str, *operands: str | int) -> str:
        """An instruction on a register's bits. `opcode` lacks the width, as in `shr.s`."""
        return self._write(f"{opcode}{8 * self.element.size}", [*map(str, operands)])

    def add(self, x: Value, y: Value) -> str:
        return self.real("add.rn", x, y)

    def sub(self, x: Value, y: Value) -> str:
        return self.real("sub.rn", x, y)

    def mul(self, x: Value, y: Value) -> str:
        return self.real("mul.rn", x, y)

    def fma(self, x: Value, y: Value, z: Value) -> str:
        return self.real("fma.rn", x, y, z)

    def neg(self, x: Value) -> str:
        return self.real("neg", x)

    def polynomial(self, coefficients: Sequence[float], x: str) -> Value:
        total: Value = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            total = self.fma(total, x, coefficient)
        return total

    def test(self, comparison: str, x: Value, y: Value) -> None:
        """Set %p. A `comparison` such as `lt.and` combines with what %p was."""
        earlier = ["%p"] * ("." in comparison)
        operands = "%p", *self._spell((x, y)), *earlier
        self.instructions.append(Instruction(f"setp.{comparison}.{self.element.name}", operands))

    def select(self, passed: Value, failed: Value) -> str:
        """One of two values, by the last test."""
        return self.real("selp", passed, failed, "%p")

    def extreme(self, kind: str, x: Value, y: Value) -> str:
        """The `min` or the `max`, which is NaN if either is."""
        if self.element.size == 4:
            return self.real(f"{kind}.NaN", x, y)
        self.test("ltu" if kind == "min" else "gtu", x, y)
        if isinstance(y, str):
            self.test("eq.and", y, y)
        return self.select(x, y)

    def _spell(self, operands: Sequence[Value]) -> list[str]:
        return [x if isinstance(x, str) else literal(x, self.element) for x in operands]

    def _write(self, opcode: str, operands: Sequence[str]) -> str:
        (result,) = self._file.take(1)
        self.instructions.append(Instruction(opcode, (result, *operands)))
        return result
