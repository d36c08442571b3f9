"""Splits a line of a table into cells, and tells numbers from words."""

import csv
import re

Cells = list[str]

# How many cells of a line are looked at to tell its kind. All are checked when it is read.
_TELLING_CELLS = 50

_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|[0-9]*[.,][0-9]+)([ed][+-]?[0-9]+)?|nan|inf)", re.I)
_WORD = re.compile(r'\W*[^\W\d]|.*[^\W\d]{4}|"|=$|[-=*]{3}|\d{4}-\d\d-\d\d')
# What programs write in place of a number. A line of these is a row of A, and no heading.
_STAND_IN = re.compile(
    r"\W*(nan.{0,5}|inf|infinity|na|n/a|null|none|missing|true|false|pi|sqrt.*)\W*|#.*[!?]", re.I
)
_QUOTED_INTEGER = re.compile(r'\s*"[0-9]+"[^"]+')


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_integer(cell: str) -> bool:
    """Whether it is written as one, unlike `2.0`."""
    return bool(re.fullmatch("[+-]?[0-9]+", cell))


def is_word(cell: str) -> bool:
    """Whether it can be a name or part of a title, as a date or a ruled line can."""
    return bool(_WORD.match(cell)) and not _STAND_IN.fullmatch(cell)


def counts_up(cells: Cells) -> bool:
    """Whether they are 0, 1, 2 and so on, or 1, 2, 3."""
    counts = [*map(str, range(len(cells) + 1))]
    return bool(cells) and cells in (counts[:-1], counts[1:])


def is_row(cells: Cells) -> bool:
    """Whether they are numbers, some perhaps left out, after what may be a name."""
    filled = [cell for cell in cells[len(cells) > 1 : _TELLING_CELLS] if cell]
    return bool(filled) and all(map(is_number, filled)) and not re.match(r"[-+\d.,]+\s", cells[0])


def delimiter_of(line: str) -> str:
    """What best splits the line into numbers. A space stands for any run of blanks."""
    marks = [mark for mark in ";\t," if mark in line.strip()]
    if "\t" not in marks:
        # A lone number among tabs has empty cells beside it.
        marks.append("\t" if "\t" in line and len(line.split()) == 1 else " ")
    return next((mark for mark in marks if is_row(split_cells(line, mark))), marks[0])


def split_cells(line: str, delimiter: str) -> Cells:
    """The cells, without the empty ones that some programs leave at the end of each line."""
    if delimiter == " ":
        line = " ".join(line.split())
    try:
        quoted = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        cells = [*map(str.strip, next(quoted) if '"' in line else line.split(delimiter))]
    except csv.Error:
        return [line]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    if len(cells) > 1 and _QUOTED_INTEGER.fullmatch(line):  # R's row name, which is thus a word
        cells[0] = f'"{cells[0]}"'
    return cells
