"""The plan of a kernel that reads B straight from global memory."""

from collections.abc import Sequence
from typing import Any

from autoptx.integers import round_up
from autoptx.plan.kernel_plan import Grid
from autoptx.plan.rows.base import BandPlan
from autoptx.plan.rows.candidate import RowsCandidate
from autoptx.plan.rows.schedule import Schedule
from autoptx.plan.rows.structure import structure_of
from autoptx.plan.rows.table import ROW_BITS, SECTION_ALIGNMENT, Sections, TableOfBands
from autoptx.problem.product import Problem
from autoptx.problem.tables import Table
from autoptx.problem.target import Target

_MOST_PREFETCHES = 4  # rows of B, for each lane
_L2_BYTES = 48 << 20  # about that of a data-centre card


class DirectPlan(BandPlan):
    template = "rows/kernel.mako"
    row_bits = ROW_BITS
    uses_shared_fence = False  # a block stores its sums in another, which that does not order

    def __init__(self, problem: Problem, target: Target, candidate: RowsCandidate) -> None:
        super().__init__(problem, target, candidate)
        geometry, tensor, sharing = self.geometry, self.geometry.tensor, self.geometry.sharing
        schedule = Schedule(structure_of(problem), sharing)
        self.sections = Sections(problem, schedule, tensor)
        maker = TableOfBands(sharing, tensor.instruction if tensor else None)
        self.tables = [Table("bands", self.sections.size, maker, alignment=SECTION_ALIGNMENT)]

        # Parts meet by shuffles. In the first few blocks, they go on to meet in shared memory.
        self.shuffle_levels = min(schedule.most_parts, sharing.slots).bit_length() - 1
        in_clusters = schedule.blocks_with_more_parts(sharing.slots * sharing.warps)
        self.cluster_blocks = round_up(in_clusters, sharing.cluster)
        self.meeting_blocks = max(
            self.cluster_blocks, schedule.blocks_with_more_parts(sharing.slots)
        )
        partials = sharing.warps * bool(self.meeting_blocks) + sharing.cluster * bool(in_clusters)
        self.grid = Grid(
            threads=32 * candidate.warps,
            shared_bytes=partials * geometry.partial_bytes,
            tile_columns=candidate.tile_columns,
            blocks_per_tile=schedule.blocks,
            cluster=candidate.cluster if in_clusters else 1,
            resident_blocks=geometry.resident_blocks,
        )

    def names(self) -> dict[str, Any]:
        return {**super().names(), "sections": self.sections}

    @property
    def prefetched_rows(self) -> range:
        """The rows of B that the first lane prefetches. The other lanes take those in between."""
        readers = self.sections.warps.records * self.sections.offsets.readers
        return range(0, self.problem.k, readers)[:_MOST_PREFETCHES]

    @property
    def clears_padding(self) -> bool:
        """Whether padding is multiplied as zeros, not skipped: ptxas guards no f64 FMA."""
        return self.problem.dtype.name == "f64" and not self.geometry.tensor

    @property
    def values_load(self) -> str:
        """If L2 cannot hold the table, its values leave first, so that its offsets and B stay."""
        return "ld.global.cs.nc" if self.sections.size > _L2_BYTES else "ld.global.nc"

    def ptx_needs(self) -> Sequence[tuple[int, int]]:
        needs = [(8, 0)] * bool(self.cluster_blocks)  # for a relaxed arrival
        return [*needs, *super().ptx_needs()]
