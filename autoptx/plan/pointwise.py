"""Turns a graph into instructions, for several columns at once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autoptx.dtypes import Element
from autoptx.plan.ops import RegisterFile, Registers
from autoptx.problem.graph import OPERATORS, Node, in_order


class Instruction(NamedTuple):
    opcode: str
    operands: tuple[str, ...]


def literal(value: float, element: Element) -> str:
    """A number as a PTX operand of 32 or 64 bits."""
    bits = int(element.encode(value).view(f"u{element.size}"))
    if element.is_integer:
        return f"0x{bits:08X}"
    return f"0d{bits:016X}" if element.size == 8 else f"0f{bits:08X}"


def lower(
    results: Sequence[tuple[Node, Registers]],
    inputs: Mapping[str, Registers],
    element: Element,
    file: RegisterFile,
) -> list[Instruction]:
    """Code that leaves each node in its registers, of which it and each input have one a column.

    The instructions of one node follow each other, so that they can share an f64 literal.
    """
    width, code = len(results[0][1]), list[Instruction]()
    held: dict[Node, Registers] = {}
    for node in in_order(node for node, _ in results):
        if node.operands:
            operator, held[node] = OPERATORS[node.kind], file.take(width)
            opcode = operator.for_integers if element.is_integer else operator.for_floats
            columns = zip(held[node], *(held[each] for each in node.operands), strict=True)
            code += (Instruction(f"{opcode}.{element.name}", each) for each in columns)
        elif isinstance(node.value, str):
            held[node] = inputs[node.value]
        else:
            held[node] = [literal(node.value, element)] * width
    for node, registers in results:
        moves = (pair for pair in zip(registers, held[node], strict=True) if pair[0] != pair[1])
        code += (Instruction(f"mov.{element.name}", pair) for pair in moves)
    return code
