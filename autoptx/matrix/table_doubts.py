"""Refuses a table of numbers that may well mean another matrix than the one that it shows."""

import re

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.matrix.market import EXAMPLE_BANNER
from autoptx.matrix.table_cells import Cells, counts_up, is_integer

_IF_OF_A = "or if it is part of A, give its first number a decimal place, as in 1.0"
ROW_NUMBERS = f"the first column may be row numbers or an index; remove it, {_IF_OF_A}"
_HEADER = f"this may be a header of numbers; start the line with #, {_IF_OF_A}"
_COORDINATES = (
    "these look like coordinates, `row column value`, which do not give A's size; if so, put the "
    f"lines `{EXAMPLE_BANNER}` and `rows columns entries` in place of any header, count from 1, "
    "and part the fields with spaces; if A does have three columns, save it as .npy, .mat or .mtx"
)
_COORDINATE_NAMES = re.compile(r"(i|rows?|row_\w+) (j|cols?|columns?|col_\w+) \S+", re.IGNORECASE)


def doubt_about(a: Matrix, written: list[Cells], headings: list[Cells], labelled: bool) -> str:
    """What else the table may be, with the way out, or "". `written` holds A's first rows."""
    if not np.isfinite(a).all():  # it will be refused for that
        return ""
    has_header = any(len(cells) == a.shape[1] + labelled and all(cells[1:]) for cells in headings)
    if a.shape[1] == 3 and (
        any(map(names_coordinates, headings)) or _may_be_coordinates(a, written)
    ):
        return _COORDINATES
    # A count that runs through the whole table, or beside a column of ones, labels nothing.
    if (np.diff(a.ravel()) == 1).all() or (a.shape[1] == 2 and (a[:, 1] == 1).all()):
        return ""
    columns = [list(column) for column in zip(*written, strict=True)]
    heads_two_columns = written[0] == ["0", "1"] and len(a) > 2
    if not has_header and (heads_two_columns or _may_be_labels(written, a[1:])):
        return _HEADER
    if not labelled and _may_be_labels(columns, a[:, 1:]):
        return ROW_NUMBERS
    return ""


def names_coordinates(heading: Cells) -> bool:
    return bool(_COORDINATE_NAMES.fullmatch(" ".join(heading[-3:])))


def _may_be_labels(written: list[Cells], rest: Matrix) -> bool:
    """Whether the first of these rows or columns may label `rest`, which the others hold."""
    edge, *others = written
    if not (others and all(map(is_integer, edge))):
        return False
    from_zero, is_square = edge[0] == "0", rest.shape[0] == rest.shape[1]
    # The corner is left out, since there may be labels on both sides.
    inner = [cell for cells in others for cell in cells[len(edge) > 1 :]]
    if not any(map(is_integer, inner)) and (from_zero or min(len(edge), len(inner)) > 1):
        rises = len(edge) > 2 and bool((np.diff([*map(float, edge)]) > 0).all())
        return rises or counts_up(edge) or edge == [*map(str, rest.shape)]
    # A short count is more often chance, unless the rest is square or has other kinds of number.
    least = 4 - from_zero - (is_square or (not from_zero and bool((rest % 1).any())))
    return counts_up(edge) and len(edge) >= least


def _may_be_coordinates(a: Matrix, written: list[Cells]) -> bool:
    indices, values = a[:, :2], a[:, 2]
    if len(a) < 2 or (indices < 0).any() or (indices % 1).any():
        return False
    # The first line may be the size, in a Matrix Market file that has lost its banner.
    if values[0] == len(a) - 1 > 2 and indices.min() >= 1 and (indices <= indices[0]).all():
        return True
    # A program has written the indices as integers, and the values as reals.
    if all([*map(is_integer, row)] == [True, True, False] for row in written):
        return True
    if (values % 1).any():
        return len(a) > 3 or bool(indices.all())
    # Whole numbers count only if there are enough lines to fill a few rows and columns.
    if len(a) < max(4, indices[:, 0].max()) or indices.max() < 2 or not np.ptp(indices, 0).all():
        return False
    distinct = len(np.unique(indices, axis=0)) / len(a)
    is_nearly_sorted = (np.diff(indices, axis=0) >= 0).mean(axis=0).max() > 0.7
    is_shuffled = distinct == 1 and len(a) >= 8 and values.all()
    return bool(values.min() < 0 or (is_nearly_sorted and distinct > 0.8) or is_shuffled)
