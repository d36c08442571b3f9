"""Fits any matrix to the sparse tensor cores without changing a value.

They take rows cut into cells of 4 columns (2 for tf32), at most half of each being nonzero.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.matrix.clustering import Pattern
from autoptx.matrix.tiling import PADDING

Cell = tuple[int, ...]


def conforms(pattern: Pattern, width: int) -> bool:
    padded = np.pad(pattern, ((0, 0), (0, -pattern.shape[1] % width))).view(np.uint8)
    return bool(np.all(sum(padded[:, i::width] for i in range(width)) <= width // 2))


def gather_cells(pattern: Pattern, columns: Sequence[int], width: int) -> list[Cell]:
    """Put columns into cells, so that as few rows as possible overfill one."""
    aligned: dict[int, list[int]] = defaultdict(list)
    for column in sorted(columns):
        aligned[column // width].append(column)
    cells = list(aligned.values())
    if any((pattern[:, cell].sum(axis=1) > width // 2).any() for cell in cells):
        cells = _permute_into_cells(pattern, sorted(columns), width)
    return [(*cell, *[PADDING] * (width - len(cell))) for cell in cells]


def _permute_into_cells(pattern: Pattern, columns: list[int], width: int) -> list[list[int]]:
    cells = []
    while columns:
        cell = [columns.pop(0)]
        while columns and len(cell) < width:
            full = pattern[:, cell].sum(axis=1) >= width // 2
            cell.append(columns.pop(int(pattern[full][:, columns].sum(axis=0).argmin())))
        cells.append(cell)
    return cells


def split_conforming(tile: Matrix, width: int) -> list[Matrix]:
    """One tile, or two whose sum it is, with no cell more than half full."""
    rank = (tile != 0).reshape(len(tile), -1, width).cumsum(axis=2).reshape(tile.shape)
    surplus = np.where(rank > width // 2, tile, 0.0)
    return [np.where(rank > width // 2, 0.0, tile), surplus] if surplus.any() else [tile]


def compress(tile: NDArray[Any], width: int) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """The kept half of a conforming tile, and the metadata nibble of each cell."""
    # For each pattern of a cell: its nonzeros, and then its first zeros, in order of position.
    empty = np.arange(1 << width)[:, None] >> np.arange(width) & 1 == 0
    kept = np.sort(np.argsort(empty, axis=1, kind="stable")[:, : width // 2], axis=1)
    nibbles = np.where(kept[:, 0], 0xE, 0x4) if width == 2 else kept[:, 0] | kept[:, 1] << 2
    cells = tile.reshape(len(tile), -1, width)
    patterns = sum((cells[..., i] != 0).view(np.uint8) << i for i in range(width))
    values = np.take_along_axis(cells, kept.astype(np.uint8)[patterns], axis=2)
    return values.reshape(len(tile), -1), nibbles.astype(np.uint32)[patterns]
