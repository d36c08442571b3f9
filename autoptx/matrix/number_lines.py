"""Reads text as lines of numbers, a block at a time, keeping line numbers for errors."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, NoReturn

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError

_BLOCK_CHARS = 1 << 18
_MAX_LINE_CHARS = 1 << 20

# The text may grow only as fast as it yields entries, which stops a compressed bomb early.
_FREE_CHARS = 4 << 20
_CHARS_PER_ENTRY = 256

# A spreadsheet's errors, and the 1.#INF and 1.#QNAN of old Windows programs, are no comments.
_COMMENT = re.compile(r"%|#(?!N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!|(?<=1\.#)(?:IN|[QS]NAN))")
# Fortran writes D or Q for E, and drops the letter before an exponent of three digits.
_NUMBER = re.compile(
    r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))(?:[edq]([+-]?[0-9]+)|([+-][0-9]{3}))?", re.IGNORECASE
)
# A typeset minus; and a byte order mark, a zero-width space and DOS's end-of-file mark.
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\ufeff": " ", "\u200b": " ", "\x1a": " "})


def fail(line: int, cause: str) -> NoReturn:
    raise MatrixError(f"line {line}: {cause}")


def quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")


def tidy(line: str) -> str:
    return line.translate(_TYPOGRAPHY).strip()


def without_comment(line: str) -> str:
    """The line up to any comment. Tabs at its ends stay, as they may stand for empty cells."""
    return _COMMENT.split(line, maxsplit=1)[0].translate(_TYPOGRAPHY).strip(" \n")


def split_fields(line: str) -> list[str]:
    return without_comment(line).split()


def parse_number(field: str, line: int) -> float:
    match = _NUMBER.fullmatch(field)
    if not match:
        if field.lower().lstrip("+-").startswith(("nan", "inf")):
            fail(line, f"{quote(field)} is not a finite number")
        hint = "; use a decimal point, and spaces between fields" if "," in field else ""
        fail(line, f"{quote(field)} is not a decimal number{hint}")
    value = float(f"{match[1]}e{match[2] or match[3] or 0}")
    if abs(value) == float("inf"):
        fail(line, f"{quote(field)} is too large to be a finite double")
    return value


@dataclass(frozen=True)
class Block:
    """Some consecutive lines, and a row of `numbers` for each one that is not blank."""

    first_line: int
    lines: list[str]
    numbers: Matrix

    def refuse(self, faulty: NDArray[np.bool_] | np.bool_, cause: str) -> None:
        """Fail at the first faulty row, if there is one."""
        if faulty.any():
            rows = _rows(self.lines, self.first_line)
            line, fields = next(islice(rows, int(faulty.argmax()), None))
            fail(line, f"{quote(' '.join(fields))}: {cause}")


class NumberLines:
    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._allowance = _FREE_CHARS
        self.line = 0

    def next_line(self) -> str:
        """The next line, or "" at the end."""
        self.line += 1
        return self._spend(self._rest_of_line())

    def blocks(self, field_names: tuple[str, ...]) -> Iterator[Block]:
        while chunk := self._text.read(_BLOCK_CHARS):
            first_line = self.line + 1
            self.line += chunk.count("\n") + 1
            chunk = self._spend(chunk + self._rest_of_line())
            lines = chunk.split("\n")
            numbers = _parse_quickly(chunk, lines, len(field_names))
            if numbers is None:
                numbers = _parse_by_line(lines, first_line, field_names)
            self.note_entries(len(numbers))
            yield Block(first_line, lines, numbers)

    def note_entries(self, count: int) -> None:
        """Note that entries were read, which lets the text go on for longer."""
        self._allowance = min(self._allowance + _CHARS_PER_ENTRY * count, _FREE_CHARS)

    def _rest_of_line(self) -> str:
        rest = self._text.readline(_MAX_LINE_CHARS + 1)
        if len(rest) > _MAX_LINE_CHARS:
            fail(self.line, f"the line is longer than the limit of {_MAX_LINE_CHARS} characters")
        return rest

    def _spend(self, text: str) -> str:
        self._allowance -= len(text)
        if self._allowance < 0:
            fail(self.line, f"comments and blank space exceed the limit of {_FREE_CHARS >> 20} MiB")
        return text


def _rows(lines: list[str], first_line: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, first_line):
        if line and (fields := split_fields(line)):
            yield number, fields


def _parse_quickly(chunk: str, lines: list[str], width: int) -> Matrix | None:
    """numpy's parser, which knows plain decimals only; None leaves the lines to the slow one."""
    if "D" in chunk or "d" in chunk:
        lines = chunk.replace("D", "e").replace("d", "e").split("\n")
    try:
        with warnings.catch_warnings(action="ignore"):  # of a block with no numbers
            numbers = np.loadtxt(lines, comments="%", ndmin=2)
    except ValueError:
        return None
    if not numbers.size:
        return np.empty((0, width))
    return numbers if numbers.shape[1] == width and np.isfinite(numbers).all() else None


def _parse_by_line(lines: list[str], first_line: int, field_names: tuple[str, ...]) -> Matrix:
    numbers: list[float] = []
    for line, fields in _rows(lines, first_line):
        numbers += [parse_number(field, line) for field in fields]
        if len(fields) != len(field_names):
            expected = " ".join(field_names)
            fail(line, f"expected `{expected}`, but found {quote(' '.join(fields))}")
    return np.array(numbers).reshape(-1, len(field_names))
