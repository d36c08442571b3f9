"""What the plans of all algorithms have in common, and the shared templates print."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from autoptx.lookup.launch import Launch
from autoptx.plan.addressing import GlobalMatrix, SideArray
from autoptx.plan.algorithm import Candidate
from autoptx.plan.epilogue import row_values_table
from autoptx.plan.occupancy import MBARRIER_BYTES
from autoptx.plan.ops import RegisterFile, Registers
from autoptx.plan.pointwise import Instruction, literal, lower
from autoptx.plan.repair import Nonzeros, needs_repair
from autoptx.problem.function import Function
from autoptx.problem.graph import in_order
from autoptx.problem.kernel import Arithmetic
from autoptx.problem.operands import Operand
from autoptx.problem.pointwise_work import View
from autoptx.problem.product import Problem
from autoptx.problem.tables import Table
from autoptx.problem.target import Target

P = TypeVar("P", bound=Problem | Function)

ENTRY = "autoptx_mm"
_MAX_GRID = 2**31 - 1
_MAX_N = 2**40  # more columns than any card holds
_ARGUMENT_BYTES_BEFORE_PTX_8_1 = 4352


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


class Ring(NamedTuple):
    """The mbarriers of `stages` stages, which lie from `at` bytes into shared memory.

    A stage is full once `fillers` threads have arrived, and empty again once `readers` have. With
    no readers, it has no barrier for that.
    """

    at: int
    stages: int
    fillers: int
    readers: int = 0
    uses_bulk_copies: bool = True

    @property
    def spacing(self) -> int:
        return MBARRIER_BYTES * (2 if self.readers else 1)


class BasePlan(Generic[P]):
    """One kernel, worked out in full. A subclass sets each attribute here that has no value."""

    template: str | Path  # within `autoptx/templates`, or an absolute path
    shared_alignment = 128
    arithmetic: Arithmetic
    k_parts: int  # partial sums that are added up at the end, which widens the error bound
    grid: Grid
    tables: Sequence[Table]
    ring: Ring | None = None
    is_specific = False  # it uses instructions that only this architecture has, such as wgmma

    def __init__(self, problem: P, target: Target, candidate: Candidate) -> None:
        self.problem: P = problem
        self.target, self.candidate = target, candidate

    def names(self) -> dict[str, Any]:
        """What its templates can use besides `plan`, `problem` and `candidate`."""
        return {}

    def ptx_needs(self) -> Sequence[tuple[int, int]]:
        """The PTX versions that its instructions need, where the target's own may be older."""
        return ()

    @property
    def all_tables(self) -> list[Table]:
        return [*self.tables]

    def number(self, value: float) -> str:
        return literal(value, self.problem.dtype.accumulator)

    @property
    def uses_shared_fence(self) -> bool:
        """Whether a cluster's blocks publish their sums without waiting for global memory."""
        return self.grid.cluster > 1 and self.target.has_shared_fence

    @property
    def ptx_version(self) -> tuple[int, int]:
        """The oldest that has all that is used, so that the oldest drivers can load the kernel."""
        many_args = 8 * len(self.problem.args) > _ARGUMENT_BYTES_BEFORE_PTX_8_1
        common = [(8, 1)] * many_args + [(8, 6)] * self.uses_shared_fence
        return max([self.target.ptx_version, *self.ptx_needs(), *common])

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


class Plan(BasePlan[Problem]):
    """The kernel of a product."""

    b: GlobalMatrix
    c: GlobalMatrix
    multiplies_zeros = False  # of A, so that its sums need `epilogue.repair`
    adds_atomically = False  # to C, which it then does not read
    c_store = "st.global"
    b_hint = ""  # what its reads of B tell the caches

    def in_global(
        self, operands: Sequence[Operand], access_bytes: int, alignment: int = 0
    ) -> GlobalMatrix:
        problem, alignment = self.problem, alignment or access_bytes
        is_by_row, view = problem.layout == "row", getattr(problem.pointwise, operands[0].side)
        return GlobalMatrix(
            operands, is_by_row, access_bytes, alignment, problem.inner, problem.pairs, view
        )

    def beside_c(self, views: Sequence[View]) -> list[SideArray]:
        return [SideArray(view, self.c) for view in views]

    @property
    def true_b(self) -> tuple[GlobalMatrix, int]:
        """B as the problem has it, and how many of its columns the kernel counts as one."""
        return self.b, 1

    @cached_property
    def nonzeros(self) -> Nonzeros | None:
        """The table that the repair reads, if the kernel has a repair."""
        is_needed = self.multiplies_zeros and needs_repair(self.problem)
        return Nonzeros.of(self.problem) if is_needed else None

    @property
    def all_tables(self) -> list[Table]:
        tables = [*self.tables, self.nonzeros.table] if self.nonzeros else [*self.tables]
        has_row_values = self.problem.pointwise.row_values
        return [*tables, row_values_table(self.problem)] if has_row_values else tables

    @property
    def b_load(self) -> str:
        """The opcode that reads B.

        `.nc` is for data that nothing writes while the kernel runs. Under dependent launch the
        kernel before this one may still be writing B.
        """
        return ("ld.global" if self.launch.dependent_launch else "ld.global.nc") + self.b_hint

    def epilogue(self, total: str, old: str) -> list[Instruction]:
        """The code that turns a sum into an entry of C, in the same register."""
        return [
            Instruction(opcode, tuple(each.format(sum=total, old=old) for each in operands))
            for opcode, operands in self._epilogue
        ]

    @cached_property
    def _epilogue(self) -> list[Instruction]:
        inputs = {"sum": ["{sum}"], "old": ["{old}"], "alpha": ["%alpha"], "beta": ["%beta"]}
        result = self.problem.epilogue(adds_old=not self.adds_atomically), inputs["sum"]
        return lower([result], inputs, self.problem.dtype.accumulator, RegisterFile("%node"))

    @property
    def epilogue_registers(self) -> int:
        return len(list(in_order([self.problem.epilogue()])))

    def results(self, sums: Registers) -> Registers:
        """Where `epilogue.finish` leaves the entries of C. Those of 16 bits are packed in pairs."""
        if self.c.element.size > 2:
            return sums
        return [f"%packed{index}" for index in range((len(sums) + 1) // 2)]
