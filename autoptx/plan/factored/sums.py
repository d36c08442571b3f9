"""The arithmetic that multiplies a line of points by a factor, as straight-line code.

A factor with mirror symmetry needs about half the products. The sums and the differences of
mirrored points are multiplied by its even and its odd part, and the sum and the difference of the
two results are a mirrored pair of outputs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.matrix.kronecker import mirror_sign

# Even and odd parts round a little more, so they are used only if they leave this share of work.
_EVEN_ODD_SHARE = 0.8

Point = tuple[str, ...]  # a register for each of a thread's columns


class Operation(NamedTuple):
    opcode: str  # without its type
    operands: tuple[str, ...]


def count_operations(factor: Matrix | None) -> int:
    """The instructions for one line. None stands for an identity."""
    if factor is None:
        return 0
    return _even_odd_operations(factor) or int(np.count_nonzero(factor))


def _even_odd_operations(factor: Matrix) -> int:
    """The instructions by even and odd parts, or 0 if those are not to be used."""
    if not mirror_sign(factor):
        return 0
    pairs = sum(side // 2 for side in factor.shape)
    count = 2 * pairs + sum(int(np.count_nonzero(part)) for part in _even_and_odd(factor))
    return count if count <= _EVEN_ODD_SHARE * np.count_nonzero(factor) else 0


def _even_and_odd(factor: Matrix) -> tuple[Matrix, Matrix]:
    height, width = factor.shape
    half = factor[: (height + 1) // 2] / 2
    return (half + half[:, ::-1])[:, : (width + 1) // 2], (half - half[:, ::-1])[:, : width // 2]


class Sums:
    """Hands out registers, and collects the operations on them."""

    def __init__(self, width: int, literal: Callable[[float], str]) -> None:
        self._width, self._literal = width, literal
        self.registers = 0
        self.operations: list[Operation] = []

    def new_line(self, length: int) -> list[Point]:
        return [self._new_point() for _ in range(length)]

    def total(self, parts: Sequence[tuple[Matrix | None, list[Point]]]) -> list[Point]:
        """The sum of each factor times its line, in registers that nothing else uses."""
        first, line = parts[0]
        totals: list[Point | None] = [None] * len(line if first is None else first)
        # An identity's line is where the sums start, so that it costs nothing.
        for factor, line in sorted(parts, key=lambda part: part[0] is not None):
            if factor is None or _even_odd_operations(factor):
                terms = line if factor is None else self._by_even_and_odd(factor, line)
                totals = [
                    term if total is None else self._emit("add.rn", total, term)
                    for total, term in zip(totals, terms, strict=True)
                ]
            else:
                totals = [self._dot(row, line, x) for row, x in zip(factor, totals, strict=True)]
        return [self._emit("mov", total or 0.0) for total in totals]

    def _by_even_and_odd(self, factor: Matrix, line: list[Point]) -> list[Point]:
        half, sign = len(line) // 2, mirror_sign(factor)
        pairs = list(zip(line[:half], line[::-1], strict=False))
        sums = [self._emit("add.rn", *pair) for pair in pairs] + line[half : len(line) - half]
        differences = [self._emit("sub.rn", *pair) for pair in pairs]
        upper: list[Point] = []
        lower: list[Point] = []
        for even_row, odd_row in zip(*_even_and_odd(factor), strict=True):
            even, odd = self._dot(even_row, sums) or 0.0, self._dot(odd_row, differences) or 0.0
            if len(upper) == len(factor) // 2:  # the middle row is all even or all odd
                upper.append(self._emit("mov", even or odd))
            else:
                upper.append(self._emit("add.rn", even, odd))
                lower.append(self._emit("sub.rn", *(even, odd)[::sign]))
        return upper + lower[::-1]

    def _dot(self, row: Matrix, line: list[Point], total: Point | None = None) -> Point | None:
        for weight, point in zip(row.tolist(), line, strict=True):
            if weight and total:
                total = self._emit("fma.rn", point, weight, total)
            elif weight:
                total = point if weight == 1 else self._emit("mul.rn", point, weight)
        return total

    def _emit(self, opcode: str, *operands: Point | float) -> Point:
        """One instruction for each column. They follow each other, to share an f64 literal."""
        result = self._new_point()
        spelt = [x if isinstance(x, tuple) else (self._literal(x),) * self._width for x in operands]
        self.operations += [Operation(opcode, each) for each in zip(result, *spelt, strict=True)]
        return result

    def _new_point(self) -> Point:
        self.registers += self._width
        return tuple(f"%v{index}" for index in range(self.registers - self._width, self.registers))
