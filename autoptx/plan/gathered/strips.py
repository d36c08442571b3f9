"""The pieces of a warp's program that the unrolled and the compact form both use."""

from collections.abc import Sequence
from typing import Any

from autoptx.plan.gathered.geometry import Geometry
from autoptx.plan.ops import (
    NoteStoredNan,
    Op,
    ReadB,
    ReadC,
    RegisterFile,
    Registers,
    Repair,
    RepairStored,
    Rows,
    Vector,
    WriteC,
    WritePartial,
)
from autoptx.plan.repair import Sums
from autoptx.plan.units.base import Fragment, Output, Product


class Strips:
    """Applies a unit to each of a warp's strips."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self.unit = geometry.unit
        self.count = geometry.candidate.strips
        self.file = RegisterFile("%v")

    def read_step(self, rows: Sequence[Rows]) -> tuple[list[Op], list[Op], list[Any]]:
        """The reads of one step's rows, the ops that prepare them, and each strip's operands."""
        unit = self.unit
        words = unit.step_words // len(rows)
        loaded = [[self.file.take(words) for _ in rows] for _ in range(self.count)]
        reads: list[Op] = [
            ReadB(row, [Vector(s * unit.across, loaded[s][index]) for s in range(self.count)])
            for index, row in enumerate(rows)
        ]
        prepared = [unit.prepare(strip, self.file) for strip in loaded]
        return reads, [op for code, _ in prepared for op in code], [ready for _, ready in prepared]

    def new_sums(self) -> list[Registers]:
        return [self.file.take(self.unit.sums) for _ in range(self.count)]

    def multiply(
        self,
        sums: Sequence[Registers],
        window: Sequence[tuple[Sequence[Any], Fragment]],
        *,
        empty: bool = False,
    ) -> list[Op]:
        """`window` has some tiles of A, each with the operands of every strip."""
        code: list[Op] = []
        for index, strip in enumerate(sums):
            products = [Product(operands[index], fragment) for operands, fragment in window]
            code += self.unit.multiply(strip, products, self.file, empty=empty)
        return code

    def finish(self, sums: Sequence[Registers]) -> list[Op]:
        code = [op for strip in sums for op in self.unit.finish(strip)]
        if self._geometry.repairs_in_c:
            code.append(NoteStoredNan(self._telling(sums)))
        return code

    def _telling(self, sums: Sequence[Registers]) -> Registers:
        """The sums to test. With a dense tile in 3xTF32, one row is enough: the split turns an
        inf of B into NaN, and a NaN reaches every row of its column."""
        unit = self.unit
        if unit.arithmetic != "3xtf32" or (unit.instruction and unit.instruction.sparse):
            return [each for strip in sums for each in strip]
        by_column = {offset: at for output in unit.outputs for offset, at in output.vectors.items()}
        return [strip[index] for strip in sums for at in by_column.values() for index in at]

    def repair(self, groups: Sequence[Sequence[Registers]], table: str, first: int) -> list[Op]:
        """For the sums of some groups, whose rows `table` lists from entry `first`.

        It comes before their `finish` or, if the geometry `repairs_in_c`, after their writes.
        """
        unit = self.unit
        places = [
            ((first + g * unit.height + output.rows[0], s * unit.across + offset, e), strip[index])
            for g, sums in enumerate(groups)
            for output in unit.outputs
            for s, strip in enumerate(sums)
            for offset, indices in output.vectors.items()
            for e, index in enumerate(indices)
        ]
        kind = RepairStored if self._geometry.repairs_in_c else Repair
        return [kind(Sums.at(places), table)] if self._geometry.repairs_in_warps else []

    def write(
        self, sums: Sequence[Registers], output: Output, rows: Rows, part: int = 0
    ) -> tuple[list[Op], Op]:
        """The read of the old C, if there is one, and the write to C or to `part` of the sums."""
        reads_old = self._geometry.problem.old_arrays * (self._geometry.c_window > 0)
        vectors = [
            Vector(
                s * self.unit.across + offset,
                [strip[index] for index in indices],
                self.file.take(self.unit.c_words * reads_old),
            )
            for s, strip in enumerate(sums)
            for offset, indices in output.vectors.items()
        ]
        if self._geometry.has_partials:
            return [], WritePartial(rows, vectors, part)
        return [ReadC(rows, vectors)] if reads_old else [], WriteC(rows, vectors)
