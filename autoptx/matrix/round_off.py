"""Finds round-off that stands in place of zeros, as in operators made by inverting a matrix."""

import numpy as np

from autoptx.lookup.hashing import CLEAR_OF_ROUND_OFF, ROUND_OFF
from autoptx.matrix.constant import ConstantMatrix


def count_round_off(a: ConstantMatrix) -> int:
    """The rule of the reader's `count_round_off`, at the speed of numpy."""
    sizes = np.abs(a.nonzeros())
    doubtful = sizes <= CLEAR_OF_ROUND_OFF * a.largest
    count = int(np.count_nonzero(doubtful))
    if not count or sizes[doubtful].max() > ROUND_OFF * a.largest:
        return 0
    if 2 * (a.nnz - count) < min(a.shape):
        return 0
    rows, columns = np.repeat(np.arange(a.shape[0]), a.row_lengths), a.csr().columns
    among_others = np.isin(rows[doubtful], rows[~doubtful], kind="table")
    among_others &= np.isin(columns[doubtful], columns[~doubtful], kind="table")
    return count if among_others.any() else 0
