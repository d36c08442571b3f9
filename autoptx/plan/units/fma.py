"""The unit that multiplies without tensor cores."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from autoptx.dtypes import DType, Matrix
from autoptx.plan import ops
from autoptx.plan.ops import Op, RegisterFile, Registers
from autoptx.plan.units.base import LaneBits, Output, Product, Unit

_LANE: LaneBits = ((0, 5, 0),)


class FmaUnit(Unit):
    """Each lane has its own columns, and each nonzero of A is one instruction per column."""

    depth, across = 1, 32
    loads = ((0,),)
    b_row = c_row = sum_row = ()
    b_vector = c_vector = sum_vector = _LANE

    def __init__(self, dtype: DType, columns: int, height: int) -> None:
        super().__init__(dtype, columns)
        self.height = height
        self.outputs = [
            Output((row,), {0: range(row * columns, (row + 1) * columns)}) for row in range(height)
        ]
        self.arithmetic = "integer" if dtype.b.is_integer else "ieee"

    @property
    def operand_words(self) -> int:
        return self.columns

    @property
    def fragment_words(self) -> int:
        return self.height

    def words(self, tiles: Matrix) -> NDArray[Any]:
        return self.dtype.accumulator.encode(tiles).view(f"u{self.word_size}")

    def prepare(self, loaded: Sequence[Registers], file: RegisterFile) -> tuple[list[Op], Any]:
        if self.b_words == self.columns:
            return [], loaded[0]
        values = file.take(self.columns)
        return [ops.Widen(values, loaded[0])], values

    def multiply(
        self, sums: Registers, products: Sequence[Product], file: RegisterFile, *, empty: bool
    ) -> list[Op]:
        return [
            ops.Fma(sums[row * self.columns : (row + 1) * self.columns], operands, coefficient)
            for operands, fragment in products
            for row, coefficient in enumerate(fragment.words)
        ]
