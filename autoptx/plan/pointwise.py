"""Turns a graph into instructions, for several columns at once."""

import math
from collections.abc import Callable, Mapping, Sequence

from autoptx.dtypes import DTYPES, DType, Element
from autoptx.plan import elementary
from autoptx.plan.approximate import Approximations
from autoptx.plan.ops import RegisterFile, Registers
from autoptx.plan.scalar_code import Instruction, ScalarCode, literal, literal_value
from autoptx.problem.graph import OPERATORS, Node, in_order

__all__ = ["Instruction", "literal", "lower", "operate"]

_COMPARISONS = {"lt": "lt", "le": "le", "eq": "eq", "ne": "neu"}  # NaN is unequal to everything
_ELEMENTARY: dict[str, Callable[[ScalarCode, str], str]] = {
    "exp": elementary.exp,
    "log": elementary.log,
    "tanh": elementary.tanh,
    "erf": elementary.erf,
}


def operate(
    kind: str, results: Registers, operands: Sequence[Registers], dtype: DType, file: RegisterFile
) -> list[Instruction]:
    """Code for one of `OPERATORS`, on sm_80 or later. Each operand has a register or a literal for
    each of the `results`, and the exponent of a power is a literal.

    It has no branch, and overwrites %p. A result may be an operand of its own column. ptxas may
    contract its products and sums, and for a `dtype` of 16 bits it is only as accurate as that.
    """
    code = ScalarCode(dtype.accumulator, file)
    for result, *column in zip(results, *operands, strict=True):
        _operate_once(code, kind, column, dtype)
        opcode, (_, *sources) = code.instructions.pop()
        code.instructions.append(Instruction(opcode, (result, *sources)))
        file.used -= 1  # the last register was not needed
    return code.instructions


def lower(
    results: Sequence[tuple[Node, Registers]],
    inputs: Mapping[str, Registers],
    element: Element,
    file: RegisterFile,
    dtype: DType | None = None,
) -> list[Instruction]:
    """Code that leaves each node in its registers, of which it and each input have one a column.

    With a function's `dtype`, each node is as `operate` makes it. Without, nothing is contracted
    or approximated. The instructions of one node follow each other, so that they can share an f64
    literal.
    """
    width, code = len(results[0][1]), list[Instruction]()
    held: dict[Node, Registers] = {}
    for node in in_order(node for node, _ in results):
        if node.operands:
            operator, held[node] = OPERATORS[node.kind], file.take(width)
            opcode = operator.for_integers if element.is_integer else operator.for_floats
            operands = [held[each] for each in node.operands]
            if opcode and dtype is None:
                columns = zip(held[node], *operands, strict=True)
                code += (Instruction(f"{opcode}.{element.name}", each) for each in columns)
            else:
                code += operate(
                    node.kind, held[node], operands, dtype or DTYPES[element.name], file
                )
        elif isinstance(node.value, str):
            held[node] = inputs[node.value]
        else:
            held[node] = [literal(node.value, element)] * width
    for node, registers in results:
        moves = (pair for pair in zip(registers, held[node], strict=True) if pair[0] != pair[1])
        code += (Instruction(f"mov.{element.name}", pair) for pair in moves)
    return code


def _operate_once(code: ScalarCode, kind: str, operands: Sequence[str], dtype: DType) -> str:
    """The last instruction that it writes gives the result."""
    cheap = Approximations(code, dtype.c) if dtype.c != dtype.accumulator else None
    first, last = operands[0], operands[-1]
    if kind in ("add", "sub", "mul"):
        return code.real(kind, *operands)
    if kind in ("min", "max"):
        return code.extreme(kind, *operands)
    if kind in _COMPARISONS:
        code.test(_COMPARISONS[kind], *operands)
        return code.select(1.0, 0.0)
    if kind == "where":
        code.test("neu", first, 0.0)
        return code.select(*operands[1:])
    if kind == "pow":
        if (exponent := literal_value(last)) is None:
            raise ValueError(f"the exponent of a power must be a literal, and is {last}")
        return elementary.power(code, first, exponent, (cheap or elementary).power_of_magnitude)
    if kind == "div" and (factor := _factor_for(last, code.element, is_exact=not cheap)):
        return code.real("mul", first, factor)
    if cheap and kind in ("div", "sqrt", *_ELEMENTARY):
        return str(getattr(cheap, kind)(*operands))
    if kind in _ELEMENTARY:
        return _ELEMENTARY[kind](code, first)
    if kind == "div" and literal_value(first) == 1:
        return code.real("rcp.rn", last)
    return code.real(OPERATORS[kind].for_floats, *operands)


def _factor_for(divisor: str, element: Element, *, is_exact: bool) -> float | None:
    """The reciprocal of a literal, if multiplying by it may stand for the division."""
    value = literal_value(divisor)
    if not value or not element.smallest_normal <= abs(value) <= 1 / element.smallest_normal:
        return None
    return None if is_exact and abs(math.frexp(value)[0]) != 0.5 else 1 / value
