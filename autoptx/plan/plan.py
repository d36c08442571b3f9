"""Everything that the templates print, worked out from a candidate."""

from dataclasses import dataclass
from typing import NamedTuple

from autoptx.cache.reader import RUNTIME, Launch
from autoptx.dtypes import Element
from autoptx.plan.candidate import Candidate
from autoptx.plan.compact import CompactWarp
from autoptx.plan.constants import NO_ROW, IndexTable, house_packets, literal
from autoptx.plan.geometry import PACKET_BYTES, Geometry
from autoptx.plan.ops import Op, RegisterFile
from autoptx.plan.unrolled import UnrolledWarp
from autoptx.plan.work import BlockWork, plan_block
from autoptx.problem import Factor, Problem
from autoptx.target import Target

ENTRY = "autoptx_mm"


class Buffer(NamedTuple):
    name: str
    first_row: int
    row_pitch: str  # in bytes: a register or a number
    column_pitch: str


@dataclass(frozen=True)
class Operand:
    """B or C in global memory."""

    name: str
    element: Element
    buffers: list[Buffer]
    vector_bytes: int
    alignment: int  # that whole vectors need

    def holding(self, rows: tuple[int, ...]) -> list[Buffer]:
        """The buffers that some rows lie in; all of them if the rows are not known."""
        if not rows:
            return self.buffers
        first = max(i for i, buffer in enumerate(self.buffers) if buffer.first_row <= min(rows))
        return [buffer for buffer in self.buffers[first:] if buffer.first_row <= max(rows)]


class RowList(NamedTuple):
    """Where each block's list of rows lies in `indices`."""

    at: int
    block_bytes: int


