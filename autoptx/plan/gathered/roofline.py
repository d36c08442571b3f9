"""About the time of the best gathered kernel, from a sample of A and with no clustering.

The rates are an H200's.
"""

import numpy as np

from autoptx.integers import ceil_div, round_up
from autoptx.matrix.checks import is_small
from autoptx.matrix.constant import ConstantMatrix
from autoptx.plan import roofline
from autoptx.plan.algorithm import Unfit
from autoptx.plan.gathered.large_partition import GROUP_ROWS
from autoptx.plan.gathered.space import MOST_TILE_ENTRIES
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

_SAMPLED_NONZEROS, _SAMPLED_GROUPS = 1 << 15, (4, 64)
_COLUMN_MAJOR_SHARE = 0.8  # of the row-major speed, since tiles are turned element by element
# Unrolled code must first be fetched. Spreading the rows over blocks bounds the time for that.
_FETCH_NS_PER_NONZERO, _MOST_FETCH_NS = 0.4, 700
# A is unrolled if FMA code can hold its nonzeros, or if both they and its tiles are few enough.
_MOST_LITERALS, _MOST_UNROLLED_NONZEROS, _MOST_UNROLLED_COLUMNS = 10_000, 50_000, 7500
# The looped form reaches about a third of the tensor cores' rate, and one warp walks all the
# columns of its group, which are about those of 3 rows.
_LOOPED_SLOWDOWN, _LOOPED_COLUMN_NS, _GATHERED_ROWS = 3, 25, 3
_GATHERED_BYTES, _LOOPED_SHARE = 64, 0.87  # of B, for each clock and SM; from a stiffness matrix
_STRIP_BYTES, _MOST_STRIPS = 128, 4  # of a row of C; A is read again for each tile of strips
# Each read of B for a tile is shuffled, so it costs as much as two reads for single rows.
_LEAST_REUSE = 2


def best_ns(problem: Problem, target: Target, n: int) -> float:
    a, dtype = problem.a, problem.dtype
    if not is_small(a.shape):
        _decline_unless_tiles_pay(problem, target)
    rate = max(roofline.fma_rate(dtype, target), roofline.mma_rate(dtype, target))
    math, moving = roofline.math_ns(target, a.nnz * n, rate), roofline.memory_ns(problem, target, n)
    latency = min(_MOST_FETCH_NS, _FETCH_NS_PER_NONZERO * a.nnz)
    if _is_looped(a):
        math *= _LOOPED_SLOWDOWN
        latency += _LOOPED_COLUMN_NS * min(problem.k, _GATHERED_ROWS * int(a.row_lengths.max()))
        column_bytes, tile = _gathered_columns(a) * dtype.b.size, _STRIP_BYTES // dtype.c.size
        tables = ceil_div(n, _MOST_STRIPS * tile)
        moving += tables * roofline.table_ns(target, GROUP_ROWS * column_bytes)
        gathering = roofline.math_ns(target, round_up(n, tile) * column_bytes, _GATHERED_BYTES)
        moving = roofline.smooth_max(2, moving, gathering) / _LOOPED_SHARE
    share = _COLUMN_MAJOR_SHARE if problem.layout == "col" else 1
    return roofline.LAUNCH_NS + max(math / share, moving / share, latency)


def _is_looped(a: ConstantMatrix) -> bool:
    if not is_small(a.shape) or a.nnz > _MOST_UNROLLED_NONZEROS:
        return True
    return a.nnz > _MOST_LITERALS and _gathered_columns(a) > _MOST_UNROLLED_COLUMNS


def _decline_unless_tiles_pay(problem: Problem, target: Target) -> None:
    dtype, columns = problem.dtype, _gathered_columns(problem.a)
    if roofline.mma_rate(dtype, target) < roofline.fma_rate(dtype, target):
        raise Unfit(f"a large A needs tensor cores that beat FMA for {dtype.name}")
    if not columns or problem.a.nnz < _LEAST_REUSE * columns:
        raise Unfit("A is large, and its neighbouring rows share too few columns to fill tiles")
    if columns * GROUP_ROWS > MOST_TILE_ENTRIES:
        raise Unfit(f"the tiles of A would have over {MOST_TILE_ENTRIES:,} entries")


def _gathered_columns(a: ConstantMatrix) -> float:
    """About the sum, over groups of consecutive rows, of the columns that each uses."""
    m, k = a.shape
    if not a.nnz:
        return 0
    # Each group is drawn in proportion to its nonzeros, and stands for an equal share of them.
    draws = ceil_div(_SAMPLED_NONZEROS, GROUP_ROWS * ceil_div(a.nnz, m))
    nonzeros = np.random.default_rng(0).integers(a.nnz, size=np.clip(draws, *_SAMPLED_GROUPS))
    groups, times = np.unique(
        np.searchsorted(np.cumsum(a.row_lengths), nonzeros, side="right") // GROUP_ROWS,
        return_counts=True,
    )
    rows = (GROUP_ROWS * groups[:, None] + np.arange(GROUP_ROWS)).ravel()
    found, columns = a.entries[rows[rows < m]].nonzero()
    owners = found.astype(np.int64) // GROUP_ROWS
    keys = np.sort(owners * k + columns)
    widths = np.bincount(keys[np.diff(keys, prepend=-1) != 0] // k)
    return a.nnz * float(np.average(widths / np.bincount(owners), weights=times))
