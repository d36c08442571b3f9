"""Fits any matrix to the sparse tensor cores without changing a value.

They take rows cut into cells of 4 columns (2 for tf32), at most half of each being nonzero.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.matrix.clustering import Pattern
from autoptx.matrix.tiling import PADDING

Cell = tuple[int, ...]


def conforms(pattern: Pattern, width: int) -> bool:
    counts = np.add.reduceat(pattern.astype(np.int8), range(0, pattern.shape[1], width), axis=1)
    return bool((counts <= width // 2).all())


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


def compress(tile: Matrix, width: int) -> tuple[Matrix, NDArray[np.uint32]]:
    """The kept half of a conforming tile, and the metadata nibble of each cell."""
    cells = tile.reshape(len(tile), -1, width)
    kept = np.sort(np.argsort(cells == 0, axis=2, kind="stable")[..., : width // 2], axis=2)
    values = np.take_along_axis(cells, kept, axis=2).reshape(len(tile), -1)
    nibbles = np.where(kept[..., 0], 0xE, 0x4) if width == 2 else kept[..., 0] | kept[..., 1] << 2
    return values, nibbles.astype(np.uint32)
