"""Where B and C lie in device memory for a test, with guard bands round each."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from autoptx.dtypes import Element
from autoptx.gpu.buffers import DeviceMatrix, Operands
from autoptx.integers import round_up
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.operands import Operand, Side
from autoptx.problem.product import Problem

GUARD_BYTES = 4096  # what a whole block of 256 threads writes with one 16-byte store each
_BATCH = 3  # enough for a first, a middle and a last product

_START_BYTES = 256  # what cuMemAlloc aligns to


def products_per_launch(problem: Problem) -> int:
    return _BATCH if problem.batch else 1


@dataclass(frozen=True)
class Case:
    """A size, and how the operands lie. `odd` and `offset` hold the letters of operands.

    Pitches are multiples of `align` bytes, and an `align` of one element gives row-major operands
    an odd pitch. Column-major ones are packed, as solvers hold them, unless `align` is over 16.
    """

    n: int
    align: int = VECTOR_BYTES
    odd: str = ""  # these have an odd pitch
    offset: str = ""  # the last buffer of each of these starts one element late
    padded: bool = False  # no two buffers have the same pitch
    odd_stride: bool = False
    runtime_beta: float | None = None
    non_finite: bool = False  # B holds some inf and NaN

    def __str__(self) -> str:
        traits = [f"n = {self.n}"]
        traits += [f"odd pitch of {operand.upper()}" for operand in self.odd]
        traits += [f"offset {operand.upper()}" for operand in self.offset]
        traits += [f"align {self.align}"] * (self.align != VECTOR_BYTES)
        traits += ["odd stride"] * self.odd_stride
        traits += [f"beta = {self.runtime_beta}"] * (self.runtime_beta is not None)
        traits += ["with inf and NaN in B"] * self.non_finite
        return ", ".join(traits)


@dataclass(frozen=True)
class Region:
    """Copies of one buffer, `span` elements apart, from `start` bytes into the arena.

    A copy is `lead` elements of guard band, `lines` of `length` elements that lie `ld` apart, and
    more guard band. A line is a row, a column if those are contiguous, or one outer index.
    """

    side: Side
    element: Element
    first_row: int
    rows: int
    start: int
    span: int
    lead: int
    lines: int
    length: int
    ld: int


class Placement:
    """`sets` separate sets of operands for one case, which take `size` bytes."""

    def __init__(self, problem: Problem, case: Case, sets: int = 1) -> None:
        whole_outers = replace(case, n=round_up(case.n, problem.inner or 1))
        self.problem, self.case, self.sets = problem, whole_outers, sets
        self.batch = products_per_launch(problem)
        self.copies = sets * self.batch
        self.size = 0
        self.b = tuple(self._place(problem.signature.b))
        self.c = tuple(self._place(problem.signature.c))

    def operands(self, arena: int, alpha: float, beta: float) -> list[Operands]:
        def buffer(region: Region, index: int) -> DeviceMatrix:
            first = index * self.batch * region.span + region.lead
            address = arena + region.start + first * region.element.size
            return DeviceMatrix(address, region.rows, region.ld, region.span)

        return [
            Operands(
                self.case.n,
                self.batch,
                tuple(buffer(region, index) for region in self.b),
                tuple(buffer(region, index) for region in self.c),
                alpha,
                beta,
            )
            for index in range(self.sets)
        ]

    def describe(self, region: Region, index: int) -> str:
        """Name the place of element number `index` of a region of C."""
        copy, place = divmod(index, region.span)
        line, place = divmod(place - region.lead, region.ld)
        if not 0 <= line < region.lines:
            return "the guard band of C"
        if place >= region.length:
            return "the padding of C"
        parts = 1 + self.problem.pairs
        place, part = divmod(place, parts)
        row, column = line, place
        if inner := self.problem.slab_columns:
            row, column = place // inner, line * inner + place % inner
        return f"C[{region.first_row + parts * row + part}, {column}]" + f" of item {copy}" * (
            self.batch > 1
        )

    def _place(self, operands: tuple[Operand, ...]) -> Iterator[Region]:
        """Add the buffers of B, or those of C, to the end of what has been placed."""
        side, element = operands[0].side, operands[0].element
        case, guard = self.case, GUARD_BYTES // element.size
        shapes, inner, parts = [], self.problem.slab_columns, 1 + self.problem.pairs
        for index, rows in enumerate(operand.rows for operand in operands):
            lines, length = (
                (case.n // inner, rows * inner) if inner else (rows // parts, case.n * parts)
            )
            shapes.append((lines, length, self._pitch(side, element, length, index)))
        spans = [
            round_up(lines * ld + 2 * guard, _START_BYTES // element.size) + case.odd_stride
            for lines, _, ld in shapes
        ]
        if self.batch > 1:  # the buffers of an operand share one stride
            spans = [max(spans)] * len(spans)
        for index, operand in enumerate(operands):
            lead = guard + (side in case.offset and index == len(operands) - 1)
            first_row, rows, span = operand.first_row, operand.rows, spans[index]
            yield Region(side, element, first_row, rows, self.size, span, lead, *shapes[index])
            self.size += round_up(self.copies * span * element.size, _START_BYTES)

    def _pitch(self, side: Side, element: Element, length: int, index: int) -> int:
        case = self.case
        step = max(1, case.align // element.size)
        is_packed = self.problem.slab_columns and case.align <= VECTOR_BYTES and not case.padded
        pitch = length if is_packed else round_up(length, step)
        if case.padded:
            pitch += (1 + 2 * index + (side == "c")) * (VECTOR_BYTES // element.size)
        odd = side in case.odd or (step == 1 and not self.problem.slab_columns)
        return pitch | odd


def as_matrix(problem: Problem, lines: NDArray[Any]) -> NDArray[Any]:
    """The rows and columns of an operand, from its lines."""
    parts, inner = 1 + problem.pairs, problem.slab_columns
    slabs = (
        lines.reshape(len(lines), -1, inner, parts)
        if inner
        else lines.reshape(1, len(lines), -1, parts)
    )
    return slabs.transpose(1, 3, 0, 2).reshape(slabs.shape[1] * parts, -1)


def shrink_to_fit(problem: Problem, case: Case, limit: int) -> int:
    """The case's n, or the largest below it whose operands take `limit` bytes; 0 if none does."""

    def size(n: int) -> int:
        return Placement(problem, replace(case, n=n)).size

    return case.n if size(case.n) <= limit else bisect_right(range(1, case.n), limit, key=size)
