"""Reads NumPy's `.npy` and SciPy's sparse `.npz`, checking every size before it is used."""

import io
import math
import tokenize
import warnings
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from autoptx.cache.reader import MAX_NONZEROS, MAX_SPARSE_SIDE
from autoptx.errors import MatrixError
from autoptx.matrix.checks import Sparse, check_element_type, check_shape
from autoptx.matrix.entries import Entries

NPY_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000
# The header is a Python literal, so all that Python's parser raises may come through numpy.
_HEADER_FAULTS = (
    LookupError, MemoryError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError,
    tokenize.TokenError,
)  # fmt: skip

# The `coords` of a full COO matrix and the `data` of a full DIA one take two items an entry.
_MAX_PART_ITEMS = {
    "format": 1,
    "shape": 64,
    "indptr": MAX_SPARSE_SIDE + 1,
    "offsets": 2 * MAX_SPARSE_SIDE,
    "coords": 2 * MAX_NONZEROS,
    "data": 2 * MAX_NONZEROS,
}

Array = NDArray[Any]
Parts = Callable[[str], Array]
Triples = tuple[Array, Array, Array]  # rows, columns, values
Shape = tuple[int, int]


def read_npy(stream: IO[bytes], part: str = "") -> Array:
    """A, or the array called `part` of a sparse A."""
    shape, fortran_order, dtype = _read_header(stream)
    if not part:
        check_element_type(dtype)
        check_shape(shape, dense=True)
    elif dtype.kind not in "biufcSU" or not 0 < dtype.itemsize <= 32:
        raise MatrixError(f"the {part!r} array holds values of type {dtype}")
    elif min(shape, default=0) < 0 or math.prod(shape) > _MAX_PART_ITEMS.get(part, MAX_NONZEROS):
        raise MatrixError(f"the {part!r} array has shape {shape}, past the limit")
    size = math.prod(shape) * dtype.itemsize
    data = stream.read(size)
    if len(data) < size:
        raise MatrixError(f"the array is truncated: it has {len(data)} of its {size} bytes")
    # Reading on to the end also makes a decompressor test its checksum.
    if stream.read(1):
        raise MatrixError("more data follows the array; the file must hold exactly one")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")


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


def read_sparse_npz(archive: zipfile.ZipFile) -> Array | Sparse:
    """What `scipy.sparse.save_npz` wrote. Repeated entries add up."""

    def part(name: str) -> Array:
        if name == "row" and "coords.npy" in archive.namelist():
            name = "coords"
        if f"{name}.npy" not in archive.namelist():
            raise MatrixError(f"the sparse matrix is damaged: it has no {name!r} array")
        with archive.open(f"{name}.npy") as stream:
            array = read_npy(stream, name)
        if name in ("data", "format"):
            return array
        _require(array.dtype.kind in "iu", f"its {name!r} array does not hold integers")
        return array.astype(np.int64)

    shape = check_shape(part("shape").ravel().tolist())
    storage = part("format").astype(str).item()
    if storage not in _SPARSE_FORMATS:
        raise MatrixError(f"unknown sparse format {storage!r}")
    rows, columns, values = _SPARSE_FORMATS[storage](part, shape)
    check_element_type(values.dtype)
    _require(rows.shape == columns.shape == values.shape, "its indices and values differ in number")
    for axis, indices, size in (("row", rows, shape[0]), ("column", columns, shape[1])):
        outside = indices[(indices < 0) | (indices >= size)]
        if outside.size:
            raise MatrixError(f"the {axis} index {outside[0]} is outside the range 0..{size - 1}")
    return Entries.summed(shape, (rows * shape[1] + columns).ravel(), values.ravel()).matrix()


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise MatrixError(f"the sparse matrix is damaged: {fault}")


def _coo_entries(part: Parts, shape: Shape) -> Triples:
    rows = part("row")
    if rows.ndim == 2 and len(rows) == 2:
        return rows[0], rows[1], part("data")
    return rows, part("col"), part("data")


def _csr_entries(part: Parts, shape: Shape) -> Triples:
    starts, columns = part("indptr"), part("indices")
    _require(starts.shape == (shape[0] + 1,), "its 'indptr' array does not match its shape")
    counts = np.diff(starts)
    ordered = starts[0] == starts.min() == 0 and counts.min() >= 0
    _require(ordered and columns.shape == (starts[-1],), "its 'indptr' array is invalid")
    return np.repeat(np.arange(shape[0]), counts), columns, part("data")


def _csc_entries(part: Parts, shape: Shape) -> Triples:
    columns, rows, values = _csr_entries(part, (shape[1], shape[0]))
    return rows, columns, values


def _bsr_entries(part: Parts, shape: Shape) -> Triples:
    blocks = part("data")
    _require(blocks.ndim == 3 and all(blocks.shape[1:]), "its 'data' array holds no blocks")
    _, height, width = blocks.shape
    _require(shape[0] % height == shape[1] % width == 0, "its blocks do not tile its shape")
    block_rows, block_columns, _ = _csr_entries(part, (shape[0] // height, shape[1] // width))
    _require(len(block_rows) == len(blocks), "its indices and blocks differ in number")
    block, row, column = np.indices(blocks.shape)
    # Clipped so that a wild index stays out of range and cannot wrap.
    first_columns = block_columns.clip(-1, shape[1]) * width
    return block_rows[block] * height + row, first_columns[block] + column, blocks


def _dia_entries(part: Parts, shape: Shape) -> Triples:
    diagonals, offsets = part("data"), part("offsets")
    _require(
        diagonals.ndim == 2 and offsets.shape == diagonals.shape[:1],
        "its offsets and diagonals differ in number",
    )
    diagonals = diagonals[:, : shape[1]]
    columns = np.broadcast_to(np.arange(diagonals.shape[1]), diagonals.shape)
    rows = columns - offsets[:, None]
    inside = (rows >= 0) & (rows < shape[0])
    return rows[inside], columns[inside], diagonals[inside]


_SPARSE_FORMATS: dict[str, Callable[[Parts, Shape], Triples]] = {
    "coo": _coo_entries,
    "csr": _csr_entries,
    "csc": _csc_entries,
    "bsr": _bsr_entries,
    "dia": _dia_entries,
}
