"""Reads a table of numbers, with a row of A on each line."""

import re
from collections.abc import Iterator

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError
from autoptx.matrix.checks import check_shape
from autoptx.matrix.number_lines import NumberLines, fail, quote, without_comment

_FORTRAN_EXPONENT = str.maketrans("Dd", "ee")


def read_table(lines: NumberLines, first: str) -> Matrix:
    """Read A. `first`, the first line that is no comment, shows what separates the columns."""
    first_line, current = lines.line, without_comment(first)
    delimiter = next((mark for mark in ";\t," if mark in current), None)
    # Programs that print a delimiter after every number leave one at the end of each line.
    ending = delimiter if delimiter and current.endswith(delimiter) else ""
    heads = current.removesuffix(ending).split(delimiter)

    def rows() -> Iterator[str]:
        nonlocal current
        count, line = 0, first
        while line:
            current = without_comment(line)
            if current and line.lstrip(" ").startswith(f"{current}%"):
                fail(lines.line, f"{quote(line.strip())}: write a percentage as a plain number")
            if current.replace(delimiter or " ", "").strip():
                count += 1
                check_shape((count, len(heads)), dense=True)
                lines.note_entries(len(heads))
                yield current.removesuffix(ending).translate(_FORTRAN_EXPONENT)
            line = lines.next_line()
        if not count:
            raise MatrixError("the table is empty")

    try:
        table = np.loadtxt(rows(), delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
    except MatrixError:
        raise
    except ValueError as error:  # numpy takes a line at a time, so the last one is at fault
        fail(lines.line, f"{quote(current)}: {_explain(str(error), current, delimiter)}")
    if len(heads) > 2 and heads == [*map(str, range(len(heads)))] and (table % 1).any():
        fail(first_line, "this may be a header of column numbers: remove it, or write 0 as 0.0")
    return table


def _explain(error: str, line: str, delimiter: str | None) -> str:
    if "number of columns" in error:
        return "it does not have as many columns as the lines above"
    if re.search(r"string '\s*'", error):
        return "a cell is empty; write 0 for a zero, and leave out any header or index"
    if "," in line and (delimiter != "," or re.search(r"string '\d+\s+-?\d", error)):
        return "use a decimal point, not a comma"
    return "a table holds decimal numbers only; remove any heading, or start its line with #"
