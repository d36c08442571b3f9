"""Finds the matrix in a zip or tar archive. Nothing is unpacked to disk."""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from autoptx.errors import MatrixError
from autoptx.matrix import foreign
from autoptx.matrix.names import MATRIX_SUFFIXES, is_hidden, stem_of, suffix_of
from autoptx.matrix.numpy_files import is_sparse_npz, read_sparse_npz

ReadMember = Callable[[IO[bytes], str], Any]  # from its content and its name, A

# With any other method, zipfile unpacks without a bound on memory.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_MAX_TAR_MEMBERS = 1000
_MAX_TAR_BYTES = 2 << 30  # twice the text of the largest matrix
_MAX_TAR_HEADER_BYTES = 1 << 20


def read_zip(stream: IO[bytes], read_member: ReadMember) -> Any:
    """A sparse `.npz`, or the archive's only file."""
    with open_zip(stream) as archive:
        if is_sparse_npz(archive):
            return read_sparse_npz(stream)
        name = _only_member(archive)
        return read_member(archive.open(name), name)


@contextmanager
def open_zip(stream: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    """An archive whose members can be read in bounded memory."""
    try:
        with zipfile.ZipFile(stream) as archive:
            if any(member.compress_type not in _ZIP_METHODS for member in archive.infolist()):
                raise MatrixError("the archive uses a compression other than deflate; unpack it")
            yield archive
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
    if kind := foreign.kind_by_members(names):
        raise MatrixError(f"this is {kind}")
    if len(names) != 1:
        listed = ", ".join(repr(name.removesuffix(".npy")) for name in names[:8]) or "none"
        raise MatrixError(f"the archive must hold exactly one array, but has {listed}")
    return names[0]


class _Metered(io.RawIOBase):
    """A stream that cannot seek, and of which only `allowance` more bytes may be read."""

    def __init__(self, stream: Any, allowance: int) -> None:
        self._stream, self.allowance = stream, allowance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self.allowance -= count
        if self.allowance < 0:
            raise MatrixError("the archive's headers or padding are past the limit of 1 MiB")
        return count


def read_tar(stream: IO[bytes], name: str, read_member: ReadMember) -> Any:
    """The matrix that is named like the archive; else like its own folder; else the only one.

    That is A in a download from the SuiteSparse collection, beside its right-hand sides and notes.
    """
    # tarfile would hold a header of any length in memory.
    metered: Any = _Metered(stream, _MAX_TAR_HEADER_BYTES)
    rivals: list[str] = []
    outcome, best = None, -1
    try:
        with tarfile.open(fileobj=metered, mode="r|") as archive:
            for number, member in enumerate(archive):
                _check_member(member, number)
                metered.allowance = member.size + _MAX_TAR_HEADER_BYTES
                if (rank := _rank(member, name)) > best:
                    best, rivals = rank, [member.name]
                    outcome = _try_member(archive, member, read_member)
                elif rank == best >= 0:
                    rivals.append(member.name)
    except MatrixError:
        raise
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise MatrixError(f"the tar archive is truncated or damaged ({error})") from None
    while metered.read(io.DEFAULT_BUFFER_SIZE):  # a decompressor tests its checksum at the end
        pass
    if len(rivals) != 1:
        listed = ", ".join(map(repr, rivals[:8])) or "no matrix file"
        raise MatrixError(
            f"the tar archive must hold one matrix, or one named like itself, but has {listed}; "
            "unpack it and name the file"
        )
    if isinstance(outcome, MatrixError):
        raise MatrixError(f"{rivals[0]!r}: {outcome}")
    return outcome


def _check_member(member: tarfile.TarInfo, number: int) -> None:
    if member.size < 0:
        raise tarfile.ReadError("a size is negative")
    if number >= _MAX_TAR_MEMBERS or member.offset_data + member.size > _MAX_TAR_BYTES:
        raise MatrixError(
            f"the tar archive is past the limit of {_MAX_TAR_MEMBERS} files or "
            f"{_MAX_TAR_BYTES >> 30} GiB; unpack it and name the file"
        )


def _rank(member: tarfile.TarInfo, archive_name: str) -> int:
    """How likely it is to be A: below 0 for a file that is no matrix."""
    # A Rutherford-Boeing download is opened only so that its format can be named.
    is_matrix = suffix_of(member.name) in (*MATRIX_SUFFIXES, ".rb")
    if not (member.isfile() and is_matrix) or is_hidden(member.name):
        return -1
    stem = stem_of(member.name)
    return 2 if stem == stem_of(archive_name) else stem == PurePosixPath(member.name).parent.name


def _try_member(archive: tarfile.TarFile, member: tarfile.TarInfo, read: ReadMember) -> Any:
    """A member's matrix, or its error, which counts only if no likelier member follows."""
    try:
        content: Any = _Metered(archive.extractfile(member), member.size)
        return read(content, member.name)
    except MatrixError as error:
        return error
