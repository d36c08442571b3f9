"""Rewrites a function's graph with the nodes of `nodes.py`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.matrix.constant import ConstantMatrix, Indices
from autoptx.plan.algorithm import Unfit
from autoptx.plan.fused.factors import Factors, Term, axis_of, mirror_steps
from autoptx.plan.fused.nodes import LEAVES, Entries, Numbers, Position, Sweep, table, with_operands
from autoptx.problem.function import Function
from autoptx.problem.graph import Node, apply, as_node, in_order

_LONGEST_TABLE_ROW = 256  # each entry of a row is a read in the code
_MOST_TABLE_READS = 2000
_MOST_NONZEROS = 1 << 21  # of a matrix that is not a selection; others never fit an SM
# The turns within a product. Its Kronecker factors have those from 0 up.
_BEFORE, _AFTER = -1, 3


class Style(NamedTuple):
    """How products are computed.

    With an `order`, a Kronecker product is a sweep along each axis in that order, and the next
    product goes the other way, so that the two meet along one axis. `by_rows` computes each row
    of any other product by itself, from tables of its entries.
    """

    order: tuple[int, ...] = ()
    by_rows: bool = False


class Rewritten:
    """`stores` are the graph's results. A node that needs no sweep is not in `positions`."""

    def __init__(self, function: Function, style: Style, factors: Factors) -> None:
        self._style, self._round = style, function.dtype.b.round
        self._factors = factors
        self.positions: dict[Node, Position] = {}
        self._placed: set[Node] = set()
        self._table_reads = 0
        self._matrices: set[str] = set()
        # The boxes of points that the function's Kronecker products act on
        matrices = (a for node in function.products for a in node.matrices if style.order)
        terms = (term for a in matrices if a.row_lengths.max() > 1 for term in factors.terms(a))
        boxes = (box for term in terms for box in zip(*term.shapes, strict=True))
        self._boxes = [box for box in dict.fromkeys(boxes) if min(box) > 1]
        new: dict[Node, Node] = {}
        for node in function.nodes:
            operands = [new[operand] for operand in node.operands]
            if node.kind == "product":
                made = self._product(node.matrices, operands)
            elif node.kind == "row_values":
                made = table(self._round(node.value.tile(range(node.rows), [0])[:, 0]))
            else:
                made = with_operands(node, operands) if operands else node
            new[node] = made if made.rows == node.rows else Node("spread", (made,), rows=node.rows)
        self.stores = [
            Node("store", new[node].operands, (index, component), node.rows)
            if array.is_flat
            else Node("store", (new[node],), (index, component), array.rows)
            for index, array in enumerate(function.results)
            for component, node in enumerate(function.outputs[index])
        ]
        for store in self.stores:
            self._position(store)

    def _position(self, result: Node) -> Position | None:
        for node in list(in_order([result], self._placed)):
            self._placed.add(node)
            earlier = [self.positions[each] for each in node.operands if each in self.positions]
            if node.kind == "sweep":
                self.positions[node] = node.value.position
            elif earlier:
                last = max(earlier)
                # Other threads wrote the rows that a take reads.
                is_take = node.kind == "take"
                self.positions[node] = Position(last.level + 1, _BEFORE - 1) if is_take else last
        return self.positions.get(result)

    def _product(self, matrices: Sequence[ConstantMatrix], operands: Sequence[Node]) -> Node:
        rows, positions = matrices[0].shape[0], list(map(self._position, operands))
        level = 1 + max(position.level if position else 0 for position in positions)
        parts, whole = [], []
        factored = defaultdict[object, list[tuple[Term, Node]]](list)
        for a, x, position in zip(matrices, operands, positions, strict=True):
            if a.nnz > max(_MOST_NONZEROS, rows):
                raise Unfit(f"a matrix has {a.nnz:,} nonzeros")
            is_selection = a.row_lengths.max() <= 1
            if x.rows > 1 and (face := self._to_or_from_face(a, x, level)):
                parts.append(face)
                continue
            if self._style.order and x.rows > 1 and not is_selection and self._factors.terms(a):
                for term in self._factors.terms(a):
                    factored[term.shapes, term.row].append((term, self._computed_once(x)))
                continue
            if not (entries := self._entries(a)).rows.size:
                continue
            is_diagonal = x.rows == rows and np.array_equal(entries.rows, entries.columns)
            if is_diagonal or x.rows == 1 or (is_selection and not position) or self._style.by_rows:
                parts.append(self._by_rows(entries, rows, x))
            else:
                whole.append(self._with_known_sign(entries, x))
        parts += (self._kronecker(terms, rows, level) for terms in factored.values())
        if whole:
            parts.append(_sweep(whole, Position(level, _AFTER), (rows,)))
        parts.sort(key=lambda part: self._position(part) or Position(0, 0))
        return _total(_joined(parts)) if parts else as_node(0)

    def _axes(self, count: int, level: int) -> list[int]:
        """Those of a box, in the order in which they are swept."""
        return [axis for axis in self._style.order if axis < count][:: 1 if level % 2 else -1]

    def _to_or_from_face(self, a: ConstantMatrix, x: Node, level: int) -> Node | None:
        """The points of a face may be in any order, which hides the factors of such a matrix."""
        for box in self._boxes:
            if a.nnz == math.prod(box) == max(a.shape):
                entries = self._entries(a)
                if (axis := axis_of(entries, a.shape, box)) is not None:
                    position = Position(level, self._axes(len(box), level).index(axis))
                    shape = box if a.shape[0] == a.nnz else a.shape[:1]
                    return _sweep([(entries, self._computed_once(x))], position, shape)
        return None

    def _with_known_sign(self, entries: Entries, x: Node) -> tuple[Entries, Node]:
        """A matrix and its negative then share their tiles."""
        negated = Entries(entries.rows, entries.columns, -entries.values)
        if negated.digest in self._matrices:
            return negated, apply("neg", x)
        self._matrices.add(entries.digest)
        return entries, x

    def _entries(self, a: ConstantMatrix) -> Entries:
        starts, columns, values = a.csr()
        rows, values = np.repeat(np.arange(a.shape[0]), np.diff(starts)), self._round(values)
        return Entries(*(each[values != 0] for each in (rows, columns, values)))

    def _computed_once(self, x: Node) -> Node:
        """Work that needs no sweep is otherwise done again by each phase that uses it."""
        if x.kind in LEAVES or x.rows == 1 or self._position(x):
            return x
        return _sweep([(Entries.moving(x.rows), x)], Position(1, _BEFORE - 2), (x.rows,))

    def _by_rows(self, entries: Entries, rows: int, x: Node) -> Node:
        """The product as pointwise work on the first entry of each row, the second, and so on."""
        if (longest := entries.longest_row) > _LONGEST_TABLE_ROW:
            raise Unfit(f"a row of a matrix has {longest:,} nonzeros")
        self._table_reads += longest
        if self._table_reads > _MOST_TABLE_READS:
            raise Unfit(f"its products take over {_MOST_TABLE_READS:,} reads for each row")
        x = self._computed_once(x) if longest > 1 else x
        parts = []
        for place in range(longest):
            chosen = entries.places == place
            index, weights = np.minimum(np.arange(rows), x.rows - 1), np.zeros(rows)
            index[entries.rows[chosen]] = entries.columns[chosen]
            weights[entries.rows[chosen]] = entries.values[chosen]
            part = self._take(x, index)
            if not weights.all():  # a row that has no such entry must not multiply an inf by zero
                part = apply("where", table(weights), part, 0)
            is_copy = (entries.values[chosen] == 1).all()
            parts.append(part if is_copy else apply("mul", table(weights), part))
        return _total(parts)

    def _take(self, x: Node, index: Indices) -> Node:
        """Some rows of x. Pointwise work on arguments is done again on those rows of them."""
        if np.array_equal(index, np.arange(x.rows)):
            return x
        taken: dict[Node, Node] = {}
        is_kept = self._position(x)
        ends = {node for node in in_order([x]) if node.kind in LEAVES or node.rows == 1 or is_kept}
        for node in in_order([x], ends):
            if node.rows == 1:
                taken[node] = node
            elif node.kind == "table":
                taken[node] = table(node.value.array[index])
            elif node.kind == "take":
                taken[node] = Node(
                    "take", node.operands, Numbers(node.value.array[index]), len(index)
                )
            elif node in ends:
                taken[node] = Node("take", (node,), Numbers(index), len(index))
            elif node.kind == "spread":
                taken[node] = node.operands[0]
            else:
                taken[node] = with_operands(node, [taken[operand] for operand in node.operands])
        return taken[x]

    def _kronecker(self, terms: Sequence[tuple[Term, Node]], rows: int, level: int) -> Node:
        """The sum of terms that have the same shapes and rows."""
        first = terms[0][0]
        order = self._axes(len(first.shapes), 1)
        height, width = map(math.prod, zip(*first.shapes, strict=True))
        lines = []
        for term, x in terms:
            if x.rows != width:
                part = Entries.moving(width, source=term.column)
                x = _sweep([(part, x)], Position(level, _BEFORE), (width,))
            # The scale goes where two products meet, so that their outer sweeps can be shared.
            factors = list(term.factors)
            if term.scale != 1:
                axis = max(order[::-1], key=lambda axis: factors[axis] is not None)
                factor = factors[axis]
                factors[axis] = term.scale * (
                    np.eye(term.shapes[axis][0]) if factor is None else factor
                )
            lines.append((factors, x))
        total = _sweeps(lines, first.shapes, self._axes(len(order), level), level)
        if height == rows:
            return total
        part = Entries.moving(height, destination=first.row)
        return _sweep([(part, total)], Position(level, _AFTER), (rows,))


