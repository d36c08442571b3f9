"""The code and the table for a function's pointwise work on the sums of its product."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from autoptx.plan.addressing import Access
from autoptx.plan.ops import RegisterFile, Registers
from autoptx.plan.pointwise import Instruction, lower
from autoptx.problem.product import Problem
from autoptx.problem.tables import Table


def number_registers(problem: Problem) -> dict[str, str]:
    """The register of each run-time number. A function's x0, x1... would clash with others."""
    prefix = "%given_" if problem.pointwise.outputs else "%"
    return {name: prefix + name for name in problem.signature.factors}


class Epilogue:
    """The work on some sums, which `accesses` will write. Their results replace them.

    Before the `code`, `loaded[array]` must hold each of the loads, unpacked, and
    `by_row[offset][array]` the values for the row that is so many below %at_row. After it,
    `stored[array]` has what goes to each of the stores.
    """

    def __init__(self, problem: Problem, sums: Registers, accesses: Sequence[Access]) -> None:
        work, dtype, self.file = problem.pointwise, problem.dtype, RegisterFile("%work")
        rows = [(x.place + i) * x.is_down for x in accesses for i in range(x.length)]
        self.by_row = {row: self.file.take(len(work.row_values)) for row in dict.fromkeys(rows)}
        self.loaded = [self.file.take(len(sums)) for _ in work.loads]
        self.stored = [self.file.take(len(sums)) for _ in work.stores]

        inputs = {name: [each] * len(sums) for name, each in number_registers(problem).items()}
        inputs |= {f"load{index}": each for index, each in enumerate(self.loaded)}
        for index in range(len(work.row_values)):
            inputs[f"row{index}"] = [self.by_row[row][index] for row in rows]
        results = list(zip(work.outputs, [*self.stored, sums], strict=True))
        self.code: list[Instruction] = lower(
            results, {**inputs, "sum": sums}, dtype.accumulator, self.file, dtype
        )


@lru_cache(8)
def instructions_per_entry(problem: Problem) -> int:
    """About those that a function's work adds to a plain product, for each entry of C."""
    work = problem.pointwise
    return len(Epilogue(problem, ["%sum"], [Access(0, 1)]).code) if work.outputs else 0


@dataclass(frozen=True)
class _RowValues:
    def __call__(self, problem: Problem) -> bytes:
        columns = [
            np.broadcast_to(each.tile(range(each.shape[0]), [0]), (problem.m, 1))
            for each in problem.pointwise.row_values
        ]
        return problem.dtype.accumulator.encode(problem.round(np.hstack(columns))).tobytes()


def row_values_table(problem: Problem) -> Table:
    """The table `row_values`, as [row, array], in the type of the sums."""
    size = problem.dtype.accumulator.size
    total = problem.m * len(problem.pointwise.row_values) * size
    # ptxas orders tables of equal alignment by size, which a bare kernel may understate.
    return Table("row_values", total, _RowValues(), "u32" if size == 4 else "b64", 32)
