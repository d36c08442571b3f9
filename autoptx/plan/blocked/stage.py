"""How one stage lies in shared memory: a slice of k of B, and then the same slice of A.

B is in *panels* of 128-byte lines. Within a line, the 16-byte chunk c lies at c ^ (line % 8), which
is wgmma's swizzle and spares every reader bank conflicts. A is in *slabs* of 64 rows of 128 bytes.
With 3xTF32, each of the two has a plane of high parts and a plane of low parts.
"""

from dataclasses import dataclass

from autoptx.plan.units.instructions import Mma
from autoptx.problem.product import Problem

LINE_BYTES = 128
SLAB_ROWS = 64
SLAB_PLANE_BYTES = SLAB_ROWS * LINE_BYTES


@dataclass(frozen=True)
class Stage:
    problem: Problem
    instruction: Mma
    rows: int
    columns: int

    @property
    def depth(self) -> int:
        """The columns of A, and so the rows of B."""
        return LINE_BYTES // self.problem.dtype.b.size * (1 + self.instruction.sparse)

    @property
    def steps(self) -> int:
        return self.depth // self.instruction.k

    @property
    def planes(self) -> int:
        return 2 if self.problem.dtype.name == "f32" else 1

    @property
    def transposes(self) -> bool:
        """Whether B is turned on its way in. Tensor cores take 8 and 32 bits only along k."""
        return self.problem.layout == "row" and self.problem.dtype.b.size in (1, 4)

    @property
    def is_copied(self) -> bool:
        """Whether B arrives as it is, so that `cp.async` can bring it."""
        return not self.transposes and self.planes == 1

    @property
    def is_along_k(self) -> bool:
        """Whether a line of B is a column. Otherwise it is a row."""
        return self.transposes or self.problem.layout == "col"

    @property
    def lines(self) -> int:
        return self.columns if self.is_along_k else self.depth

    @property
    def panel_bytes(self) -> int:
        return self.lines * LINE_BYTES

    @property
    def plane_bytes(self) -> int:
        """The bytes of B in a stage. 3xTF32 has two such planes: high parts and low parts."""
        return self.depth * self.columns * self.problem.dtype.b.size

    @property
    def metadata_words(self) -> int:
        """For each lane and 16 rows."""
        return self.steps // self.instruction.selectors if self.instruction.sparse else 0

    @property
    def slab_bytes(self) -> int:
        return self.planes * SLAB_PLANE_BYTES + 2 * SLAB_ROWS * 4 * self.metadata_words

    @property
    def a_at(self) -> int:
        return self.planes * self.plane_bytes

    @property
    def a_bytes(self) -> int:
        return self.rows // SLAB_ROWS * self.slab_bytes

    @property
    def size(self) -> int:
        return self.a_at + self.a_bytes
