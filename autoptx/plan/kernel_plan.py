"""What the plans of all algorithms have in common, and the shared templates print."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from autoptx.dtypes import Element
from autoptx.kernel import Arithmetic
from autoptx.lookup.key import RUNTIME
from autoptx.lookup.launch import Launch
from autoptx.operands import Operand
from autoptx.plan.algorithm import Candidate
from autoptx.problem import Factor, Problem
from autoptx.tables import Table
from autoptx.target import Target

ENTRY = "autoptx_mm"
_MAX_GRID = 2**31 - 1
_MAX_N = 2**40  # more columns than any card holds
_ARGUMENT_BYTES_BEFORE_PTX_8_1 = 4352


def literal(value: float, element: Element) -> str:
    """A number as a PTX operand of 32 or 64 bits."""
    bits = int(element.encode(value).view(f"u{element.size}"))
    if element.is_integer:
        return f"0x{bits:08X}"
    return f"0d{bits:016X}" if element.size == 8 else f"0f{bits:08X}"


class Grid(NamedTuple):
    """How a kernel is launched. `blocks_per_tile` blocks serve each tile of columns.

    If `resident_tiles` is set, the grid has only so many tiles, and its blocks loop over the rest.
    """

    threads: int
    shared_bytes: int
    tile_columns: int
    blocks_per_tile: int = 1
    resident_tiles: int | None = None
    cluster: int = 1  # blocks
    resident_blocks: int | None = None  # on an SM; given this, ptxas uses all their registers


class Buffer(NamedTuple):
    """An operand as the kernel addresses it. A pitch is in bytes: a register or a number."""

    name: str
    first_row: int
    row_pitch: str
    column_pitch: str


@dataclass(frozen=True)
class GlobalMatrix:
    """B or C in global memory, and the size of the vectors that the kernel moves it in."""

    name: str
    element: Element
    buffers: list[Buffer]
    access_bytes: int
    alignment: int  # of base and pitch, without which it must go element by element

    def holding(self, rows: tuple[int, ...]) -> list[Buffer]:
        """The buffers that some rows lie in; all of them if the rows are not known."""
        if not rows:
            return self.buffers
        first = max(i for i, buffer in enumerate(self.buffers) if buffer.first_row <= min(rows))
        return [buffer for buffer in self.buffers[first:] if buffer.first_row <= max(rows)]


class Plan(ABC):
    """One kernel, worked out in full. A subclass sets every attribute that is declared here."""

    template: ClassVar[str | Path]  # within `autoptx/templates`, or an absolute path
    shared_alignment = 128
    arithmetic: Arithmetic
    k_parts: int  # partial sums that are added up at the end, which widens the error bound
    grid: Grid
    tables: Sequence[Table]
    b: GlobalMatrix
    c: GlobalMatrix

    def __init__(self, problem: Problem, target: Target, candidate: Candidate) -> None:
        self.problem, self.target, self.candidate = problem, target, candidate

    @abstractmethod
    def names(self) -> dict[str, Any]:
        """What its templates can use besides `plan`, `problem` and `candidate`."""

    def ptx_needs(self) -> Sequence[tuple[int, int]]:
        """The PTX versions that its instructions need, where the target's own may be older."""
        return ()

    @property
    def is_specific(self) -> bool:
        """Whether it uses instructions that only this architecture has, such as wgmma."""
        return False

    def in_global(
        self, operands: Sequence[Operand], access_bytes: int, alignment: int = 0
    ) -> GlobalMatrix:
        side, element = operands[0].side, operands[0].element
        order = 1 if self.problem.layout == "row" else -1
        buffers = [
            Buffer(each.name, each.first_row, *(f"%{each.ld}", str(element.size))[::order])
            for each in operands
        ]
        return GlobalMatrix(side, element, buffers, access_bytes, alignment or access_bytes)

    @property
    def b_load(self) -> str:
        """The opcode that reads B.

        `.nc` is for data that nothing writes while the kernel runs. Under dependent launch the
        kernel before this one may still be writing B.
        """
        return "ld.global" if self.launch.dependent_launch else "ld.global.nc"

    def factor(self, name: str) -> str:
        """alpha or beta as an operand."""
        value: Factor = getattr(self.problem, name)
        return f"%{name}" if value == RUNTIME else self.number(float(value))

    def number(self, value: float) -> str:
        return literal(value, self.problem.dtype.accumulator)

    @property
    def ptx_version(self) -> tuple[int, int]:
        """The oldest that has all that is used, so that the oldest drivers can load the kernel."""
        many_args = 8 * len(self.problem.args) > _ARGUMENT_BYTES_BEFORE_PTX_8_1
        return max([self.target.ptx_version, *self.ptx_needs(), *[(8, 1)] * many_args])

    @cached_property
    def launch(self) -> Launch:
        grid = self.grid
        tiles = grid.resident_tiles or _MAX_GRID // grid.blocks_per_tile
        return Launch(
            entry=ENTRY,
            target=f"sm_{self.target.sm}" + "a" * self.is_specific,
            args=self.problem.args,
            block=(grid.threads, 1, 1),
            shared_bytes=grid.shared_bytes,
            tile_columns=grid.tile_columns,
            blocks_per_tile=grid.blocks_per_tile,
            max_tiles=tiles,
            max_n=_MAX_N if grid.resident_tiles else min(_MAX_N, tiles * grid.tile_columns),
            dependent_launch=self.target.sm >= 90,
        )
