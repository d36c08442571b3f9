"""A as the cache knows it, and its hash."""

from __future__ import annotations

import hashlib
import math
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, pairwise, product

MAX_SPARSE_SIDE, MAX_NONZEROS = 2**22, 2**24
MAX_DENSE_SIDE = 4096  # a matrix with a longer side is hashed and stored in CSR form
CSR_TAG = b"APTX-CSR"  # no dense matrix's hashed bytes or pattern can begin so
# As shares of the largest entry: round-off is at most the first, and true entries over the second.
ROUND_OFF, CLEAR_OF_ROUND_OFF = 1e-13, 1e-9


def matrix_hash(shape: tuple[int, int], values: bytes | Iterator[bytes]) -> str:
    """Hash A from its row-major little-endian doubles, whole or in parts. No zero is negative."""
    digest = hashlib.sha256(struct.pack("<QQ", *shape))
    for part in values if isinstance(values, Iterator) else [values]:
        digest.update(part)
    return digest.hexdigest()


def csr_pattern(shape: tuple[int, int], starts: bytes, columns: bytes) -> bytes:
    """Where a large A's nonzeros lie, from little-endian 32-bit row starts and ordered columns."""
    return b"".join((CSR_TAG, struct.pack("<QQ", *shape), starts, columns))


def csr_hash(pattern: bytes, nonzeros: bytes) -> str:
    """Hash a large A from its `csr_pattern` and its nonzeros, as little-endian doubles."""
    digest = hashlib.sha256(pattern)
    digest.update(nonzeros)
    return digest.hexdigest()


class HashedMatrix:
    """A as the cache knows it: `data` has every entry up to 4096 x 4096, else only the nonzeros."""

    shape: tuple[int, int]
    data: bytes
    hash: str
    nonzeros: Sequence[float]
    pattern: bytes

    @cached_property
    def norm(self) -> float:
        """The Frobenius norm, taken in parts because each argument becomes a Python object."""
        starts = range(0, len(self.nonzeros), 4096)
        return math.hypot(*(math.hypot(*self.nonzeros[start : start + 4096]) for start in starts))

    @cached_property
    def largest(self) -> float:
        return max(map(abs, self.nonzeros), default=0.0)

    def chopped(self, tolerance: float) -> HashedMatrix:
        """With zero for each entry of up to `tolerance` times the largest."""
        limit = tolerance * self.largest
        if not math.isfinite(limit):  # which the lookup will report
            return self
        values = memoryview(self.data).cast("d")
        return self._with_data(array("d", (0 if abs(x) <= limit else x for x in values)).tobytes())

    def count_round_off(self) -> int:
        """How many entries look like round-off in place of zeros.

        They lie far below all others. They are true entries instead if the rest are too few to be
        the operator (penalties on a diagonal), or if they only fill rows or columns of their own.
        """
        small, large = ROUND_OFF * self.largest, CLEAR_OF_ROUND_OFF * self.largest
        doubtful = [size for size in map(abs, self.nonzeros) if size <= large]
        rest = len(self.nonzeros) - len(doubtful)
        if not doubtful or max(doubtful) > small or 2 * rest < min(self.shape):
            return 0
        rows: set[int] = set()
        columns: set[int] = set()
        for row, column in compress(self.places(), (abs(x) > large for x in self.nonzeros)):
            rows.add(row)
            columns.add(column)
        places = compress(self.places(), (abs(x) <= small for x in self.nonzeros))
        return len(doubtful) * any(row in rows and column in columns for row, column in places)

    def places(self) -> Iterator[tuple[int, int]]:
        """The row and column of each nonzero."""
        raise NotImplementedError

    def transposed(self) -> HashedMatrix:
        raise NotImplementedError

    def _with_data(self, data: bytes) -> HashedMatrix:
        raise NotImplementedError


