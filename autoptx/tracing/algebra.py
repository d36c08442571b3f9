"""Makes pointwise nodes, in one form for each value, so that equal ones are found to be equal."""

import math

import numpy as np

from autoptx.problem.graph import OPERATORS, Node, apply, as_node
from autoptx.tracing.errors import TraceError

ZERO, ONE = as_node(0), as_node(1)
_COMMUTATIVE = "add", "mul", "eq", "ne"


def is_constant(node: Node, value: float | None = None) -> bool:
    return node.kind == "constant" and value in (None, node.value)


def operate(kind: str, *operands: Node | float) -> Node:
    """`apply`, without the work that changes nothing."""
    nodes = list(map(as_node, operands))
    if all(map(is_constant, nodes)):
        with np.errstate(all="ignore"):
            return as_node(OPERATORS[kind].function(*(np.float64(x.value) for x in nodes)))
    if kind in _COMMUTATIVE:
        nodes.sort(key=lambda node: (is_constant(node), node.digest))
    first, last = nodes[0], nodes[-1]
    if kind in ("add", "sub") and is_constant(last, 0):
        return first
    if kind in ("mul", "div") and is_constant(last, 1):
        return first
    if kind in ("mul", "div") and is_constant(last, -1):
        return operate("neg", first)
    if kind == first.kind == "neg":
        return first.operands[0]
    if kind == "where" and is_constant(first):
        return nodes[1] if first.value else last
    return apply(kind, *nodes)


def weighted(weight: Node, x: Node) -> Node:
    """A term of a contraction, which does not multiply its zeros."""
    return ZERO if is_constant(weight, 0) else operate("mul", weight, x)


def power(x: Node, exponent: Node) -> Node:
    if not (is_constant(exponent) and math.isfinite(exponent.value)):
        raise TraceError(
            "an exponent must be one finite constant, and not an argument: close over it, or "
            "write np.exp(p * np.log(x)) for x ** p"
        )
    p = exponent.value
    if p % 1 and abs(p) != 0.5:
        return operate("pow", x, p)
    if p < 0:
        return operate("div", 1, power(x, as_node(-p)))
    if p == 0.5:
        return operate("sqrt", x)
    result = ONE
    for bit in f"{int(p):b}":
        result = operate("mul", result, result)
        if bit == "1":
            result = operate("mul", result, x)
    return result


def sign(x: Node) -> Node:
    """Zero and NaN stay as they are."""
    not_positive = operate("where", operate("lt", x, 0), -1, x)
    return operate("where", operate("lt", 0, x), 1, not_positive)
