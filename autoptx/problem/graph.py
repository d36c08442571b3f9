"""Pointwise arithmetic as frozen nodes, which can be evaluated, hashed and turned into PTX."""

import hashlib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Operator(NamedTuple):
    function: Callable[..., Any]
    for_floats: str  # the PTX opcode, without its type
    for_integers: str


OPERATORS = {
    "add": Operator(operator.add, "add.rn", "add"),
    "sub": Operator(operator.sub, "sub.rn", "sub"),
    "mul": Operator(operator.mul, "mul.rn", "mul.lo"),
    "fma": Operator(lambda x, y, z: x * y + z, "fma.rn", "mad.lo"),
}


@dataclass(frozen=True)
class Node:
    """A named input, a constant, or one of `OPERATORS` applied to other nodes.

    Nodes that compute the same thing in the same way have one `digest`, and are equal.
    """

    kind: str = field(compare=False)
    operands: tuple["Node", ...] = field(default=(), compare=False, repr=False)
    value: str | float = field(default="", compare=False)
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        parts = self.kind, self.value, *(operand.digest for operand in self.operands)
        object.__setattr__(self, "digest", hashlib.sha256(repr(parts).encode()).hexdigest())


def named(name: str) -> Node:
    return Node("input", value=name)


def apply(kind: str, *operands: Node | float) -> Node:
    return Node(kind, tuple(map(as_node, operands)))


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else Node("constant", value=float(value))


def in_order(results: Iterable[Node]) -> Iterator[Node]:
    """Each distinct node that the results need, after all of its operands."""
    seen: set[Node] = set()
    pending = [(node, False) for node in results][::-1]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((operand, False) for operand in node.operands[::-1])]


def evaluate(
    result: Node, inputs: Mapping[str, Any], number: Callable[[float], Any] = float
) -> Any:
    """Its value for numbers or numpy arrays. `number` converts each constant."""
    values: dict[Node, Any] = {}
    for node in in_order([result]):
        if node.operands:
            values[node] = OPERATORS[node.kind].function(*map(values.get, node.operands))
        else:
            values[node] = inputs[node.value] if isinstance(node.value, str) else number(node.value)
    return values[result]