class DenseMatrix(HashedMatrix):
    def __init__(self, shape: tuple[int, int], data: bytes) -> None:
        self.shape, self.data = shape, data
        top = data[7::8]  # of each double, the byte with the sign
        if b"\x80" in top:  # there may be negative zeros, whose top byte must be cleared
            kept = int.from_bytes(top, "little") & 255 * int.from_bytes(self.pattern, "little")
            cleared = bytearray(data)
            cleared[7::8] = kept.to_bytes(len(top), "little")
            self.data = bytes(cleared)
        self.hash = matrix_hash(shape, self.data)

    @cached_property
    def pattern(self) -> bytes:  # type: ignore[override]
        return nonzero_flags(self.data)

    @cached_property
    def nonzeros(self) -> Sequence[float]:  # type: ignore[override]
        return tuple(filter(None, memoryview(self.data).cast("d")))

    def places(self) -> Iterator[tuple[int, int]]:
        return compress(product(range(self.shape[0]), range(self.shape[1])), self.pattern)

    def transposed(self) -> HashedMatrix:
        (m, k), values = self.shape, memoryview(self.data).cast("d")
        return DenseMatrix((k, m), b"".join(values[column::k].tobytes() for column in range(k)))

    def _with_data(self, data: bytes) -> HashedMatrix:
        return DenseMatrix(self.shape, data)


class CsrMatrix(HashedMatrix):
    """A large A, with columns in order within each row, and no zero or repeated entry."""

    def __init__(self, shape: tuple[int, int], starts: bytes, columns: bytes, data: bytes) -> None:
        self.shape, self.data, self.starts, self.columns = shape, data, starts, columns
        self.nonzeros = memoryview(data).cast("d")
        self.pattern = csr_pattern(shape, starts, columns)
        self.hash = csr_hash(self.pattern, data)

    def places(self) -> Iterator[tuple[int, int]]:
        rows = csr_rows(self.starts, self.columns, self.data)
        return ((row, column) for row, entries in enumerate(rows) for column, _ in entries)

    def transposed(self) -> HashedMatrix:
        rows: list[list[tuple[int, float]]] = [[] for _ in range(self.shape[1])]
        for row, entries in enumerate(csr_rows(self.starts, self.columns, self.data)):
            for column, value in entries:
                rows[column].append((row, value))
        return from_rows((self.shape[1], self.shape[0]), rows)

    def _with_data(self, data: bytes) -> HashedMatrix:
        return from_rows(self.shape, csr_rows(self.starts, self.columns, data))


def nonzero_flags(data: bytes) -> bytes:
    """One byte for each double: 1 where it is not zero."""
    # ORing each double's bytes as huge integers is five times as fast as a loop over values.
    merged = int.from_bytes(data[7::8].replace(b"\x80", b"\0"), "little")
    for place in range(7):
        merged |= int.from_bytes(data[place::8], "little")
    return merged.to_bytes(len(data) // 8, "little").translate(b"\0" + b"\1" * 255)


def csr_rows(starts: bytes, columns: bytes, data: bytes) -> Iterator[Iterable[tuple[int, float]]]:
    indices, values = memoryview(columns).cast("i"), memoryview(data).cast("d")
    for start, end in pairwise(memoryview(starts).cast("i")):
        yield zip(indices[start:end], values[start:end], strict=True)


def from_rows(shape: tuple[int, int], rows: Iterable[Iterable[tuple[int, float]]]) -> HashedMatrix:
    """From each row's columns and values, in any order. Repeated entries add up."""
    (m, k), starts, columns, values = shape, array("i", [0]), array("i"), array("d")
    for entries in rows:
        sums: dict[int, float] = {}
        for column, value in entries:
            if not 0 <= column < k:
                raise ValueError(f"its column index {column} is outside 0..{k - 1}")
            sums[column] = sums.get(column, 0.0) + value
        used = sorted(filter(sums.get, sums))
        columns.extend(used)
        values.extend(map(sums.__getitem__, used))
        starts.append(len(columns))
    if max(shape) > MAX_DENSE_SIDE:
        return CsrMatrix(shape, starts.tobytes(), columns.tobytes(), values.tobytes())
    dense = array("d", bytes(8 * m * k))
    for row, (start, end) in enumerate(pairwise(starts)):
        for index in range(start, end):
            dense[row * k + columns[index]] = values[index]
    return DenseMatrix(shape, dense.tobytes())
