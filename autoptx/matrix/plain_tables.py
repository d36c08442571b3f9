"""Reads a table of numbers, with a row of A on each line."""

import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from typing import NoReturn

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError
from autoptx.matrix.checks import check_shape
from autoptx.matrix.number_lines import NumberLines, fail, quote, without_comment
from autoptx.matrix.table_cells import Cells, is_number, split_cells
from autoptx.matrix.table_doubts import doubt_about
from autoptx.matrix.table_layout import EMPTY_CELLS, Layout, Line, find_layout, gives_size

_TOP_LINES = 40  # which show the layout
# Python's `float` takes neither Fortran's exponents nor a decimal comma, and would take 1_0.
_FOR_FLOAT = str.maketrans("Dd,_", "ee.?")
_UNLIKE_THOUSANDS = re.compile(r"(?m)^[+-]?(?![1-9]\d{0,2},\d{3}$)\d*,")
_USE_POINTS = "write decimal points, and nothing between thousands"


def read_table(lines: NumberLines, first: str) -> Matrix:
    """Read A. `first` is the first line that is no comment."""
    rest = _filled_lines(lines, first)
    top = []
    for line in islice(rest, _TOP_LINES):
        top.append(line)
        lines.note_entries(len(line[1]))
    if not top:
        raise MatrixError("the table is empty")
    layout = find_layout(top)
    a = _read_rows(chain(top[len(layout.headings) :], rest), layout, lines)
    for (number, text), cells in zip(top, layout.headings, strict=False):
        if gives_size(cells, layout.width) and cells[0] != str(len(a)):
            fail(number, f"{quote(text.strip())} has too few columns, and is not the size of A")
    if doubt := doubt_about(a, layout.first_rows, layout.headings, bool(layout.first_column)):
        fail(top[len(layout.headings)][0], doubt)
    return a


def _filled_lines(lines: NumberLines, text: str) -> Iterator[Line]:
    while text:
        if without_comment(text).strip(' \t\xa0,;"'):
            yield lines.line, text
        text = lines.next_line()


def _read_rows(rows: Iterator[Line], layout: Layout, lines: NumberLines) -> Matrix:
    values, k = array("d"), layout.width - layout.first_column
    has_points, is_decimal, first_comma = False, layout.delimiter == ";", None
    for count, (number, text) in enumerate(rows, 1):
        kept = without_comment(text)
        if kept[-1].isdigit() and text.lstrip(" ").startswith(f"{kept}%"):
            fail(number, f"{quote(text.strip())}: write a percentage as a plain number")
        cells = split_cells(kept, layout.delimiter)[layout.first_column :]
        joined = "\n".join(cells)
        try:
            values.extend(map(float, joined.translate(_FOR_FLOAT).split("\n")))
        except ValueError:
            _refuse_row(number, kept, cells, k)
        if len(cells) != k:
            _refuse_row(number, kept, cells, k)
        check_shape((count, k), dense=True)
        lines.note_entries(k)
        has_points |= "." in joined
        if "," in joined:
            first_comma = first_comma or (number, next(cell for cell in cells if "," in cell))
            is_decimal = is_decimal or bool(_UNLIKE_THOUSANDS.search(joined))
    if first_comma and (has_points or not is_decimal):
        number, cell = first_comma
        cause = "other numbers have points" if has_points else "it may part thousands or decimals"
        fail(number, f"{quote(cell)} has a comma, and {cause}; {_USE_POINTS}")
    return np.frombuffer(values).reshape(-1, k)


def _refuse_row(number: int, text: str, cells: Cells, k: int) -> NoReturn:
    cell = next((cell for cell in cells if not is_number(cell)), None)
    if cell is None:
        cause = f"other lines have {k} columns, and this has {len(cells)}; {EMPTY_CELLS}"
    elif not cell:
        cause = f"a cell is empty; {EMPTY_CELLS}"
    elif re.fullmatch(r"[+-]?\d[\d.,\s']+", cell):
        cause = f"{quote(cell)} is not a decimal number; {_USE_POINTS}"
    else:
        cause = f"{quote(cell)} is not a decimal number; if the line is a note, start it with #"
    fail(number, f"{quote(text)}: {cause}")
