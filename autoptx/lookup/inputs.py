"""Reads A from the forms in which a caller may hold it."""

import struct
from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, compress, cycle

from autoptx.lookup.errors import RequestError
from autoptx.lookup.hashing import (
    MAX_DENSE_SIDE,
    MAX_SPARSE_SIDE,
    CsrMatrix,
    DenseMatrix,
    HashedMatrix,
    csr_rows,
    from_rows,
    nonzero_flags,
)
from autoptx.lookup.hints import Any


def hash_matrix(a: Any, chop: float = 0) -> HashedMatrix:
    """Read a 2-D buffer of any numeric type, nested lists, or a sparse matrix.

    That is one of SciPy's, or any object with `shape` and the CSR arrays `indptr`, `indices` and
    `data`. Masked entries count as zero, and repeated ones add up as doubles.
    """
    try:
        if hasattr(a, "tocsr"):
            matrix = _read_scipy(a)
        else:
            matrix = _read_csr(a) if hasattr(a, "indptr") else _read_dense(_widened(a))
    except (AttributeError, TypeError, ValueError, OverflowError, struct.error) as error:
        kinds = "a 2-D array of real numbers or a sparse matrix, in host memory"
        raise RequestError(f"A must be {kinds}: {error}") from None
    return matrix.chopped(chop) if chop else matrix


def _read_dense(a: Any) -> HashedMatrix:
    """A buffer or nested lists. Native doubles are the hash's: CUDA's hosts are little-endian."""
    try:
        shape: Sequence[int] = memoryview(a).shape or ()
    except (TypeError, ValueError):  # a buffer cannot hold bf16
        rows = a.tolist() if hasattr(a, "tolist") else a
        shape = [len(rows), *{len(row) for row in rows}]
        if len(shape) > 2:
            raise ValueError("its rows differ in length") from None
        data = b"".join(struct.pack(f"{len(row)}d", *_widened(row)) for row in rows)
    else:
        data = _doubles(a)
    m, k = _checked_shape(shape)
    if max(m, k) <= MAX_DENSE_SIDE:
        return DenseMatrix((m, k), data)
    flags = nonzero_flags(data)
    starts = accumulate((flags.count(1, row * k, (row + 1) * k) for row in range(m)), initial=0)
    columns = array("i", compress(cycle(range(k)), flags))
    values = array("d", compress(memoryview(data).cast("d"), flags))
    return CsrMatrix((m, k), array("i", starts).tobytes(), columns.tobytes(), values.tobytes())


def _read_scipy(given: Any) -> HashedMatrix:
    import copy

    shape = _checked_shape(given.shape)
    is_small = max(shape) <= MAX_DENSE_SIDE
    a = given.tocoo() if given.format in ("lil", "dok") else copy.copy(given)
    a.data = _widened(a.data)  # SciPy's own `astype` may first add repeats in their narrow type
    # A new object forgets the flags that say "sorted", which an edit in place leaves stale.
    if a.format == "csr" and not is_small:
        a = type(a)((a.data, a.indices, a.indptr), shape)
    else:
        if hasattr(a, "check_format"):
            a.check_format()  # SciPy's conversions trust the indices
        a = a.tocoo()
        a = type(a)((a.data, (a.row, a.col)), shape)
    if is_small:
        return _read_dense(a.toarray())
    a = canonical_csr(a.tocsr())
    starts, columns = (each.astype("i4", copy=False).tobytes() for each in (a.indptr, a.indices))
    return CsrMatrix(shape, starts, columns, _doubles(a.data))


def canonical_csr(a: Any) -> Any:
    """SciPy's CSR matrix with its columns in order, and with no zero or repeated entry."""
    if not (a.has_canonical_format and a.data.all()):
        a = a.copy()
        a.sum_duplicates()
        a.eliminate_zeros()
    return a


def _read_csr(a: Any) -> HashedMatrix:
    m, k = shape = _checked_shape(a.shape)
    if getattr(a, "format", "csr") != "csr":
        raise ValueError(f"its format is {a.format}, not csr")
    starts, columns, data = _indices(a.indptr), _indices(a.indices), _doubles(_widened(a.data))
    bounds, count = memoryview(starts).cast("i").tolist(), len(columns) // 4
    if len(bounds) != m + 1 or bounds[0] or bounds[-1] != count or bounds != sorted(bounds):
        raise ValueError(f"its indptr must be {m + 1} numbers that rise from 0 to {count}")
    if len(data) != 8 * count:
        raise ValueError("its indices and data differ in length")
    if max(shape) <= MAX_DENSE_SIDE or not _in_order(bounds, columns, k) or _has_zero(data):
        return from_rows(shape, csr_rows(starts, columns, data))
    return CsrMatrix(shape, starts, columns, data)


def _checked_shape(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"its shape is {tuple(shape)}")
    if max(shape) > MAX_SPARSE_SIDE:
        raise ValueError(f"its shape is {tuple(shape)}, past the limit of {MAX_SPARSE_SIDE:,}")
    return int(shape[0]), int(shape[1])


def _widened(values: Any) -> Any:
    """A NumPy array of real numbers as doubles, with zero where it is masked. Others stay."""
    if not hasattr(values, "__array_interface__"):
        return values
    if hasattr(values, "filled"):
        values = values.filled(0)
    if values.dtype.kind == "c" and not values.imag.any():
        values = values.real
    return values.astype("d", copy=False) if values.dtype.kind in "biuf" else values


def _doubles(values: Any) -> bytes:
    try:
        view = memoryview(values)
    except (TypeError, ValueError):
        return array("d", values).tobytes()
    if view.format in ("d", "<d", "=d"):
        return view.tobytes()
    order, code, count = view.format[:-1], view.format[-1], view.nbytes // view.itemsize
    return array("d", struct.unpack(f"{order}{count}{code}", view.tobytes())).tobytes()


def _indices(values: Any) -> bytes:
    """As 32-bit integers, without a loop in Python for a buffer of 32 or 64-bit ones."""
    with suppress(TypeError):
        view = memoryview(values)
        if view.format.lower().lstrip("<=") in ("i", "l", "q"):
            words = array("i", view.tobytes())
            if view.itemsize == 4:
                return words.tobytes()
            if words[1::2].tobytes() == bytes(view.nbytes // 2):
                return words[::2].tobytes()
    return array("i", iter(values)).tobytes()


def _has_zero(data: bytes) -> bool:
    top = data[7::8]  # only a zero, or a number below 1e-303, has no bit here but its sign
    return (b"\0" in top or b"\x80" in top) and 0 in nonzero_flags(data)


def _in_order(bounds: list[int], columns: bytes, k: int) -> bool:
    """Whether the columns rise within each row, and stay below k."""
    count, view = bounds[-1], memoryview(columns).cast("i")
    if not count or columns[3::4] != bytes(count):
        return not count
    # One subtraction of huge integers compares every column with the next. Each 32-bit part is
    # column + 2^24 - next, so its top byte is 1 just where the next is not greater.
    raised = bytearray(columns)
    raised[3::4] = b"\1" * count
    differences = int.from_bytes(raised, "little") - int.from_bytes(columns[4:], "little")
    falls = differences.to_bytes(4 * count, "little")[3::4]
    lasts = [end - 1 for end in set(bounds) if end]
    falls_at_row_ends = bytes(map(falls.__getitem__, lasts)).count(1)
    return falls_at_row_ends == falls.count(1) and max(map(view.__getitem__, lasts)) < k
