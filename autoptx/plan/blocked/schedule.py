"""Which stages each tile of rows needs: those in which A is not all zero."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from autoptx.plan.blocked.stage import SLAB_ROWS
from autoptx.problem.product import Problem

_LEAST_DEPTH = 16  # of a stage, which is in f64


def filled_entries(problem: Problem) -> int:
    """The entries of A that lie in the smallest tiles that are not all zero."""
    return int(_filled(problem).sum()) * SLAB_ROWS * _LEAST_DEPTH


def needed_stages(problem: Problem, rows: int, depth: int, least: int) -> NDArray[np.bool_]:
    """By tile of rows and by stage. Each tile has `least` at least, so that no block has none."""
    needed = _any_in_tiles(_filled(problem), rows // SLAB_ROWS, depth // _LEAST_DEPTH)
    missing = least - needed.sum(axis=1, keepdims=True)
    return np.asarray(needed | (np.cumsum(~needed, axis=1) <= missing))


@lru_cache(8)
def _filled(problem: Problem) -> NDArray[np.bool_]:
    return _any_in_tiles(problem.rounded.dense() != 0, SLAB_ROWS, _LEAST_DEPTH)


def _any_in_tiles(marks: NDArray[np.bool_], rows: int, columns: int) -> NDArray[np.bool_]:
    padded = np.pad(marks, ((0, -marks.shape[0] % rows), (0, -marks.shape[1] % columns)))
    by_rows = np.asarray(padded.reshape(-1, rows, padded.shape[1]).any(axis=1))
    return np.asarray(by_rows.reshape(len(by_rows), -1, columns).any(axis=2))
