"""Opens a matrix file, telling its format and compression from its first bytes."""

import bz2
import gzip
import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError
from autoptx.matrix import foreign
from autoptx.matrix.archives import read_tar, read_zip
from autoptx.matrix.checks import Sparse, as_matrix, check_shape
from autoptx.matrix.market import EXAMPLE_BANNER, is_banner, read_after_banner
from autoptx.matrix.matlab import MATLAB_MAGIC, read_matlab
from autoptx.matrix.names import TABLE_SUFFIXES, suffix_of
from autoptx.matrix.number_lines import NumberLines, fail, quote, split_fields, tidy
from autoptx.matrix.numpy_files import NPY_MAGIC, read_npy
from autoptx.matrix.plain_tables import read_table

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_MAGIC, _TAR_MAGIC_OFFSET = (b"ustar\0", b"ustar  \0"), 257
_MAX_NESTING = 3

# Zip archives and MATLAB files are not read in order, so a stream of one is held in memory.
_MAX_HELD_BYTES = 64 << 20


def load_matrix(path: str | os.PathLike[str], *, sparse: bool | None = None) -> Matrix | Sparse:
    """Read A, in float64, from Matrix Market, `.npy`, `.npz`, `.mat`, a table or an archive.

    The result is a `scipy.sparse.csr_array` if the file is sparse and a side is over 4096, and
    otherwise an array. `sparse` asks for one or the other.
    """
    name = os.fsdecode(path)
    try:
        if "\0" in name:
            raise MatrixError("a file name cannot hold a zero byte")
        with open(path, "rb") as stream:
            return _in_form(as_matrix(_read(stream, name, nesting=0)), sparse)
    except MatrixError as error:
        raise MatrixError(f"{name}: {error}") from None
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"the file is truncated or damaged ({error})"
        raise MatrixError(f"{name}: {cause}") from None


def _in_form(a: Any, sparse: bool | None) -> Matrix | Sparse:
    if sparse:
        from scipy.sparse import csr_array

        return csr_array(a)
    if sparse is None or not hasattr(a, "toarray"):
        return a
    check_shape(a.shape, dense=True)
    return a.toarray()


def _read(stream: io.BufferedReader, name: str, nesting: int) -> Any:
    def read_inner(content: Any, inner_name: str) -> Any:
        with io.BufferedReader(content) as buffered:
            return _read(buffered, inner_name, nesting + 1)

    if nesting > _MAX_NESTING:
        raise MatrixError(f"the file is packed more than the limit of {_MAX_NESTING} times over")
    head = stream.peek(512)
    if not head:
        raise MatrixError("the file is empty")
    for magic, decompress in _DECOMPRESSORS.items():
        if head.startswith(magic):
            return read_inner(decompress(stream), name)
    if head.startswith(_ZIP_MAGIC):
        return read_zip(_seekable(stream, nesting), read_inner)
    if head.startswith(NPY_MAGIC):
        return read_npy(stream)
    if head.startswith(MATLAB_MAGIC):
        return read_matlab(_seekable(stream, nesting))
    if head.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET):
        return read_tar(stream, name, read_inner)
    if kind := foreign.kind_by_start(head):
        raise MatrixError(f"this is {kind}")
    # Encodings of 8 bits differ from UTF-8 only in comments and headings.
    with io.TextIOWrapper(stream, json.detect_encoding(head), errors="replace") as text:
        return read_text(text, name)


def read_text(text: IO[str], name: str) -> Matrix | Sparse:
    """Matrix Market, or else a table if the name says so: a file with no banner looks like one."""
    lines = NumberLines(text)
    while line := lines.next_line():
        if is_banner(line):
            return read_after_banner(lines, line)
        if not split_fields(line):
            continue
        if kind := foreign.kind_by_line(tidy(line)):
            raise MatrixError(f"this is {kind}")
        if suffix_of(name) in TABLE_SUFFIXES:
            return read_table(lines, line)
        fail(
            lines.line,
            f"expected a Matrix Market banner such as `{EXAMPLE_BANNER}`, but found "
            f"{quote(line.strip())}; a plain table's name must end in {', '.join(TABLE_SUFFIXES)}",
        )
    raise MatrixError("the file is empty but for comments: it has no Matrix Market banner")


def _seekable(stream: IO[bytes], nesting: int) -> IO[bytes]:
    if not nesting and stream.seekable():
        return stream
    data = stream.read(_MAX_HELD_BYTES + 1)
    if len(data) > _MAX_HELD_BYTES:
        raise MatrixError(
            f"a piped or packed zip or MATLAB file is past the limit of {_MAX_HELD_BYTES >> 20} "
            "MiB; give it as a plain file"
        )
    return io.BytesIO(data)
