"""Keeps an inf or NaN of B in the rows of C that depend on it.

A kernel that multiplies some of A's zeros turns either into NaN in other rows too. So it tests its
sums, and works out again any that is NaN, from A's nonzeros and B in global memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import sub
from typing import NamedTuple

import numpy as np

from autoptx.integers import round_up
from autoptx.problem.product import Problem, may_spread_nan
from autoptx.problem.tables import Table

Offsets = tuple[int, ...]


def needs_repair(problem: Problem) -> bool:
    """Whether a kernel that multiplies zeros would break the promise on finite results."""
    a = problem.rounded
    has_zeros = a.nnz < problem.m * problem.k
    return has_zeros and not (problem.dtype.c.is_integer or may_spread_nan(a))


@dataclass(frozen=True)
class Nonzeros:
    """The table `nonzeros`, which has A in CSR form: row starts, then values, then columns."""

    values_at: int
    columns_at: int
    column_bytes: int
    size: int

    @staticmethod
    def of(problem: Problem) -> "Nonzeros":
        count, column_bytes = problem.rounded.nnz, 2 if problem.k <= 1 << 16 else 4
        values_at = round_up(4 * (problem.m + 1), 8)
        columns_at = values_at + round_up(count * problem.a_element.size, 8)
        size = columns_at + round_up(count * column_bytes, 8)
        return Nonzeros(values_at, columns_at, column_bytes, size)

    @property
    def table(self) -> Table:
        # ptxas orders tables of equal alignment by size, which a bare kernel may understate.
        return Table("nonzeros", self.size, self, alignment=64)

    def __call__(self, problem: Problem) -> bytes:
        starts, columns, values = problem.rounded.csr()
        data = starts.astype(np.uint32).tobytes().ljust(self.values_at, b"\0")
        data = (data + problem.a_element.encode(values).tobytes()).ljust(self.columns_at, b"\0")
        return (data + columns.astype(f"u{self.column_bytes}").tobytes()).ljust(self.size, b"\0")


class Digit(NamedTuple):
    extent: int
    steps: Offsets


class Sums(NamedTuple):
    """Registers that are tested together, and where in C each belongs.

    The offsets of the first are `start`, and each digit of a register's number adds its `steps`.
    An algorithm says what the offsets count. They are usually rows, then columns.
    """

    registers: list[str]
    start: Offsets
    digits: list[Digit]

    @staticmethod
    def at(places: Sequence[tuple[Offsets, str]]) -> "Sums":
        """From the offsets of each register, which must form a grid."""
        offsets, registers = map(list, zip(*sorted(places), strict=True))
        start, digits = offsets[0], []
        while len(offsets) > 1:
            steps = [tuple(map(sub, b, a)) for a, b in pairwise(offsets)]
            extent = next((i + 1 for i, step in enumerate(steps) if step != steps[0]), len(offsets))
            within = (step for index, step in enumerate(steps, 1) if index % extent)
            if len(offsets) % extent or any(step != steps[0] for step in within):
                raise ValueError(f"the places {offsets} do not form a grid")
            digits.append(Digit(extent, steps[0]))
            offsets = offsets[::extent]
        return Sums(registers, start, digits)
