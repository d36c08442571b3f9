"""Reads NumPy's `.npy` and SciPy's sparse `.npz`, checking every size before it is used."""

import io
import math
import tokenize
import warnings
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from autoptx.errors import MatrixError
from autoptx.lookup.hashing import MAX_NONZEROS
from autoptx.matrix.checks import check_element_type, check_shape

NPY_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000
# The header is a Python literal, so all that Python's parser raises may come through numpy.
_HEADER_FAULTS = (
    LookupError, MemoryError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError,
    tokenize.TokenError,
)  # fmt: skip

# The `coords` of a full COO matrix and the `data` of a full DIA one take two items an entry.
_MAX_PART_ITEMS = 2 * MAX_NONZEROS
_INDEX_PARTS = "indptr", "indices", "row", "col", "coords", "offsets"
# SciPy takes the arrays as they come, so each kind of damage raises an error of its own.
_SPARSE_FAULTS = (
    ArithmeticError, AttributeError, LookupError, NotImplementedError, TypeError, ValueError,
)  # fmt: skip


def read_npy(stream: IO[bytes]) -> NDArray[Any]:
    shape, fortran_order, dtype = _read_header(stream)
    check_element_type(dtype)
    check_shape(shape, dense=True)
    items = _read_items(stream, dtype, math.prod(shape))
    return items.reshape(shape, order="F" if fortran_order else "C")


def read_vector(stream: IO[bytes], dtype: np.dtype[Any], most: int) -> NDArray[Any]:
    """An array that must have one axis, exactly this type, and at most so many items."""
    shape, _, found = _read_header(stream)
    if found != dtype or len(shape) != 1 or not 0 <= shape[0] <= most:
        raise MatrixError(f"expected up to {most:,} of {dtype}, but found {shape} of {found!s:.40}")
    return _read_items(stream, dtype, shape[0])


def _read_items(stream: IO[bytes], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    size = count * dtype.itemsize
    data = stream.read(size)
    if len(data) < size:
        raise MatrixError(f"the array is truncated: it has {len(data)} of its {size} bytes")
    # Reading on to the end also makes a decompressor test its checksum.
    if stream.read(1):
        raise MatrixError("more data follows the array; the file must hold exactly one")
    return np.frombuffer(data, dtype)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        major, _ = npy.read_magic(stream)
        if major not in (1, 2, 3):
            raise ValueError(f"unknown format version {major}")
        # numpy would read a header of any length before it refused it.
        length_field = stream.read(2 if major == 1 else 4)
        length = min(int.from_bytes(length_field, "little"), _MAX_HEADER_BYTES)
        header = io.BytesIO(length_field + stream.read(length))
        with warnings.catch_warnings(action="ignore"):
            read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, fortran_order, dtype = read(header)
        return tuple(np.array(shape, dtype=np.int64).tolist()), fortran_order, dtype
    except _HEADER_FAULTS as error:
        raise MatrixError(f"the .npy header is truncated or damaged ({error!s:.120})") from None


def is_sparse_npz(archive: zipfile.ZipFile) -> bool:
    return {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())


def read_sparse_npz(stream: IO[bytes]) -> Any:
    """What `scipy.sparse.save_npz` wrote. Its indices are still to be checked by `as_matrix`."""
    from scipy.sparse import load_npz

    with zipfile.ZipFile(stream) as archive:
        for member in archive.namelist():
            name = member.removesuffix(".npy")
            shape, _, dtype = _read_header(archive.open(member))
            if not 0 <= math.prod(shape) <= _MAX_PART_ITEMS or dtype.itemsize > 32:
                raise MatrixError(f"the {name!r} array, of {shape} {dtype}, is past the limit")
            if name in _INDEX_PARTS and dtype.kind not in "iu":  # SciPy would round them
                raise MatrixError(f"the {name!r} array does not hold integers")
    stream.seek(0)
    try:
        return load_npz(stream)
    except _SPARSE_FAULTS as error:
        raise MatrixError(f"the sparse matrix is damaged: {error}") from None
