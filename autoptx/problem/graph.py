"""Arithmetic as frozen nodes, which can be evaluated, hashed and turned into PTX."""

import hashlib
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autoptx.matrix.constant import ConstantMatrix


class Operator(NamedTuple):
    """What a pointwise node computes from `arity` operands. A comparison gives 1 or 0."""

    arity: int
    function: Callable[..., Any]
    for_floats: str = ""  # the PTX opcode without its type, if one instruction does it
    for_integers: str = ""


def _erf(x: Any) -> Any:
    from scipy.special import erf  # slow to import, and seldom needed

    return erf(x)


def _as_number(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: np.asarray(test(x, y), np.result_type(x, y))


OPERATORS = {
    "add": Operator(2, operator.add, "add.rn", "add"),
    "sub": Operator(2, operator.sub, "sub.rn", "sub"),
    "mul": Operator(2, operator.mul, "mul.rn", "mul.lo"),
    "fma": Operator(3, lambda x, y, z: x * y + z, "fma.rn", "mad.lo"),
    "div": Operator(2, np.divide, "div.rn"),
    "neg": Operator(1, operator.neg, "neg"),
    "abs": Operator(1, abs, "abs"),
    "sqrt": Operator(1, np.sqrt, "sqrt.rn"),
    "pow": Operator(2, np.power),  # the exponent is a constant
    "exp": Operator(1, np.exp),
    "log": Operator(1, np.log),
    "tanh": Operator(1, np.tanh),
    "erf": Operator(1, _erf),
    "min": Operator(2, np.minimum),
    "max": Operator(2, np.maximum),
    "lt": Operator(2, _as_number(operator.lt)),
    "le": Operator(2, _as_number(operator.le)),
    "eq": Operator(2, _as_number(operator.eq)),
    "ne": Operator(2, _as_number(operator.ne)),
    "where": Operator(3, np.where),
}


@dataclass(frozen=True, eq=False)
class Node:
    """A value that has `rows` numbers in each column. One row stands for any count of equal ones.

    | kind | value |
    |---|---|
    | one of `OPERATORS` | |
    | constant | a float |
    | input | the name of a number that is given at run time |
    | argument | the number of an array among a function's arguments, and one of its components |
    | row_values | a `ConstantMatrix` of one column |
    | product | a `ConstantMatrix` for each operand; the node is the sum of their products |
    | gather | the number of a flat argument; its operand is a component of an array of indices |
    | scatter | nothing; its first operand is added to a flat result, at the indices of its second |

    Nodes that compute the same thing in the same way have one `digest`, and are equal.
    """

    kind: str
    operands: tuple["Node", ...] = field(default=(), repr=False)
    value: Any = ""
    rows: int = 1
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        value = [matrix.hash for matrix in self.matrices] or self.value
        parts = self.kind, value, self.rows, *(operand.digest for operand in self.operands)
        object.__setattr__(self, "digest", hashlib.sha256(repr(parts).encode()).hexdigest())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def matrices(self) -> tuple[ConstantMatrix, ...]:
        if self.kind == "row_values":
            return (self.value,)
        return tuple(self.value) if self.kind == "product" else ()


def named(name: str) -> Node:
    return Node("input", value=name)


def argument(array: int, component: int, rows: int) -> Node:
    return Node("argument", value=(array, component), rows=rows)


def row_values(column: ConstantMatrix) -> Node:
    return Node("row_values", value=column, rows=column.shape[0])


def product(terms: Iterable[tuple[ConstantMatrix, Node]]) -> Node:
    """The sum of each matrix times its node, which has as many rows as the matrix has columns."""
    matrices, operands = zip(*terms, strict=True)
    return Node("product", operands, matrices, matrices[0].shape[0])


def gather(array: int, indices: Node) -> Node:
    return Node("gather", (indices,), array, indices.rows)


def scatter(values: Node, indices: Node) -> Node:
    return Node("scatter", (values, indices), rows=indices.rows)


def apply(kind: str, *operands: Node | float) -> Node:
    nodes = tuple(map(as_node, operands))
    return Node(kind, nodes, rows=max(node.rows for node in nodes))


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else Node("constant", value=float(value))


def in_order(results: Iterable[Node], known: Container[Node] = ()) -> Iterator[Node]:
    """Each distinct node that the results need, after its operands unless it is `known`."""
    seen: set[Node] = set()
    pending = [(node, False) for node in results][::-1]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            operands = () if node in known else node.operands[::-1]
            pending += [(node, True), *((operand, False) for operand in operands)]


def evaluate(
    result: Node, inputs: Mapping[str, Any], number: Callable[[float], Any] = float
) -> Any:
    """A pointwise graph's value for numbers or numpy arrays. `number` converts each constant."""
    values: dict[Node, Any] = {}
    for node in in_order([result]):
        if node.operands:
            values[node] = OPERATORS[node.kind].function(*map(values.get, node.operands))
        else:
            values[node] = inputs[node.value] if isinstance(node.value, str) else number(node.value)
    return values[result]
