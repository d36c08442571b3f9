"""Packs the whole of a large A for tensor cores, with no loop in Python.

A *step* is the columns that one instruction takes. In every type, a step of 16 rows is four words
for each lane, and meets two words of B, or four if the instruction is sparse.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoptx.matrix.sparse24 import compress, conforms
from autoptx.plan.algorithm import Unfit
from autoptx.plan.units.instructions import WIDE_F64, Mma
from autoptx.plan.units.select import require_instruction
from autoptx.plan.units.warp_tile import TILE_ROWS
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

Bits = NDArray[Any]  # elements of A as unsigned integers


def step_instruction(problem: Problem, target: Target, sparse: bool) -> Mma:
    """The instruction for a step. A sparse one is `Unfit` unless A has its pattern as it stands."""
    instruction = require_instruction(problem, target, "mma-sp" if sparse else "mma")
    if sparse and not _is_half_empty(problem, instruction.cell):
        cell = instruction.cell
        raise Unfit(f"A has more than {cell // 2} nonzeros in some {cell} neighbouring columns")
    return WIDE_F64 if instruction.operand == "f64" else instruction


@lru_cache(8)
def _is_half_empty(problem: Problem, cell: int) -> bool:
    a = problem.rounded
    return 2 * int(a.row_lengths.max()) <= problem.k + cell and conforms(a.dense() != 0, cell)


class Stored(NamedTuple):
    """A's stored elements by row and column, and the metadata of a sparse A by row and cell."""

    values: Bits
    nibbles: NDArray[np.uint32] | None


def pack(
    problem: Problem,
    instruction: Mma,
    shape: tuple[int, int],
    row_order: tuple[int, ...] = (0,),
    b_run: int = 1,
) -> Stored:
    """A, padded with zeros to `shape`, as the instruction stores it.

    Stored row i is row `row_order[i]`, in a pattern that repeats. If each lane reads `b_run`
    neighbouring words of B at once, A's columns are reordered to match.
    """
    bits = _encoded(problem)
    bits = np.pad(
        bits, [(0, padded - side) for padded, side in zip(shape, bits.shape, strict=True)]
    )
    bits = bits.reshape(-1, len(row_order), shape[1]).take(row_order, axis=1)
    bits = bits.reshape(-1, 4, b_run, instruction.per_register).swapaxes(1, 2).reshape(shape)
    return Stored(*compress(bits, instruction.cell)) if instruction.sparse else Stored(bits, None)


@lru_cache(1)
def _encoded(problem: Problem) -> Bits:
    element = problem.a_element
    # Adding zero turns -0 into 0, whose bits are zero too.
    return element.encode(problem.rounded.dense() + 0.0).view(f"u{element.size}")


def fragments(values: Bits, instruction: Mma) -> Bits:
    """The operand words, as [tile of 16 rows, step, 16-byte read of a lane, lane, word]."""
    words = np.ascontiguousarray(values).view(f"u{max(4, values.itemsize)}")
    rows, columns = (each[:, 0] for each in instruction.left)
    across = rows.size // TILE_ROWS
    index = rows * across + columns // instruction.per_register
    index = index.reshape(-1, VECTOR_BYTES // words.itemsize, 32).swapaxes(1, 2)
    return by_tile(words, across).take(index, axis=2)


def metadata(nibbles: NDArray[np.uint32], instruction: Mma) -> NDArray[np.uint32]:
    """The metadata words, as [tile of 16 rows, word, lane]. A word serves `selectors` steps."""
    places = [instruction.metadata_places(selector) for selector in range(instruction.selectors)]
    positions = np.hstack([32 * lane + bit for lane, bit in places])
    ordered = by_tile(nibbles.astype(np.uint8), positions.shape[1]).take(positions.argsort(None), 2)
    return np.ascontiguousarray(ordered[..., ::2] | ordered[..., 1::2] << 4).view(np.uint32)


def by_tile(values: Bits, columns: int) -> Bits:
    """Cut into tiles of 16 rows by `columns`, indexed [tile row, tile column, entry]."""
    tiles = values.reshape(len(values) // TILE_ROWS, TILE_ROWS, -1, columns).swapaxes(1, 2)
    return tiles.reshape(*tiles.shape[:2], -1)
