"""The sweeps that make C from B, and where the values between them are kept.

A column of B is a box of points, or one box for each term that lies side by side. A sweep
multiplies every line of a box along one axis by a factor. Stacked terms share their first sweeps
while their factors are the same, and terms side by side are added up once the rest of theirs are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from autoptx.dtypes import Matrix
from autoptx.matrix.kronecker import Factoring, Term, is_identity
from autoptx.plan.factored.candidate import FactoredCandidate
from autoptx.plan.factored.sums import count_operations
from autoptx.plan.occupancy import WARP

_LONGEST_COPIED_LINE = 12


class Home(NamedTuple):
    """Where a box is kept. "in" and "out" are whole columns of B and C, in shared memory."""

    space: Literal["b", "c", "in", "out", "work"]
    number: int  # of the box within a column, or of the work buffer


class Part(NamedTuple):
    factor: Matrix | None  # None is an identity
    source: "Box"


@dataclass(eq=False)
class Box:
    """Values on a grid of points: the sum of `parts`, along the axis that is swept in `turn`."""

    shape: tuple[int, ...]
    turn: int = -1
    parts: list[Part] = field(default_factory=list)
    home: Home = Home("work", -1)  # noqa: RUF009 (it is a tuple)


@dataclass
class Sweep:
    """A thread reads one line of each source, and writes that line of each result."""

    axis: int
    results: list[Box]
    waits: bool = False  # for all threads to finish the sweeps before it

    @property
    def sources(self) -> list[Box]:
        return list(dict.fromkeys(part.source for box in self.results for part in box.parts))

    @property
    def extents(self) -> dict[int, int]:
        """The points along each of the other axes."""
        return {axis: size for axis, size in enumerate(self.results[0].shape) if axis != self.axis}

    @property
    def lines(self) -> int:
        return math.prod(self.extents.values())

    @property
    def operations(self) -> int:
        """The arithmetic instructions for one column."""
        parts = (part for box in self.results for part in box.parts)
        return self.lines * sum(count_operations(part.factor) for part in parts)


class Schedule:
    """`loads` copy B to shared memory, `sweeps` go along the axes in `order`, `stores` copy C."""

    def __init__(
        self, factoring: Factoring, order: Sequence[int], candidate: FactoredCandidate, layout: str
    ) -> None:
        self._order = order
        self._boxes: list[Box] = []
        shape = tuple(width for _, width in factoring.shapes)
        count = len(factoring.terms) if factoring.side_by_side else 1
        inputs = [Box(shape, home=Home("b", number)) for number in range(count)]

        self.loads: list[Sweep] = []
        if candidate.copies_b and layout == "col":
            self.loads = [
                _copy_of_rows(box, box.home, Home("in", box.home.number)) for box in inputs
            ]
            inputs = [Box(shape, home=Home("in", box.home.number)) for box in inputs]
        elif candidate.copies_b:
            inputs = [Box(shape, parts=[Part(None, box)]) for box in inputs]
            self.loads = [Sweep(0, [box]) for box in inputs]

        if factoring.side_by_side:
            terms = list(zip(factoring.terms, inputs, strict=True))
            outputs = [self._add_up(terms, len(order) - 1)]
        else:
            outputs = [self._apply(term, inputs[0]) for term in factoring.terms]
            if not candidate.copies_b:
                self._read_only_once(inputs[0])
        self.stores: list[Sweep] = []
        for number, box in enumerate(outputs):
            box.home = Home("out" if candidate.copies_c else "c", number)
            if candidate.copies_c:
                self.stores.append(_copy_of_rows(box, box.home, Home("c", number)))

        self.sweeps = self._group_into_sweeps()
        self.work_buffers = 0
        self.work_shape = (0,) * len(shape)
        self._assign_work_buffers()
        self.out_replaces_in = self._is_in_finished_before_out()
        self._place_barriers()

    def _new_box(self, turn: int, parts: list[Part]) -> Box:
        factor, source = parts[0]
        shape = list(source.shape)
        if factor is not None:
            shape[self._order[turn]] = len(factor)
        self._boxes.append(Box(tuple(shape), turn, parts))
        return self._boxes[-1]

    def _apply(self, term: Term, box: Box) -> Box:
        """One of the stacked terms times `box`."""
        factors = [(turn, _unless_identity(term[axis])) for turn, axis in enumerate(self._order)]
        *early, last = [each for each in factors if each[1] is not None] or factors[:1]
        made = {
            (part.source, id(part.factor)): each
            for each in self._boxes
            for part in each.parts
            if each.home.space == "work"
        }
        for turn, factor in early:
            box = made.get((box, id(factor))) or self._new_box(turn, [Part(factor, box)])
        result = self._new_box(last[0], [Part(last[1], box)])
        result.home = Home("c", 0)  # so that no later term takes it for a source
        return result

    def _add_up(self, terms: list[tuple[Term, Box]], turn: int) -> Box:
        """The sum of some terms times their boxes, with only the factors up to `turn` applied."""
        axis = self._order[turn]
        if turn == 0:
            parts = [Part(_unless_identity(term[axis]), box) for term, box in terms]
        else:
            groups: dict[int, list[tuple[Term, Box]]] = {}
            for term, box in terms:
                groups.setdefault(id(_unless_identity(term[axis])), []).append((term, box))
            parts = [
                Part(_unless_identity(group[0][0][axis]), self._add_up(group, turn - 1))
                for group in groups.values()
            ]
        if len(parts) == 1 and parts[0].factor is None:
            return parts[0].source
        return self._new_box(turn, parts)

    def _read_only_once(self, given: Box) -> None:
        """If several sweeps need B, the first keeps a copy for the others."""
        readers = [box for box in self._boxes if box.parts[0].source is given]
        first = min(box.turn for box in readers)
        if later := [box for box in readers if box.turn > first]:
            copy = self._new_box(first, [Part(None, given)])
            for box in later:
                box.parts = [Part(box.parts[0].factor, copy)]

    def _group_into_sweeps(self) -> list[Sweep]:
        groups: dict[tuple[int, Box], list[Box]] = {}
        for box in sorted(self._boxes, key=lambda box: box.turn):
            groups.setdefault((box.turn, box.parts[0].source), []).append(box)
        return [Sweep(self._order[turn], boxes) for (turn, _), boxes in groups.items()]

    def _assign_work_buffers(self) -> None:
        """A result overwrites a source that no later sweep reads: one thread has both lines."""
        sweeps = self.loads + self.sweeps
        for index, sweep in enumerate(sweeps):
            needed = {box for later in sweeps[index + 1 :] for box in later.sources}
            free = [x.home for x in sweep.sources if x.home.space == "work" and x not in needed]
            for box in sweep.results:
                if box.home.space == "work":
                    if not free:
                        free.append(Home("work", self.work_buffers))
                        self.work_buffers += 1
                    box.home = free.pop()
                    self.work_shape = tuple(map(max, self.work_shape, box.shape))

    def _is_in_finished_before_out(self) -> bool:
        has_written = False
        for sweep in self.sweeps:
            has_written |= any(box.home.space == "out" for box in sweep.results)
            if has_written and any(box.home.space == "in" for box in sweep.sources):
                return False
        return True

    def _place_barriers(self) -> None:
        def buffers(boxes: list[Box]) -> set[Home | str]:
            names = {"in": "in", "out": "in" if self.out_replaces_in else "out"}
            shared = (box.home for box in boxes if box.home.space not in ("b", "c"))
            return {names.get(home.space, home) for home in shared}

        read: set[Home | str] = set()
        written: set[Home | str] = set()
        for sweep in self.sweeps:
            reads, writes = buffers(sweep.sources), buffers(sweep.results)
            sweep.waits = bool(reads & written or writes & read)
            read, written = (reads, writes) if sweep.waits else (read | reads, written | writes)


def _unless_identity(factor: Matrix) -> Matrix | None:
    return None if is_identity(factor) else factor


def _copy_of_rows(box: Box, source: Home, destination: Home) -> Sweep:
    """A copy between packed columns. Its lines are cut so that a warp has neighbouring rows."""
    rows = math.prod(box.shape)
    lengths = range(2, _LONGEST_COPIED_LINE + 1)
    length = max((n for n in lengths if rows % n == 0 and rows // n >= WARP), default=1)
    shape = length, rows // length
    return Sweep(0, [Box(shape, parts=[Part(None, Box(shape, home=source))], home=destination)])
