"""Moves most of the work on a linear element's metric from each point to the element.

PyFR weights each vertex by a polynomial in the point's coordinates. Collected by the powers of
those coordinates, the coefficients are the same at all points. A hexahedron's point then takes
27 multiply-adds in place of 72.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

from autoptx.problem.graph import Node, in_order
from autoptx.tracing.algebra import ONE, is_constant, operate

Powers = tuple[Node, ...]  # values for each row, which are multiplied together
# The weight of each term, which is some powers times a value of the element, or times `ONE`.
Polynomial = dict[tuple[Powers, Node], float]

_MOST_TERMS = 256  # four times a hexahedron's


def collect_by_point(outputs: Sequence[Sequence[Node]]) -> tuple[tuple[Node, ...], ...]:
    """Outputs that differ from these only by rounding."""
    polynomials: dict[Node, Polynomial] = {}
    new: dict[Node, Node] = {}

    def rewritten(node: Node) -> Node:
        if node not in new:
            new[node] = _collected(polynomials[node]) or node
        return new[node]

    for node in in_order(node for nodes in outputs for node in nodes):
        polynomial = _polynomial(node, [polynomials.get(x) for x in node.operands])
        if polynomial and len(polynomial) <= _MOST_TERMS:
            polynomials[node] = polynomial
        else:
            new[node] = replace(node, operands=tuple(map(rewritten, node.operands)))
    return tuple(tuple(map(rewritten, nodes)) for nodes in outputs)


def _polynomial(node: Node, operands: Sequence[Polynomial | None]) -> Polynomial | None:
    """None unless the node is a polynomial in the rows' values, and linear in the element's."""
    if node.kind == "constant":
        return {((), ONE): node.value}
    if node.kind == "row_values":
        return {((node,), ONE): 1}
    if node.kind == "argument":
        return {((), node): 1} if node.rows == 1 else None
    known = [x for x in operands if x]
    if not known or len(known) < len(operands):
        return None
    first, last = known[0], known[-1]
    if node.kind in ("add", "sub"):
        sign = 1 if node.kind == "add" else -1
        return {term: first.get(term, 0) + sign * last.get(term, 0) for term in first | last}
    if node.kind == "neg":
        return {term: -weight for term, weight in first.items()}
    if node.kind == "div" and is_constant(divisor := node.operands[1]) and divisor.value:
        return {term: weight / divisor.value for term, weight in first.items()}
    return _times(first, last) if node.kind == "mul" else None


def _times(first: Polynomial, second: Polynomial) -> Polynomial | None:
    result: Polynomial = defaultdict(float)
    for (powers, x), (others, y) in product(first, second):
        if ONE not in (x, y):
            return None
        merged = tuple(sorted(powers + others, key=lambda node: node.digest))
        result[merged, y if x == ONE else x] += first[powers, x] * second[others, y]
    return dict(result)


def _collected(polynomial: Polynomial) -> Node | None:
    """None unless it is linear in the element's values, and takes less work at a point so."""
    by_powers: dict[Powers, dict[Node, float]] = defaultdict(dict)
    for (powers, value), weight in polynomial.items():
        if weight:
            by_powers[powers][value] = weight
    values = {value for weights in by_powers.values() for value in weights}
    if ONE in values or not 1 < len(by_powers) < len(values):
        return None
    terms = []
    for powers in sorted(by_powers, key=lambda powers: (len(powers), [x.digest for x in powers])):
        pairs = sorted(by_powers[powers].items(), key=lambda pair: pair[0].value)
        coefficient = operate("mul", *_weighted_sum(pairs))
        terms.append(operate("mul", coefficient, _fold("mul", [ONE, *powers])))
    return _fold("add", terms)


def _weighted_sum(pairs: Sequence[tuple[Node, float]]) -> tuple[Node, float]:
    """A node, and its weight. Sums that differ only in their signs share the nodes of halves."""
    if len(pairs) == 1:
        return pairs[0]
    middle = len(pairs) // 2
    (x, weight), (y, other) = _weighted_sum(pairs[:middle]), _weighted_sum(pairs[middle:])
    ratio = other / weight
    return operate("add" if ratio > 0 else "sub", x, operate("mul", y, abs(ratio))), weight


def _fold(kind: str, nodes: Sequence[Node]) -> Node:
    return reduce(lambda x, y: operate(kind, x, y), nodes)
