"""The ways to multiply: which lane holds what, and the ops that turn B and a tile of A into sums.

A tile of A has the `height` rows of a group and the `depth` columns of a step. A warp applies it
to a strip of B and C that is `across` vectors wide.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from autoptx.dtypes import DType, Matrix
from autoptx.plan import ops
from autoptx.plan.ops import Op, RegisterFile, Registers
from autoptx.plan.units.instructions import Mma
from autoptx.problem.kernel import Arithmetic

# A function of the lane number, as bit fields to move: (from bit, width, to bit).
LaneBits = tuple[tuple[int, int, int], ...]


class Output(NamedTuple):
    """One access to C: the group's row for each selector, and the sums of each of its vectors."""

    rows: Sequence[int]
    vectors: dict[int, Sequence[int]]


class Fragment(NamedTuple):
    """A tile of A as operands: registers, or one literal."""

    words: Registers
    has_low: bool = True
    metadata: tuple[str, int] | None = None
    home: ops.ReadA | None = None  # of a tile that is multiplied where it lies


class Product(NamedTuple):
    """One step of one strip: what `Unit.prepare` made of B, and the tile of A that meets it."""

    operands: Any
    fragment: Fragment


class Unit(ABC):
    """One way to multiply. `b_row` to `c_vector` say which row and vector a lane has."""

    height: int
    depth: int
    across: int
    loads: Sequence[Sequence[int]]  # for each access to B, the step's column for each selector
    outputs: Sequence[Output]
    b_row: LaneBits
    b_vector: LaneBits
    c_row: LaneBits
    c_vector: LaneBits
    sum_row: LaneBits  # as `c_row`, but before `finish`
    sum_vector: LaneBits
    arithmetic: Arithmetic
    instruction: Mma | None = None
    pitch_padding = 0  # bytes that put the rows of one load on different banks
    uses_wgmma = False
    ptx_version = (6, 0)
    math_excess = 1.0  # the products that it forms, over those that its arithmetic needs
    window = 1  # how many products `multiply` should be given at once
    window_words = 0  # registers that hold the sum of a window until it is added

    def __init__(self, dtype: DType, columns: int) -> None:
        self.dtype = dtype
        self.columns = columns  # in a vector
        self.word_size = dtype.accumulator.size
        self.b_words = columns * dtype.b.size // self.word_size
        self.c_words = columns * dtype.c.size // self.word_size

    @property
    def sums(self) -> int:
        """Accumulators per lane for one group and strip."""
        return self.height * self.across * self.columns // 32

    @property
    def step_words(self) -> int:
        """Words of B per lane for one step and strip."""
        return self.depth * self.across * self.b_words // 32

    @property
    def operand_words(self) -> int:
        """Words of B per lane for one step and strip, once `prepare` has converted them."""
        return self.step_words * (2 if self.arithmetic == "3xtf32" else 1)

    @property
    @abstractmethod
    def fragment_words(self) -> int:
        """Words of A per lane for one tile."""

    @abstractmethod
    def words(self, tiles: Matrix) -> NDArray[Any]:
        """The bits of tiles [..., row, column], indexed [..., word, lane]."""

    @abstractmethod
    def prepare(self, loaded: Sequence[Registers], file: RegisterFile) -> tuple[list[Op], Any]:
        """Turn the words of each load into what `multiply` takes."""

    @abstractmethod
    def multiply(
        self, sums: Registers, products: Sequence[Product], file: RegisterFile, *, empty: bool
    ) -> list[Op]:
        """Add `products` to `sums`. `empty` says that the sums are still zero."""

    def prepare_a(self, words: Registers, file: RegisterFile) -> tuple[list[Op], Fragment]:
        return [], Fragment(words)

    def finish(self, sums: Registers) -> list[Op]:
        """Bring finished sums to where `outputs` says they are."""
        return []
