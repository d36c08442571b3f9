"""Everything that the templates of the gathered algorithm print, worked out from a candidate."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autoptx.matrix.checks import is_small
from autoptx.plan.addressing import Access, GlobalMatrix, by_element
from autoptx.plan.gathered.candidate import GatheredCandidate
from autoptx.plan.gathered.geometry import PACKET_BYTES, Geometry
from autoptx.plan.gathered.large_tables import LargeCompactWarp
from autoptx.plan.gathered.looped import CompactCode, CompactWarp
from autoptx.plan.gathered.resources import Resources
from autoptx.plan.gathered.steps import plan_block
from autoptx.plan.gathered.tables import NO_ROW, IndexTable
from autoptx.plan.gathered.unrolled import unroll
from autoptx.plan.kernel_plan import Grid, Plan, Ring
from autoptx.plan.ops import Op, Vector
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem
from autoptx.problem.tables import Table
from autoptx.problem.target import Target


class RowList(NamedTuple):
    """Where each block's list of rows lies in `indices`."""

    at: int
    block_bytes: int


class GatheredPlan(Plan):
    """`roles` has one program for each warp of each block of a tile, apart from their columns."""

    template = "gathered/kernel.mako"
    candidate: GatheredCandidate

    def __init__(self, problem: Problem, target: Target, candidate: GatheredCandidate) -> None:
        super().__init__(problem, target, candidate)
        self.geometry = geometry = Geometry(problem, target, candidate)
        self.resources = Resources(geometry)
        self.unit = unit = geometry.unit
        self.arithmetic, self.k_parts = unit.arithmetic, candidate.k_parts
        self.multiplies_zeros, self.adds_atomically = geometry.multiplies_zeros, candidate.atomic
        self.is_specific = unit.uses_wgmma
        if candidate.producers:
            threads = 32 * candidate.producers, geometry.consumers
            is_bulk = candidate.feed == "bulk"
            self.ring = Ring(geometry.barriers_at, candidate.stages, *threads, is_bulk)
        signature, dtype = problem.signature, problem.dtype
        copied = VECTOR_BYTES * candidate.is_staged
        self.b = self.in_global(signature.b, unit.columns * dtype.b.size, alignment=copied)
        self.c = self.in_global(signature.c, unit.columns * dtype.c.size)
        self.indices = IndexTable()
        self.compact: CompactCode | None = None
        self.staged_rows: RowList | None = None
        self.partial_rows: RowList | None = None
        self.roles: list[list[Op]]
        self.no_row = (1 << 8 * geometry.index_bytes) - 1
        if is_small(problem.a.shape):
            self.tables = self._plan_small()
        else:
            self._use_compact(warp := LargeCompactWarp(geometry))
            self.tables = warp.tables
        self.grid = self._grid()

    def names(self) -> dict[str, Any]:
        return {"geometry": self.geometry, "resources": self.resources, "unit": self.unit}

    def _plan_small(self) -> list[Table]:
        geometry, candidate, starts = self.geometry, self.candidate, []
        blocks = [plan_block(geometry, outline) for outline in geometry.outline.blocks]
        if candidate.is_compact:
            warp = CompactWarp(geometry, blocks, self.indices)
            self._use_compact(warp)
            starts.append(Table.of("starts", np.array(warp.starts, np.uint32)))
        else:
            programs = unroll(geometry, blocks, self.indices)
            self.roles, self.value_registers, self.fragment_registers, self.fragments = programs
        if candidate.is_staged:
            # A block with fewer rows than the others reads a row of B again.
            spare = max(row for block in blocks for row in block.b_rows)
            self.staged_rows = self._row_list([block.b_rows for block in blocks], spare)
        if geometry.has_partials:
            self.partial_rows = self._row_list([block.c_rows for block in blocks], NO_ROW)
        return [self.fragments.table, self.indices.table, *starts]

    def _use_compact(self, warp: CompactCode) -> None:
        self.compact = warp
        self.fragments, self.roles = warp.fragments, [warp.program()]
        self.value_registers, self.fragment_registers = warp.strips.file.used, warp.file.used

    def _row_list(self, lists: list[list[int]], padding: int) -> RowList | None:
        """None if no table is needed, as every block has rows 0, 1, 2 and so on."""
        longest = max(map(len, lists))
        if all(rows == list(range(longest)) for rows in lists):
            return None
        padded = [row for rows in lists for row in (*rows, *[padding] * (longest - len(rows)))]
        return RowList(self.indices.add(padded), 2 * longest)

    def _grid(self) -> Grid:
        geometry, candidate, blocks = self.geometry, self.candidate, self.resources.resident_blocks
        resident_tiles = max(1, self.target.sm_count * blocks // geometry.blocks_per_tile)
        # Told how many registers it has, ptxas uses them all: it reads earlier, and spills sooner.
        told = (
            candidate.eager
            or self.resources.register_split
            or (candidate.is_persistent and blocks > 1)
        )
        return Grid(
            threads=geometry.threads,
            shared_bytes=geometry.fragments_at + self.fragments.shared_packets * PACKET_BYTES,
            tile_columns=geometry.tile_columns,
            blocks_per_tile=geometry.blocks_per_tile,
            resident_tiles=resident_tiles if candidate.is_persistent else None,
            cluster=geometry.cluster,
            resident_blocks=blocks if told else None,
        )

    def accesses(
        self, operand: GlobalMatrix, vector: Vector, mode: str, count: int = 0
    ) -> list[Access]:
        """How a lane reaches a vector, or the first `count` of its elements."""
        count = count or self.unit.columns
        if mode == "element":
            spread = Access(vector.offset, count, room=f"%{operand.name}_room")
            return by_element(spread, self.geometry.vectors)
        whole = Access(vector.offset * self.unit.columns, count)
        return by_element(whole) if self.adds_atomically and operand is self.c else [whole]

    @property
    def copy_modes(self) -> tuple[str, ...]:
        """The ways in which a tile may be moved between global and shared memory."""
        has_vectors = self.b.is_by_row and not (self.b.is_never_aligned or self.c.is_never_aligned)
        return ("vector", "element") if has_vectors else ("element",)

    def copies_async(self, mode: str) -> bool:
        return mode == "vector" or self.b.element.size >= 4

    @property
    def old_arrays(self) -> int:
        return 0 if self.candidate.atomic else self.problem.old_arrays

    def pick_spacing(self, operand: str) -> int:
        """Entries of `indices` between the rows of neighbouring lanes."""
        packed = self.compact and operand == "b" and self.unit.instruction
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
        if "vector" not in self.copy_modes or self.unit.columns == 1:
            return ("element",)
        candidate = self.candidate
        only_stores = candidate.is_staged and not self.geometry.c_window and not candidate.atomic
        only_c = only_stores and not self.problem.pointwise.stores
        return ("either",) if only_c else ("vector", "element")

    def ptx_needs(self) -> Sequence[tuple[int, int]]:
        is_bulk = self.candidate.feed == "bulk"
        return [self.unit.ptx_version, *[(8, 0) if is_bulk else (7, 1)] * bool(self.ring)]
