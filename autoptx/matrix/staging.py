"""Orders the rows of B in shared memory: which chunk each arrives in, and on which banks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import numpy as np

from autoptx.integers import ceil_div
from autoptx.matrix.clustering import Pattern

_FULL_ENOUGH = 0.7  # of a step: a shorter run of columns is joined by the next
_WORTH_REORDERING = 0.97  # a new order costs a lookup for each row, so it must cut the cost so far


def order_for_chunks(
    columns: list[int], uses: Pattern, owners: Sequence[int], chunk_size: int, depth: int
) -> list[int]:
    """Order columns so that cutting them into chunks breaks few steps and idles few warps.

    `uses[g]` marks the columns that group g needs, and `owners[g]` is the warp that has it.
    """
    chunks = ceil_div(len(columns), chunk_size)
    if chunks <= 1 or not len(uses):
        return columns
    users = {column: uses[:, column].tobytes() for column in columns}
    runs: list[list[int]] = [[]]
    for _, alike in groupby(sorted(columns, key=users.__getitem__), key=users.__getitem__):
        for index, column in enumerate(alike):
            if index % depth == 0 and len(runs[-1]) > _FULL_ENOUGH * depth:
                runs.append([])
            runs[-1].append(column)
    dealt = [column for chunk in range(chunks) for run in runs[chunk::chunks] for column in run]

    def cost(order: list[int]) -> float:
        counts = np.add.reduceat(
            uses[:, order].astype(int), range(0, len(order), chunk_size), axis=1
        )
        tiles = np.zeros((max(owners) + 1, chunks))
        np.add.at(tiles, list(owners), np.ceil(counts / depth))
        # The ring lets a warp run ahead, which hides about half of an imbalance.
        return float(tiles.max(axis=0).sum() + tiles.mean(axis=0).sum())

    return dealt if cost(dealt) < _WORTH_REORDERING * cost(columns) else columns


def bank_passes(loads: Iterable[Sequence[int]], bank: Mapping[int, int]) -> int:
    """How many passes through shared memory the loads take: one each without conflicts."""
    return sum(max(Counter(bank[column] for column in load).values(), default=0) for load in loads)


def order_for_banks(
    columns: Sequence[int], loads: Iterable[Sequence[int]], banks: int
) -> list[int]:
    """Order columns so that those read by one load differ in position modulo `banks`."""
    partners: dict[int, list[int]] = defaultdict(list)
    for load in loads:
        for column in load:
            partners[column] += load
    free = [list(range(bank, len(columns), banks))[::-1] for bank in range(banks)]
    position: dict[int, int] = {}
    # Columns go load by load, so that each meets its partners while banks are still free.
    wanted = set(columns)
    for column in dict.fromkeys([*(c for c in partners if c in wanted), *columns]):
        clashes = Counter(
            position[other] % banks for other in partners[column] if other in position
        )
        choices = [(clashes[bank], -len(free[bank]), bank) for bank in range(banks) if free[bank]]
        position[column] = free[min(choices)[2]].pop()
    return sorted(columns, key=position.__getitem__)
