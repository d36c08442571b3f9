"""Finds, from a table's first lines, its headings and whether its first column names the rows."""

import re
from statistics import mode
from typing import NamedTuple

from autoptx.matrix.number_lines import fail, without_comment
from autoptx.matrix.table_cells import (
    Cells,
    counts_up,
    delimiter_of,
    is_integer,
    is_row,
    is_word,
    split_cells,
)
from autoptx.matrix.table_doubts import ROW_NUMBERS, names_coordinates

Line = tuple[int, str]  # its number, and its text

EMPTY_CELLS = "write 0 in each empty cell, and remove any heading or index that is no part of A"
_INDEX_NAME = re.compile(r"index|idx|id|row|node|dof|no\.?|unnamed: 0", re.IGNORECASE)


class Layout(NamedTuple):
    delimiter: str
    width: int  # with the row labels
    headings: list[Cells]
    first_column: int  # of A: 1 if there are row labels
    first_rows: list[Cells]  # of A, as they are written


def find_layout(top: list[Line]) -> Layout:
    """Only what cannot be part of A is left out. The rest is read as numbers, or refused."""
    texts = [without_comment(text) for _, text in top]
    delimiter, width = _usual_form(texts)
    rows = [split_cells(text, delimiter) for text in texts]
    quotes_numbers = texts[-1].endswith('"')
    headings: list[Cells] = []
    for number, text in top[:-1]:
        cells, below = rows[0], rows[1:]
        is_quoted = text.count('"') == 2 * len(cells) and not quotes_numbers
        if is_word(text):  # a # or % may be part of a name
            cells = split_cells(text.rstrip(), delimiter)
        if not (
            _is_in_words(cells, width, delimiter, below)
            or _numbers_columns(cells, width, below)
            or (is_quoted and all(map(is_integer, filter(None, cells))))
            or gives_size(cells, width)
        ):
            break
        # The cells at the end of a row are missing if they are empty, as pandas leaves NaN.
        follows_header = len(headings) and len(headings[-1]) == width
        if delimiter != " " and (len(cells) > width or (follows_header and len(cells) == 1)):
            fail(number, f"the header and the rows differ in length; {EMPTY_CELLS}")
        headings.append(cells)
        rows = below
    first = int(width > 1 and _has_labels(headings, rows, width, top[len(headings)][0]))
    return Layout(delimiter, width, headings, first, [row[first:] for row in rows])


def gives_size(cells: Cells, width: int) -> bool:
    """Whether they may be `rows columns`, or the side of a square, and are too few for a row."""
    return len(cells) < min(width, 3) and cells[-1] == str(width) and is_integer(cells[0])


def _usual_form(texts: list[str]) -> tuple[str, int]:
    """The delimiter and the width that most rows have. Later lines win a tie."""
    forms = [(mark := delimiter_of(text), split_cells(text, mark)) for text in reversed(texts)]
    rows = [(mark, cells) for mark, cells in forms if is_row(cells)]
    return mode((mark, len(cells)) for mark, cells in rows or forms)


def _is_in_words(cells: Cells, width: int, delimiter: str, below: list[Cells]) -> bool:
    """Whether it is a title or a header of names, and no row with a mistake in it."""
    words = sum(map(is_word, cells))
    others = sum(map(bool, cells)) - words
    is_title = len(cells) < width or (delimiter == " " and "".join(cells[1:2]).isalpha())
    if is_title and is_word(cells[0]) and not is_word(below[-1][0]):
        return True
    return words > others if delimiter == " " else not others


def _numbers_columns(cells: Cells, width: int, below: list[Cells]) -> bool:
    """Whether it is a header such as pandas writes, which counts the columns."""
    labels = [row[0] for row in below]
    if len(cells) == width - 1:
        return counts_up(cells) and width > 2 and (counts_up(labels) or is_word(labels[0]))
    if len(cells) != width or not counts_up(cells[1:]):
        return False
    if not cells[0]:
        return cells[1] == "0" or counts_up(labels) or is_word(labels[0])
    if cells[:3] == ["0", "1", "2"]:
        # A program that writes 2.0 in the other rows would not write 2 in the first.
        values = [cell for row in below for cell in row]
        is_whole = re.compile(r"[.,]0+$").search
        return not any(map(is_integer, values)) and any(map(is_whole, values))
    return is_word(cells[0]) and counts_up(labels)


def _has_labels(headings: list[Cells], rows: list[Cells], width: int, line: int) -> bool:
    if width == 3 and any(map(names_coordinates, headings)):
        return False
    labels = [row[0] for row in rows]
    # pandas leaves the name of the labels' column empty, and R leaves it out.
    full = [cells for cells in headings if len(cells) == width]
    short = [
        cells for cells in headings if len(cells) == width - 1 and not gives_size(cells, width)
    ]
    if all(labels) and (unnamed := [cells for cells in full if not cells[0]]):
        if not all(unnamed[0][1:]):
            fail(line, "several columns have no name; keep at most one column of row labels")
        return True
    if all(map(is_word, labels)):
        return len(set(labels)) == len(labels) and len(headings + rows) > 1
    is_marked = any(
        _INDEX_NAME.fullmatch(name) or (is_word(name) and counts_up(names)) for name, *names in full
    ) or any(width > 2 and all(name[-1:].isdigit() for name in names) for names in short)
    if is_marked and counts_up(labels):
        return True
    # A short header may also be a title with as many words.
    if (is_marked and all(map(is_integer, labels))) or (short and counts_up(labels) and labels[1:]):
        fail(line, ROW_NUMBERS)
    return False
