"""How a thread finds a number that differs from line to line, such as its first row."""

import math
from collections.abc import Sequence

import numpy as np

from autoptx.matrix.constant import Indices
from autoptx.plan.fused.ops import FindOffset
from autoptx.plan.fused.pool import Pool

MOST_DIGITS = 4


def resolve(wanted: Sequence[tuple[FindOffset, Indices]], count: int, table: Pool) -> list[int]:
    """Fill in each op from its offsets, which start at 0. Gives the extents of a line's digits."""
    bounds = {1, count}
    for _, offsets in wanted:
        joined = sorted(bounds.union(_bounds(offsets)))
        if len(joined) <= MOST_DIGITS + 1 and not np.mod(joined[1:], joined[:-1]).any():
            bounds = set(joined)
    *units, _ = ordered = sorted(bounds)
    extents = np.floor_divide(ordered[1:], units).tolist() if units else []
    digits = np.array(
        [np.arange(count) // unit % extent for unit, extent in zip(units, extents, strict=True)]
    )
    for op, offsets in wanted:
        if np.array_equal(offsets[units] @ digits, offsets):
            op.steps = offsets[units].tolist()
        elif count <= 4 and np.abs(offsets).max() < 128:
            op.packed = int.from_bytes(offsets.astype(np.int8).tobytes(), "little")
        else:
            op.table_at = table.add(offsets.astype(np.int32).tobytes())
    return list(extents)


def _bounds(offsets: Indices) -> list[int]:
    """The numbers of the lines at which each digit first counts, if the offsets form a grid."""
    extents: list[int] = []
    while len(offsets) > 1:
        jumps = np.flatnonzero(np.diff(offsets) != offsets[1])
        extent = int(jumps[0]) + 1 if jumps.size else len(offsets)
        if len(offsets) % extent or (np.diff(offsets.reshape(-1, extent)) != offsets[1]).any():
            return []
        extents.append(extent)
        offsets = offsets[::extent]
    return [math.prod(extents[:count]) for count in range(len(extents))]