def _sweeps(
    terms: Sequence[tuple[Sequence[Matrix | None], Node]],
    shapes: Sequence[tuple[int, int]],
    axes: Sequence[int],
    level: int,
) -> Node:
    """Sweeps along `axes`. Terms with the same factor on the last are added up before it."""
    if not axes:
        return _total([x for _, x in terms])
    *earlier, axis = axes
    shape = tuple(pair[each not in axes] for each, pair in enumerate(shapes))
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    parts, factors, operands = [], [], []
    for factor in {id(each[axis]): each[axis] for each, _ in terms}.values():
        x = _sweeps([term for term in terms if term[0][axis] is factor], shapes, earlier, level)
        if factor is None:
            parts.append(x)
        else:
            factors.append(factor)
            operands.append(x)

    def along(factors: Sequence[Matrix], operands: Sequence[Node]) -> Node:
        entries = (Entries.along(factor, outer, inner) for factor in factors)
        box = (*shape[:axis], len(factors[0]), *shape[axis + 1 :])
        return _sweep(list(zip(entries, operands, strict=True)), Position(level, len(earlier)), box)

    if factors and (steps := mirror_steps(factors)):
        first, middles, last = steps
        parts.append(along([last], [along(middles, [along([first], [x]) for x in operands])]))
    elif factors:
        parts.append(along(factors, operands))
    return _total(parts)


def _sweep(
    terms: Sequence[tuple[Entries, Node]], position: Position, shape: tuple[int, ...]
) -> Node:
    entries, operands = zip(*terms, strict=True)
    return Node("sweep", operands, Sweep(entries, position, shape), math.prod(shape))


def _joined(parts: Sequence[Node]) -> Iterator[Node]:
    """With one sweep for neighbours that are sweeps at the same position."""
    for position, group in groupby(parts, lambda x: x.kind == "sweep" and x.value.position):
        alike = list(group)
        if position and len(alike) > 1:
            terms = [term for x in alike for term in zip(x.value.terms, x.operands, strict=True)]
            alike = [_sweep(terms, position, alike[0].value.shape)]
        yield from alike


def _total(parts: Iterable[Node]) -> Node:
    return reduce(lambda x, y: apply("add", x, y), parts)
