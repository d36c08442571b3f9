"""Everything that the templates of the packed algorithm print, worked out from a candidate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from autoptx.plan.addressing import GlobalMatrix
from autoptx.plan.gathered.geometry import PACKET_BYTES
from autoptx.plan.gathered.resources import Resources
from autoptx.plan.gathered.tables import IndexTable
from autoptx.plan.kernel_plan import Grid, Plan, Ring
from autoptx.plan.packed.candidate import PackedCandidate
from autoptx.plan.packed.geometry import (
    PackedGeometry,
    Span,
    as_slabs,
    piece_bytes,
    spans,
    used_range,
)
from autoptx.plan.packed.programs import awaiting_stage, scalar_programs, tensor_programs
from autoptx.problem.operands import Operand
from autoptx.problem.product import Problem
from autoptx.problem.target import Target


class PackedPlan(Plan):
    template = "packed/kernel.mako"
    k_parts = 1
    compact = None

    def __init__(self, problem: Problem, target: Target, candidate: PackedCandidate) -> None:
        super().__init__(problem, target, candidate)
        self.geometry = geometry = PackedGeometry(problem, target, candidate)
        self.unit = unit = geometry.unit
        self.arithmetic, self.is_specific = unit.arithmetic, unit.uses_wgmma
        self.b, self.c = map(self._in_slabs, (problem.signature.b, problem.signature.c))
        self.multiplies_zeros, indices = geometry.multiplies_zeros, IndexTable()
        if geometry.loads_in_bulk:
            self.ring = Ring(geometry.barriers_at, candidate.stages, fillers=1)
        programs = (
            tensor_programs(geometry, indices) if unit.instruction else scalar_programs(geometry)
        )
        self.roles, self.value_registers, self.fragment_registers, self.fragments = programs
        if candidate.one_c:
            self.roles = list(map(awaiting_stage, self.roles))
        self.tables = [self.fragments.table, indices.table] if unit.instruction else []
        blocks = Resources(geometry).resident_blocks
        self.grid = Grid(
            threads=geometry.threads,
            shared_bytes=geometry.fragments_at + self.fragments.shared_packets * PACKET_BYTES,
            tile_columns=geometry.used_columns,
            resident_tiles=target.sm_count * blocks if candidate.is_persistent else None,
            resident_blocks=blocks if candidate.is_persistent and blocks > 1 else None,
        )

    def names(self) -> dict[str, Any]:
        return {"geometry": self.geometry, "unit": self.unit}

    def _in_slabs(self, operands: Sequence[Operand]) -> GlobalMatrix:
        buffers = as_slabs(operands, self.problem.inner)
        return replace(self.in_global(buffers, piece_bytes(buffers)), is_by_row=False, inner=0)

    @property
    def true_b(self) -> tuple[GlobalMatrix, int]:
        operands = self.problem.signature.b
        return self.in_global(operands, operands[0].element.size), self.problem.inner or 1

    def spans(self, operand: GlobalMatrix, width: int) -> list[Span]:
        """What threads copy of each slab, in pieces of `width` bytes."""
        rows, inner = range(self.problem.m), self.problem.inner or 1
        if operand is self.b:
            rows = used_range(self.problem)
        return spans(operand.buffers, range(rows.start * inner, rows.stop * inner), width)

    def ptx_needs(self) -> Sequence[tuple[int, int]]:
        return [self.unit.ptx_version, *[(8, 0)] * self.geometry.stores_in_bulk]
