"""Opens a matrix file, telling its format and compression from its first bytes."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from autoptx.dtypes import Matrix
from autoptx.errors import MatrixError
from autoptx.matrix.checks import as_matrix
from autoptx.matrix.market import read_matrix_market
from autoptx.matrix.numpy_files import NPY_MAGIC, is_sparse_npz, read_npy, read_sparse_npz

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
# With any other method, zipfile unpacks without a bound on memory.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_MAX_NESTING = 3

# A zip archive is read from its end, so one that arrives as a stream is held in memory.
_MAX_STREAMED_ARCHIVE = 64 << 20

# (offset, first bytes, what the file is)
_FOREIGN_FILES = (
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    (0, b"\x89HDF", "an HDF5 file; save A as .mtx, .npy or .npz"),
    (0, b"MATLAB", "a MATLAB file; save A as .mtx, .npy or .npz"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip, bzip2 or xz"),
    (0, b"SQLite format 3", "an SQLite database; a cache is given with --cache"),
    (0, b"\x80\x04", "a pickle, which is never loaded; save A with numpy.save"),
    (0, b"\x80\x05", "a pickle, which is never loaded; save A with numpy.save"),
    (257, b"ustar", "a tar archive; unpack it and name the matrix file inside"),
)


def load_matrix(path: str | os.PathLike[str]) -> Matrix:
    """Read A from Matrix Market, `.npy` or `.npz`, plain or compressed, as a float64 array."""
    name = os.fsdecode(path)
    try:
        if "\0" in name:
            raise MatrixError("a file name cannot hold a zero byte")
        with open(path, "rb") as stream:
            return _read(stream, nesting=0)
    except MatrixError as error:
        raise MatrixError(f"{name}: {error}") from None
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"the file is truncated or damaged ({error})"
        raise MatrixError(f"{name}: {cause}") from None


def _read(stream: io.BufferedReader, nesting: int) -> Matrix:
    if nesting > _MAX_NESTING:
        raise MatrixError(f"the file is packed more than the limit of {_MAX_NESTING} times over")
    head = stream.peek(512)
    if not head:
        raise MatrixError("the file is empty")
    for magic, decompress in _DECOMPRESSORS.items():
        if head.startswith(magic):
            with io.BufferedReader(decompress(stream)) as unpacked:
                return _read(unpacked, nesting + 1)
    if head.startswith(_ZIP_MAGIC):
        return _read_archive(
            stream if stream.seekable() and not nesting else _hold(stream), nesting
        )
    if head.startswith(NPY_MAGIC):
        return as_matrix(read_npy(stream))
    for offset, magic, kind in _FOREIGN_FILES:
        if head.startswith(magic, offset) and b"matrixmarket" not in head[:64].lower():
            raise MatrixError(f"this is not a matrix but {kind}")
    with io.TextIOWrapper(stream, _encoding(head), errors="replace") as text:
        return as_matrix(read_matrix_market(text))


def _hold(stream: IO[bytes]) -> IO[bytes]:
    data = stream.read(_MAX_STREAMED_ARCHIVE + 1)
    if len(data) > _MAX_STREAMED_ARCHIVE:
        raise MatrixError(
            f"a piped or packed archive is past the limit of {_MAX_STREAMED_ARCHIVE >> 20} MiB; "
            "give it as a plain file"
        )
    return io.BytesIO(data)


def _read_archive(stream: IO[bytes], nesting: int) -> Matrix:
    try:
        with zipfile.ZipFile(stream) as archive:
            if any(member.compress_type not in _ZIP_METHODS for member in archive.infolist()):
                raise MatrixError("the archive uses a compression other than deflate; unpack it")
            if is_sparse_npz(archive):
                return as_matrix(read_sparse_npz(archive))
            member: Any = archive.open(_only_member(archive))
            with io.BufferedReader(member) as unpacked:
                return _read(unpacked, nesting + 1)
    except MatrixError:
        raise
    except (RuntimeError, ValueError, OverflowError) as error:  # a password too
        raise MatrixError(f"the archive is damaged or cannot be unpacked ({error})") from None


def _only_member(archive: zipfile.ZipFile) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not name.startswith("__MACOSX/")
    ]
    if len(names) != 1:
        listed = ", ".join(repr(name.removesuffix(".npy")) for name in names[:8]) or "none"
        raise MatrixError(f"the archive must hold exactly one array, but has {listed}")
    return names[0]


def _encoding(head: bytes) -> str:
    if head.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff")):
        return "utf-32"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    # The banner is ASCII, so without a byte order mark the zero bytes give the order away.
    if head[1:4:2] == b"\0\0":
        return "utf-16-le"
    if head[0:4:2] == b"\0\0":
        return "utf-16-be"
    # Other 8-bit encodings differ from this one only inside comments.
    return "utf-8-sig"