class Plan:
    """`roles` has one program for each warp of each block of a tile, apart from their columns."""

    no_row = NO_ROW

    def __init__(self, problem: Problem, target: Target, candidate: Candidate) -> None:
        self.problem, self.target, self.candidate = problem, target, candidate
        self.geometry = geometry = Geometry(problem, target, candidate)
        self.unit = geometry.unit
        self.b = self._operand("b", problem.dtype.b, problem.b_rows)
        self.c = self._operand("c", problem.dtype.c, problem.c_rows)
        self.indices = IndexTable()
        self.compact: CompactWarp | None = None
        self.staged_rows: RowList | None = None
        self.partial_rows: RowList | None = None
        self.roles: list[list[Op]]
        blocks = [plan_block(geometry, outline) for outline in geometry.outline.blocks]
        if candidate.is_compact:
            self._plan_compact(blocks)
        else:
            self._plan_unrolled(blocks)
        if candidate.is_staged:
            # A block with fewer rows than the others reads a row of B again.
            spare = max(row for block in blocks for row in block.b_rows)
            self.staged_rows = self._row_list([block.b_rows for block in blocks], spare)
        if geometry.has_partials:
            self.partial_rows = self._row_list([block.c_rows for block in blocks], NO_ROW)

    def _plan_compact(self, blocks: list[BlockWork]) -> None:
        self.compact = warp = CompactWarp(self.geometry, blocks, self.indices)
        self.fragments, self.roles = warp.fragments, [warp.program()]
        self.value_registers, self.fragment_registers = warp.strips.file.used, warp.file.used

    def _plan_unrolled(self, blocks: list[BlockWork]) -> None:
        geometry = self.geometry
        warps = [
            [
                UnrolledWarp(geometry, block, passes, part, self.indices)
                for passes in block.warps
                for part in range(self.candidate.k_warps)
            ]
            for block in blocks
        ]
        self.fragments = house_packets(geometry, [[w.packets for w in block] for block in warps])
        every = [warp for block in warps for warp in block]
        self.roles = [warp.program() for warp in every]
        self.value_registers = max(warp.strips.file.used for warp in every)
        self.fragment_registers = max(warp.stream.file.used if warp.stream else 0 for warp in every)

    def _row_list(self, lists: list[list[int]], padding: int) -> RowList | None:
        """None if no table is needed, as every block has rows 0, 1, 2 and so on."""
        longest = max(map(len, lists))
        if all(rows == list(range(longest)) for rows in lists):
            return None
        padded = [row for rows in lists for row in (*rows, *[padding] * (longest - len(rows)))]
        return RowList(self.indices.add(padded), 2 * longest)

    def _operand(self, name: str, element: Element, rows: tuple[int, ...]) -> Operand:
        buffers = []
        for index in range(max(1, len(rows))):
            buffer = f"{name}{index + 1}" if index else name
            pitches = (f"%ld{buffer}", str(element.size))
            row_pitch, column_pitch = pitches if self.problem.layout == "row" else pitches[::-1]
            buffers.append(Buffer(buffer, sum(rows[:index]), row_pitch, column_pitch))
        vector_bytes = self.unit.columns * element.size
        copied = name == "b" and self.candidate.is_staged
        return Operand(name, element, buffers, vector_bytes, 16 if copied else vector_bytes)

    @property
    def copy_modes(self) -> tuple[str, ...]:
        """The ways in which a tile may be moved between global and shared memory."""
        return ("vector", "element") if self.problem.layout == "row" else ("element",)

    def copies_async(self, mode: str) -> bool:
        return mode == "vector" or self.b.element.size >= 4

    @property
    def reads_old_c(self) -> bool:
        return self.problem.beta != 0 and not self.candidate.atomic

    @property
    def resident_registers(self) -> list[list[str]]:
        """The packets of A that stay in registers: the first of every warp."""
        file = RegisterFile("%a")
        return [
            file.take(16 // self.unit.word_size) for _ in range(self.fragments.register_packets)
        ]

    def pick_spacing(self, operand: str) -> int:
        """Entries of `indices` between the rows of neighbouring lanes."""
        by_quads = operand == "b" and not self.unit.uses_ldmatrix
        packed = self.compact and by_quads and self.unit.instruction
        return packed.per_register if packed else 1

    @property
    def idles_spare_lanes(self) -> bool:
        """With one column each, lanes past n can skip the program, which then needs no guards."""
        one_column = self.unit.columns * self.candidate.strips == 1
        return one_column and self.problem.layout == "row" and not self.candidate.producers

    @property
    def body_modes(self) -> tuple[str, ...]:
        """How each copy of the warps' programs reaches global memory.

        Stores can be predicated both ways in one copy. Loads cannot: two that share a
        destination would wait for each other.
        """
        if self.idles_spare_lanes:
            return ("vector",)
        if self.problem.layout == "col" or self.unit.columns == 1:
            return ("element",)
        candidate = self.candidate
        only_stores = candidate.is_staged and not self.geometry.c_window and not candidate.atomic
        return ("either",) if only_stores else ("vector", "element")

    @property
    def b_load(self) -> str:
        """`.nc` needs data that nothing writes while the kernel runs. Under dependent launch the
        kernel before it may still be writing B."""
        return "ld.global" if self.launch.dependent_launch else "ld.global.nc"

    def factor(self, name: str) -> str:
        """alpha or beta as an operand."""
        value: Factor = getattr(self.problem, name)
        return f"%{name}" if value == RUNTIME else self.number(float(value))

    def number(self, value: float) -> str:
        return literal(value, self.problem.dtype.accumulator)

    @property
    def ptx_version(self) -> tuple[int, int]:
        """The oldest that has every instruction used, so that the oldest drivers can load it."""
        needs = [self.target.ptx_version, (7, 1) if self.candidate.producers else (0, 0)]
        if self.unit.instruction:
            needs.append(self.unit.instruction.ptx_version)
        if self.candidate.feed == "bulk" or self.unit.uses_wgmma:
            needs.append((8, 0))
        return max(needs)

    @property
    def launch(self) -> Launch:
        geometry = self.geometry
        return Launch(
            entry=ENTRY,
            target=f"sm_{self.target.sm}" + "a" * self.unit.uses_wgmma,
            args=self.problem.args,
            block=(geometry.threads, 1, 1),
            shared_bytes=geometry.fragments_at + self.fragments.shared_packets * PACKET_BYTES,
            tile_columns=geometry.tile_columns,
            blocks_per_tile=geometry.blocks_per_tile,
            max_tiles=geometry.max_tiles,
            max_n=geometry.max_n,
            dependent_launch=self.target.sm >= 90,
        )
