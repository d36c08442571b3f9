"""The Matrix Market format: lenient on layout, strict on content."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError
from autoptx.lookup.hashing import MAX_NONZEROS
from autoptx.matrix.checks import REAL_FORM, Sparse, check_shape, describe_entry, describe_first
from autoptx.matrix.entries import Entries
from autoptx.matrix.number_lines import (
    Block,
    NumberLines,
    fail,
    parse_number,
    quote,
    split_fields,
    tidy,
)

_BANNER = re.compile(r"%+\s*matrix\s?market\b([^%#]*)", re.IGNORECASE)
EXAMPLE_BANNER = "%%MatrixMarket matrix coordinate real general"

_VALUE_FIELDS = {
    "real": ("value",),
    "double": ("value",),
    "integer": ("value",),
    "unsigned-integer": ("value",),
    "complex": ("real", "imaginary"),
    "pattern": (),
}
# What an entry is multiplied by when it is mirrored. A real Hermitian matrix is symmetric.
_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "skew-symmetric": -1, "hermitian": 1}
_SKEW_DIAGONAL = "a skew-symmetric matrix has only zeros on its diagonal"


@dataclass(frozen=True)
class _Header:
    coordinate: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int

    @property
    def sign(self) -> int:
        return _MIRROR_SIGNS[self.symmetry]


def is_banner(line: str) -> bool:
    return bool(_banner_words(line))


def read_after_banner(lines: NumberLines, banner: str) -> Matrix | Sparse:
    """Read A. Repeated entries add up, but one in both triangles of a symmetric A counts once."""
    header = _read_header(lines, banner)
    if not header.coordinate:
        return _read_array(lines, header)
    entries = _read_coordinates(lines, header)
    return (_mirror(entries, header) if header.sign else entries).matrix()


def _banner_words(line: str) -> list[str]:
    banner = _BANNER.match(tidy(line))
    return banner[1].lower().replace("_", "-").split() if banner else []


def _parse_banner(lines: NumberLines, banner: str) -> tuple[bool, str, str]:
    words = _banner_words(banner)
    # Some programs leave out the field or the symmetry.
    if len(words) == 2 or (len(words) == 3 and words[2] in _MIRROR_SIGNS):
        words.insert(2, "real")
    if len(words) == 3:
        words.append("general")
    choices = [["matrix"], ["coordinate", "array"], list(_VALUE_FIELDS), list(_MIRROR_SIGNS)]
    if len(words) > len(choices):
        fail(lines.line, f"the banner ends with the unknown qualifier {quote(words[len(choices)])}")
    if len(words) < len(choices):
        fail(lines.line, f"the banner must have five words, as in `{EXAMPLE_BANNER}`")
    for word, known in zip(words, choices, strict=True):
        if word not in known:
            fail(lines.line, f"the banner has {quote(word)} in place of {' or '.join(known)}")
    if words[1:3] == ["array", "pattern"]:
        fail(lines.line, "the banner says `array pattern`, but a pattern needs coordinates")
    return words[1] == "coordinate", words[2], words[3]


def _read_header(lines: NumberLines, banner: str) -> _Header:
    coordinate, field, symmetry = _parse_banner(lines, banner)
    while not (fields := split_fields(line := lines.next_line())):
        if not line:
            raise MatrixError("the file ends before the line that gives the matrix's size")
    expected = "rows columns entries" if coordinate else "rows columns"
    sizes = [parse_number(field, lines.line) for field in fields]
    if len(sizes) != len(expected.split()) or any(size < 0 or size % 1 for size in sizes):
        fail(lines.line, f"expected the size as `{expected}`, but found {quote(line.strip())}")
    m, k = check_shape([int(size) for size in sizes[:2]], dense=not coordinate)
    sign = _MIRROR_SIGNS[symmetry]
    if sign and m != k:
        fail(lines.line, f"a {symmetry} matrix must be square, not {m} x {k}")
    entries = int(sizes[2]) if coordinate else m * (m + sign) // 2 if sign else m * k
    if coordinate and entries > MAX_NONZEROS:
        fail(lines.line, f"{entries} entries are more than the limit of {MAX_NONZEROS}")
    return _Header(coordinate, field, symmetry, (m, k), entries)


def _read_values(lines: NumberLines, header: _Header, most: int) -> Iterator[tuple[Block, Matrix]]:
    """Each block of lines, with its checked values."""
    index_fields = ("row", "column") if header.coordinate else ()
    count = nonzeros = 0
    for block in lines.blocks(index_fields + _VALUE_FIELDS[header.field]):
        positions = count + np.arange(len(block.numbers))
        count += len(positions)
        block.refuse(positions >= most, f"more entries than the {header.entries} declared")
        if header.field == "pattern":
            yield block, np.ones(len(positions))
            continue
        values = block.numbers[:, len(index_fields)]
        if header.field == "complex":
            block.refuse(block.numbers[:, -1] != 0, REAL_FORM)
        if header.field.endswith("integer"):
            block.refuse(values % 1 != 0, "the banner says integer, but this value is not one")
        nonzeros += int(np.count_nonzero(values))
        if nonzeros > MAX_NONZEROS:
            fail(lines.line, f"A has more nonzeros than the limit of {MAX_NONZEROS:,}")
        yield block, values
    if count not in (header.entries, most):
        raise MatrixError(f"the file declares {header.entries} entries, but holds {count}")


def _read_coordinates(lines: NumberLines, header: _Header) -> Entries:
    m, k = header.shape
    places, values = [np.empty(0, np.int64)], [np.empty(0)]
    for block, block_values in _read_values(lines, header, most=header.entries):
        indices = block.numbers[:, :2]
        if (indices != indices.clip(1, header.shape).round()).any():
            block.refuse((indices % 1 != 0).any(axis=1), "an index must be a whole number")
            block.refuse(~indices.all(axis=1), "indices start at 1; is the file 0-based?")
            outside = ((indices < 1) | (indices > header.shape)).any(axis=1)
            block.refuse(outside, f"the index is outside the {m} x {k} matrix")
        if header.sign < 0:
            on_diagonal = (indices[:, 0] == indices[:, 1]) & (block_values != 0)
            block.refuse(on_diagonal, _SKEW_DIAGONAL)
        places.append((indices[:, 0] * k + indices[:, 1] - (k + 1)).astype(np.int64))
        values.append(block_values.copy())  # a view would keep the indices too
    entries = Entries.summed(header.shape, np.concatenate(places), np.concatenate(values))
    if header.field == "pattern" and (repeated := entries.values > 1).any():
        row, column = divmod(int(entries.places[repeated.argmax()]), k)
        raise MatrixError(
            f"a pattern lists the entry `{row + 1} {column + 1}` twice; is it 1 or 2?"
        )
    return entries


def _read_array(lines: NumberLines, header: _Header) -> Matrix:
    m, k = header.shape
    # A symmetric file may hold the whole matrix in place of one triangle.
    blocks = [values for _, values in _read_values(lines, header, most=m * k)]
    by_column = np.concatenate([np.empty(0), *blocks])
    if len(by_column) == m * k:
        a = by_column.reshape(k, m).T
        if header.sign < 0 and a.diagonal().any():
            row = int(np.flatnonzero(a.diagonal())[0])
            raise MatrixError(f"{describe_entry(row, row, a[row, row])}, but {_SKEW_DIAGONAL}")
        if header.sign and (clashes := a != header.sign * a.T).any():
            _refuse_clash(header, describe_first(a, clashes), a.T.flat[int(clashes.argmax())])
        return a
    given = np.tri(m, k=0 if header.sign > 0 else -1, dtype=bool)
    a = np.zeros((m, k))
    a.T[given.T] = by_column
    return np.where(given, a, header.sign * a.T + 0.0)


def _mirror(entries: Entries, header: _Header) -> Entries:
    """Add the mirror image of each entry, unless the file has that too."""
    shape, places, values = entries
    rows, columns = np.divmod(places, shape[1])
    opposite = columns * shape[1] + rows
    twins = np.searchsorted(places, opposite).clip(max=len(places) - 1)
    given = places[twins] == opposite
    if (clashes := given & (values != header.sign * values[twins])).any():
        first = clashes.argmax()
        entry = describe_entry(rows[first], columns[first], values[first])
        _refuse_clash(header, entry, values[twins[first]])
    places, values = (
        np.append(places, opposite[~given]),
        np.append(values, header.sign * values[~given]),
    )
    return Entries.summed(shape, places, values)


def _refuse_clash(header: _Header, entry: str, mirror: float) -> NoReturn:
    raise MatrixError(
        f"the banner says {header.symmetry}, but {entry}, "
        f"which conflicts with its mirror image, {mirror}"
    )
