"""Tensor-core instructions, each a record with its fragment maps.

A map gives, for every register, element of that register and lane, a position in the operand.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import DType
from autoptx.problem.kernel import Arithmetic
from autoptx.problem.product import Problem

Index = NDArray[np.int64]
FragmentMap = tuple[Index, Index]

_PER_REGISTER = {"f64": 1, "tf32": 1, "f16": 2, "bf16": 2, "s8": 4}
_ACCUMULATOR = {"f64": "f64", "s8": "s32"}


@dataclass(frozen=True)
class Mma:
    """D (m x 8) += left (m x k) * right (k x 8). A sparse left operand stores half its columns."""

    operand: str
    m: int
    k: int
    min_sm: int
    ptx_version: tuple[int, int]
    sparse: bool = False

    def __post_init__(self) -> None:
        stored = self.k // 2 if self.sparse else self.k
        for (rows, columns), shape in ((self.left, (self.m, stored)), (self.right, (self.k, 8))):
            held = np.sort(np.ravel_multi_index((rows, columns), shape), axis=None)
            if not np.array_equal(held, np.arange(shape[0] * shape[1])):
                raise ValueError(f"the fragments of {self} do not hold each entry once")

    @property
    def per_register(self) -> int:
        return _PER_REGISTER[self.operand]

    @property
    def cell(self) -> int:
        """Columns of a sparse operand among which half are kept."""
        return 2 if self.operand == "tf32" else 4

    @property
    def selectors(self) -> int:
        """How many tiles' metadata fit one register."""
        return 16 * self.cell // self.k

    def ptx_version_on(self, sm: int) -> tuple[int, int]:
        """`WIDE_F64` is written as four m8n8k4 on an architecture that lacks it."""
        return self.ptx_version if sm >= self.min_sm else (7, 0)

    def types(self, problem: Problem) -> tuple[str, str]:
        """The PTX types of A and of B."""
        if problem.dtype.b.is_integer:
            return problem.a_element.name, problem.dtype.b.name
        return self.operand, self.operand

    def opcode(self, left: str, right: str) -> str:
        """`left` and `right` are the operands' types, which differ only for s8 with u8."""
        name = "mma.sp::ordered_metadata" if self.sparse else "mma"
        sums = _ACCUMULATOR.get(self.operand, "f32")
        return f"{name}.sync.aligned.m{self.m}n8k{self.k}.row.col.{sums}.{left}.{right}.{sums}"

    def _coordinates(self, entries: int) -> tuple[Index, Index, Index, Index]:
        shape = (entries // (32 * self.per_register), self.per_register, 32)
        register, element, lane = np.indices(shape)
        return register, element, lane // 4, lane % 4

    @cached_property
    def left(self) -> FragmentMap:
        r, j, g, t = self._coordinates(self.m * self.k // (2 if self.sparse else 1))
        return g + 8 * (r % 2), self.per_register * (t + 4 * (r // 2)) + j

    @cached_property
    def right(self) -> FragmentMap:
        r, j, g, t = self._coordinates(8 * self.k)
        return self.per_register * (t + 4 * r) + j, g

    def metadata_places(self, selector: int) -> FragmentMap:
        """The lane and the lowest bit of the nibble, for every row and cell of a sparse operand."""
        row, cell = np.indices((self.m, self.k // self.cell))
        if self.per_register == 4:
            lane, bit = 2 * (cell // 8) + row // 8, 4 * (cell % 8)
        else:
            lane, bit = cell // 4, 16 * (row // 8) + 4 * (cell % 4)
        return lane + 4 * (row % 8) + selector * 4 // self.selectors, bit


# Best first. The smaller sparse shapes are no faster than the dense ones, so they are absent.
INSTRUCTIONS = (
    Mma("f64", 16, 4, 90, (7, 8)),
    Mma("f64", 8, 4, 80, (7, 0)),
    Mma("tf32", 16, 8, 80, (7, 0)),
    Mma("f16", 16, 16, 80, (7, 0)),
    Mma("f16", 16, 8, 75, (6, 5)),
    Mma("bf16", 16, 16, 80, (7, 0)),
    Mma("s8", 16, 32, 80, (7, 0)),
    Mma("tf32", 16, 16, 80, (8, 5), sparse=True),
    Mma("f16", 16, 32, 80, (8, 5), sparse=True),
    Mma("bf16", 16, 32, 80, (8, 5), sparse=True),
    Mma("s8", 16, 64, 80, (8, 5), sparse=True),
)
# For tiled products. It is 3% faster than m16n8k4, and has as many operands as the other types.
WIDE_F64 = Mma("f64", 16, 8, 90, (7, 8))


def find_instruction(dtype: str, sm: int, sparse: bool) -> Mma | None:
    operand = {"f32": "tf32", "u8": "s8"}.get(dtype, dtype)
    usable = (
        i for i in INSTRUCTIONS if (i.operand, i.sparse) == (operand, sparse) and i.min_sm <= sm
    )
    return next(usable, None)


def tensor_arithmetic(dtype: DType) -> Arithmetic:
    """How tensor cores form and sum the products of a type."""
    by_name: dict[str, Arithmetic] = {"f64": "ieee", "f32": "3xtf32", "tf32": "tf32"}
    return by_name.get(dtype.name, "integer" if dtype.b.is_integer else "mma-16bit")
