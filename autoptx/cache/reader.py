"""Finds tuned kernels in an autoptx cache.

This file needs only the standard library, and works when copied alone into a solver:

    kernel = open_cache("kernels.sqlite").find(a, n=50_000, dtype="f64", beta=0)

It is the one home of the hash, the key and the grid formula. To keep a solver's start short, a
hit imports neither `typing` nor `json`, which together take longer than all the other imports.
"""

from __future__ import annotations

import errno
import hashlib
import math
import os
import sqlite3
import struct
import sys
import zlib
from array import array
from collections import namedtuple
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, cached_property, partial
from itertools import accumulate, compress, cycle, pairwise, product

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, NamedTuple
else:

    class _NamedTupleType(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = namedtuple(name, body["__annotations__"])
            return type(name, (fields,), body | {"__slots__": ()})

    NamedTuple = _NamedTupleType("NamedTuple", (), {})

APPLICATION_ID = int.from_bytes(b"APTX", "big")
FORMAT_VERSION = 1
RUNTIME = "runtime"
MAX_BATCH = 65535
MAX_N = 10**12  # no card holds this many columns, even of single bytes
MAX_ALIGN = 4096
MAX_SPARSE_SIDE, MAX_NONZEROS = 2**22, 2**24
MAX_DENSE_SIDE = 4096  # a matrix with a longer side is hashed and stored in CSR form
CSR_TAG = b"APTX-CSR"  # no dense matrix's hashed bytes or pattern can begin so
MAX_ARGS = 32_764 // 8  # from PTX 8.1, arguments may take 32,764 bytes, and each of ours takes 8
REACH = 2  # a kernel serves any n within this factor of its tuned range
TIE = 0.03  # two timings closer than this share are not told apart
WAIT_SECONDS = 120  # for another process's lock
NO_LOCKS = ("SQLITE_IOERR_LOCK", "SQLITE_IOERR_RDLOCK")  # as on Lustre mounted without flock
UNLOCKED = "nolock=1" + "&vfs=unix-none" * (os.name == "posix")  # `nolock` alone still tests locks

# A field at its default is left out of the key, so adding a field keeps the old keys valid.
KEY_DEFAULTS: dict[str, object] = {
    "dtype": "f64",
    "alpha": 1.0,
    "beta": 0.0,
    "layout": "row",
    "batch": False,
    "atomics": False,
    "single_kernel": False,
    "b_rows": (),
    "c_rows": (),
}

_DTYPE_ALIASES = {
    "f64": ("fp64", "float64", "double", "real8"),
    "f32": ("fp32", "float32", "single", "float", "real4"),
    "tf32": ("tfloat32", "tensorfloat32"),
    "f16": ("fp16", "float16", "half"),
    "bf16": ("bfloat16",),
    "s8": ("int8", "i8"),
    "u8": ("uint8",),
}
# Significant bits, and the exponents of the smallest and the largest power of two.
_NARROW_FLOATS = {
    "f32": (24, -149, 127),
    "tf32": (11, -136, 127),
    "f16": (11, -24, 15),
    "bf16": (8, -133, 127),
}
# As shares of the largest entry: round-off is at most the first, and true entries over the second.
ROUND_OFF, CLEAR_OF_ROUND_OFF = 1e-13, 1e-9
_NEAR_OF_LARGEST, _NEAR_OF_ITSELF = 1e-13, 1e-10

FilePath = str | os.PathLike[str]


class AutoptxError(Exception):
    """A failure whose message is meant for the user."""

    exit_status = 1


class CacheError(AutoptxError):
    """A cache that cannot be used: damaged, foreign, too new, locked, or on a full disk."""


class Damage(CacheError):
    """A row of the cache `name` that is missing or wrong. The other entries may be sound."""

    def __init__(self, fault: str, name: str = "") -> None:
        super().__init__(fault, name)
        self.fault, self.name = fault, name

    def __str__(self) -> str:
        return (
            f"{self.name or 'the cache'} is damaged: {self.fault}. Run `autoptx cache prune "
            "--damaged` on it to remove the entries that are affected, and tune those again"
        )


class RequestError(AutoptxError, ValueError):
    """A request that makes no sense, or that does not say which GPU it means."""

    exit_status = 2


class Miss(AutoptxError, LookupError):
    """The cache has no kernel for a request: `reason` says why, and `command` mends it."""

    exit_status = 3

    def __init__(self, reason: str, command: str = "") -> None:
        super().__init__(f"{reason}; run: {command}" if command else reason)
        self.reason, self.command = reason, command


class Gpu(NamedTuple):
    """What tells one model of GPU from another."""

    name: str
    capability: tuple[int, int]
    sm_count: int

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability[0]}{self.capability[1]}, {self.sm_count} SMs)"


class Launch(NamedTuple):
    """All that a caller needs, besides the code, to launch a kernel."""

    entry: str
    target: str
    args: tuple[str, ...]
    block: tuple[int, int, int]
    shared_bytes: int
    tile_columns: int
    blocks_per_tile: int
    max_tiles: int
    max_n: int
    dependent_launch: bool

    def grid(self, n: int, batch: int = 1) -> tuple[int, int, int]:
        if not 0 <= n <= self.max_n:
            raise RequestError(f"n = {n} is outside this kernel's limits, 0 to {self.max_n}")
        if not 0 <= batch <= MAX_BATCH:
            raise RequestError(f"a batch of {batch} is outside the limits, 0 to {MAX_BATCH}")
        tiles = min(-(-n // self.tile_columns), self.max_tiles)
        return self.blocks_per_tile * tiles, batch, 1


class StoredBaseline(NamedTuple):
    """What a library, "cuBLAS" or "cuSPARSE", took at `n`, and what the kernel took there."""

    library: str
    n: int
    seconds: float
    winner_seconds: float

    @property
    def speedup(self) -> float:
        """How many times as fast as the library the kernel was."""
        return self.seconds / self.winner_seconds

    @property
    def library_wins(self) -> bool:
        return self.speedup * (1 + TIE) < 1


def nearest_baseline(baselines: Iterable[StoredBaseline], n: int) -> StoredBaseline | None:
    """The fastest library at the size that is nearest to n."""
    return min(baselines, key=lambda one: (max(one.n / n, n / one.n), one.seconds), default=None)


def default_cache_path() -> str:
    """`$AUTOPTX_CACHE`, or else a file in the user's cache directory."""
    folder = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(folder):
        folder = os.environ.get("LOCALAPPDATA") or "~/.cache"
    default = os.path.join(folder, "autoptx", "cache.sqlite")
    return os.path.expanduser(os.environ.get("AUTOPTX_CACHE") or default)


def absolute_path(path: FilePath) -> str:
    """The file that `path` names now, whatever the working directory is later."""
    folder, name = os.path.split(expanded := os.path.expanduser(path))
    if os.pardir in folder:  # `link/..` is above the link's target, which `abspath` ignores
        expanded = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(expanded)


def make_folder(path: str) -> None:
    """Make a directory and its parents, but none called `~`, which was meant as the home."""
    above, tilde, _ = (path + os.sep).replace(os.sep, "/").rpartition("/~/")
    if tilde and not os.path.isdir(above + tilde):
        advice = "there is no home directory; give a full path, with --cache or $AUTOPTX_CACHE"
        raise OSError(errno.ENOENT, advice)
    os.makedirs(path, exist_ok=True)


# The key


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


def chop_tolerance(value: Any) -> float:
    """The share of the largest entry up to which entries become zero. None means 0."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (tolerance := 0.0 if value is None else float(value)) < 1:
            return tolerance
    raise RequestError(f"chop must be a number from 0 to below 1, such as 1e-13, not {value!r}")


def options_key(**options: object) -> str:
    """The canonical JSON of everything but A that changes what a kernel computes."""
    fields = []
    for name, value in sorted(canonical_options(options).items()):
        if value != KEY_DEFAULTS[name]:
            text = repr(list(value) if isinstance(value, tuple) else value)
            fields.append(f'"{name}":' + text.lower().replace("'", '"').replace(" ", ""))
    return "{" + ",".join(fields) + "}"


def key_options(key: str) -> dict[str, Any]:
    """Every option, from the text of `options_key`."""
    import json

    fields = KEY_DEFAULTS | json.loads(key)
    return {name: tuple(one) if isinstance(one, list) else one for name, one in fields.items()}


def dtype_name(value: object) -> str:
    """`f64` for `fp64`, `double`, `numpy.float64`, `torch.float64` and so on."""
    spelled = str(getattr(value, "__name__", value))
    # Python's `float` is a double; the word "float" is C's.
    word = "f64" if value is float else spelled.strip().lower().rpartition(".")[2]
    for name, aliases in _DTYPE_ALIASES.items():
        if word == name or word in aliases:
            return name
    raise RequestError(f"unknown dtype {spelled!r}; choose from {', '.join(_DTYPE_ALIASES)}")


def layout_name(value: object) -> Literal["row", "col"]:
    """`col` for `column`, `col-major` and so on."""
    word = str(value).strip().lower().removesuffix("major").rstrip("-_")
    if word not in ("row", "col", "column"):
        raise RequestError(f"unknown layout {value!r}; choose row or col")
    return "row" if word == "row" else "col"


def _factor(name: str, value: Any) -> float | str:
    if isinstance(value, str) and value.strip().lower() == RUNTIME:
        return RUNTIME
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise RequestError(f"{name} must be a number or {RUNTIME!r}, not {value!r}") from None
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise RequestError(f"{name} must be a finite number, not {number}")
    return number + 0.0  # -0.0 would make a second key for the same product


def _count(name: str, value: Any) -> int:
    try:
        if 1 <= value < 2**63 and value == int(value):
            return int(value)
    except TypeError:
        pass
    raise RequestError(f"{name} must be a whole number above zero and below 2^63, not {value!r}")


def canonical_options(
    given: dict[str, Any], shape: tuple[int, int] | None = None
) -> dict[str, Any]:
    """Every option, in the one form that the key uses.

    With the `shape` of A, it also refuses options for which no kernel can be made.
    """
    for name in given.keys() - KEY_DEFAULTS.keys():
        raise RequestError(f"unknown option {name!r}; the key has {', '.join(KEY_DEFAULTS)}")
    options: dict[str, Any] = KEY_DEFAULTS | given
    options["dtype"] = dtype_name(options["dtype"])
    options["layout"] = layout_name(options["layout"])
    for name in ("alpha", "beta"):
        options[name] = _factor(name, typed := options[name])
        if shape and options[name] != RUNTIME:
            _check_factor(name, options[name], str(typed), options["dtype"])
    for name in ("batch", "atomics", "single_kernel"):
        options[name] = bool(options[name])
    for name, axis, side in (("b_rows", 1, "columns"), ("c_rows", 0, "rows")):
        counts = options[name] if isinstance(options[name], Iterable) else [options[name]]
        rows = tuple(_count(f"each of {name}", count) for count in counts)
        if shape and rows and sum(rows) != shape[axis]:
            raise RequestError(f"{name} add up to {sum(rows)}, but A has {shape[axis]} {side}")
        options[name] = rows if len(rows) > 1 else ()
    if shape:
        _check_combination(options)
    options["atomics"] &= options["beta"] == 1  # no other update can be made by atomic adds
    return options


def _overflows(number: float, dtype: str) -> bool:
    bits, _, highest = _NARROW_FLOATS[dtype]
    return abs(number) >= math.ldexp(2 - 0.5**bits, highest)


def _check_factor(name: str, number: float, typed: str, dtype: str) -> None:
    scaled_in = "f64" if dtype == "f64" else "f32" if dtype in _NARROW_FLOATS else "s32"
    vanishes = 2.0 ** (_NARROW_FLOATS["f32"][1] - 1) if scaled_in == "f32" else 0
    # The text may be too small even for a double.
    if abs(number) <= vanishes and set(typed.lower().partition("e")[0]) & set("123456789"):
        fault = "underflows to zero in"
    elif scaled_in == "s32" and not number.is_integer():
        fault = "is not a whole number, so it does not fit"
    elif (scaled_in == "s32" and not -(2**31) <= number < 2**31) or (
        scaled_in == "f32" and _overflows(number, "f32")
    ):
        fault = "overflows"
    else:
        return
    raise RequestError(
        f"{name} = {typed} {fault} {scaled_in}, the type that a {dtype} kernel scales in"
    )


def _check_combination(options: dict[str, Any]) -> None:
    if options["atomics"] and options["single_kernel"]:
        raise RequestError(
            "atomics add in a different order on every run, and a single kernel promises "
            "the same bits: choose one"
        )
    buffers = sum(len(options[name]) or 1 for name in ("b_rows", "c_rows"))
    if buffers > 2 and options["batch"]:
        raise RequestError("a fused operator cannot be batched")
    # Each buffer takes a pointer and a pitch; n and each run-time factor take one argument.
    room = (MAX_ARGS - 1 - [options["alpha"], options["beta"]].count(RUNTIME)) // 2
    if buffers > room:
        raise RequestError(
            f"this fused operator has {buffers} buffers of B and C, but a kernel's arguments "
            f"have room for {room}: fuse fewer matrices"
        )


# A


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

    def spool_file(self) -> tuple[int, str, bytes]:
        """The format of a request for it, and the name and content of its file in a spool."""
        raise NotImplementedError

    def _with_data(self, data: bytes) -> HashedMatrix:
        raise NotImplementedError


class _DenseMatrix(HashedMatrix):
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
        return _nonzero_flags(self.data)

    @cached_property
    def nonzeros(self) -> Sequence[float]:  # type: ignore[override]
        return tuple(filter(None, memoryview(self.data).cast("d")))

    def places(self) -> Iterator[tuple[int, int]]:
        return compress(product(range(self.shape[0]), range(self.shape[1])), self.pattern)

    def transposed(self) -> HashedMatrix:
        (m, k), values = self.shape, memoryview(self.data).cast("d")
        return _DenseMatrix((k, m), b"".join(values[column::k].tobytes() for column in range(k)))

    def spool_file(self) -> tuple[int, str, bytes]:
        return 1, f"{self.hash}.npy", _npy("<f8", self.shape, self.data)

    def _with_data(self, data: bytes) -> HashedMatrix:
        return _DenseMatrix(self.shape, data)


class _CsrMatrix(HashedMatrix):
    """A large A, with columns in order within each row, and no zero or repeated entry."""

    def __init__(self, shape: tuple[int, int], starts: bytes, columns: bytes, data: bytes) -> None:
        self.shape, self.data, self._starts, self._columns = shape, data, starts, columns
        self.nonzeros = memoryview(data).cast("d")
        self.pattern = csr_pattern(shape, starts, columns)
        self.hash = csr_hash(self.pattern, data)

    def places(self) -> Iterator[tuple[int, int]]:
        rows = _csr_rows(self._starts, self._columns, self.data)
        return ((row, column) for row, entries in enumerate(rows) for column, _ in entries)

    def transposed(self) -> HashedMatrix:
        rows: list[list[tuple[int, float]]] = [[] for _ in range(self.shape[1])]
        for row, entries in enumerate(_csr_rows(self._starts, self._columns, self.data)):
            for column, value in entries:
                rows[column].append((row, value))
        return _from_rows((self.shape[1], self.shape[0]), rows)

    def spool_file(self) -> tuple[int, str, bytes]:
        import io
        import zipfile

        parts = {  # those of `scipy.sparse.save_npz`
            "format": _npy("|S3", (), b"csr"),
            "shape": _npy("<i8", (2,), struct.pack("<qq", *self.shape)),
            "indptr": _npy("<i4", (self.shape[0] + 1,), self._starts),
            "indices": _npy("<i4", (len(self.nonzeros),), self._columns),
            "data": _npy("<f8", (len(self.nonzeros),), self.data),
        }
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, content in parts.items():
                archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content)  # with a fixed date
        return 2, f"{self.hash}.npz", file.getvalue()

    def _with_data(self, data: bytes) -> HashedMatrix:
        return _from_rows(self.shape, _csr_rows(self._starts, self._columns, data))


def hash_matrix(a: Any, chop: float = 0) -> HashedMatrix:
    """Read a 2-D buffer of any numeric type, nested lists, or a sparse matrix.

    That is one of SciPy's, or any object with `shape` and the CSR arrays `indptr`, `indices` and
    `data`.
    """
    try:
        matrix = _read_sparse(a) if hasattr(a, "tocsr") or hasattr(a, "indptr") else _read_dense(a)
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
        data = b"".join(struct.pack(f"{len(row)}d", *row) for row in rows)
    else:
        data = _doubles(a)
    m, k = _checked_shape(shape)
    if max(m, k) <= MAX_DENSE_SIDE:
        return _DenseMatrix((m, k), data)
    flags = _nonzero_flags(data)
    starts = accumulate((flags.count(1, row * k, (row + 1) * k) for row in range(m)), initial=0)
    columns = array("i", compress(cycle(range(k)), flags))
    values = array("d", compress(memoryview(data).cast("d"), flags))
    return _CsrMatrix((m, k), array("i", starts).tobytes(), columns.tobytes(), values.tobytes())


def _read_sparse(a: Any) -> HashedMatrix:
    m, k = shape = _checked_shape(a.shape)
    is_small, is_scipy = max(shape) <= MAX_DENSE_SIDE, hasattr(a, "tocsr")
    if is_scipy and is_small:
        return _read_dense(a.toarray())
    if is_scipy:
        a = a.tocsr()
        if not (a.has_canonical_format and a.data.all()):
            a = a.copy()
            a.sum_duplicates()
            a.eliminate_zeros()
        values = a.data if a.dtype.kind == "c" else a.data.astype("d", copy=False)
        starts, columns = (
            each.astype("i4", copy=False).tobytes() for each in (a.indptr, a.indices)
        )
        return _CsrMatrix(shape, starts, columns, _doubles(values))
    if getattr(a, "format", "csr") != "csr":
        raise ValueError(f"its format is {a.format}, not csr")
    starts, columns, data = _indices(a.indptr), _indices(a.indices), _doubles(a.data)
    bounds, count = memoryview(starts).cast("i").tolist(), len(columns) // 4
    if len(bounds) != m + 1 or bounds[0] or bounds[-1] != count or bounds != sorted(bounds):
        raise ValueError(f"its indptr must be {m + 1} numbers that rise from 0 to {count}")
    if len(data) != 8 * count:
        raise ValueError("its indices and data differ in length")
    if is_small or not _in_order(bounds, columns, k) or _has_zero(data):
        return _from_rows(shape, _csr_rows(starts, columns, data))
    return _CsrMatrix(shape, starts, columns, data)


def _checked_shape(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"its shape is {tuple(shape)}")
    if max(shape) > MAX_SPARSE_SIDE:
        raise ValueError(f"its shape is {tuple(shape)}, past the limit of {MAX_SPARSE_SIDE:,}")
    return int(shape[0]), int(shape[1])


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


def _nonzero_flags(data: bytes) -> bytes:
    """One byte for each double: 1 where it is not zero."""
    # ORing each double's bytes as huge integers is five times as fast as a loop over values.
    merged = int.from_bytes(data[7::8].replace(b"\x80", b"\0"), "little")
    for place in range(7):
        merged |= int.from_bytes(data[place::8], "little")
    return merged.to_bytes(len(data) // 8, "little").translate(b"\0" + b"\1" * 255)


def _has_zero(data: bytes) -> bool:
    top = data[7::8]  # only a zero, or a number below 1e-303, has no bit here but its sign
    return (b"\0" in top or b"\x80" in top) and 0 in _nonzero_flags(data)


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


def _csr_rows(starts: bytes, columns: bytes, data: bytes) -> Iterator[Iterable[tuple[int, float]]]:
    indices, values = memoryview(columns).cast("i"), memoryview(data).cast("d")
    for start, end in pairwise(memoryview(starts).cast("i")):
        yield zip(indices[start:end], values[start:end], strict=True)


def _from_rows(shape: tuple[int, int], rows: Iterable[Iterable[tuple[int, float]]]) -> HashedMatrix:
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
        return _CsrMatrix(shape, starts.tobytes(), columns.tobytes(), values.tobytes())
    dense = array("d", bytes(8 * m * k))
    for row, (start, end) in enumerate(pairwise(starts)):
        for index in range(start, end):
            dense[row * k + columns[index]] = values[index]
    return _DenseMatrix(shape, dense.tobytes())


def _npy(element: str, shape: tuple[int, ...], data: bytes) -> bytes:
    header = f"{{'descr': '{element}', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


# Near matches


def near_difference(ours: Sequence[float], theirs: Sequence[float], dtype: str) -> float | None:
    """The largest gap over the largest entry, or None if the nonzeros differ beyond rounding."""
    largest = max(max(ours), -min(ours))
    widest = 0.0
    # Most pairs pass the first test of the loop, which is all that a large A has time for.
    safe = 0.5 ** _NARROW_FLOATS[dtype][0] / 2 if dtype in _NARROW_FLOATS else _NEAR_OF_ITSELF
    for x, y in zip(ours, theirs, strict=True):
        if x != y:
            gap = abs(x - y)
            if gap > safe * abs(x) and not _within_one_ulp(x, y, dtype):
                return None
            if gap > widest:
                widest = gap
    difference = widest / largest
    if dtype in _NARROW_FLOATS:
        return difference
    return difference if dtype == "f64" and difference <= _NEAR_OF_LARGEST else None


def _within_one_ulp(x: float, y: float, dtype: str) -> bool:
    if dtype not in _NARROW_FLOATS:
        return False
    bits, lowest, _ = _NARROW_FLOATS[dtype]

    def position(value: float) -> float:
        """How many numbers of the type lie between zero and `value`, once it is rounded."""
        exponent = max(math.frexp(value)[1] - bits, lowest)
        steps = round(math.ldexp(abs(value), -exponent)) + ((exponent - lowest) << (bits - 1))
        return math.copysign(steps, value)

    return abs(position(x) - position(y)) <= 1


def _near_matrices(db: sqlite3.Connection, a: HashedMatrix, dtype: str) -> dict[str, float]:
    """The other stored matrices that differ from A only by rounding, each with its difference."""
    if not math.isfinite(a.norm):
        if all(map(math.isfinite, a.nonzeros)):
            return {}  # the norm overflows, so only the hash can find this A
        raise RequestError("A holds a value that is infinite or not a number")
    # Near matrices have near norms, so the index spares us reading the others.
    bits, lowest = _NARROW_FLOATS.get(dtype, (34, -1074))[:2]
    slack = 8 * (a.norm * 0.5**bits + math.sqrt(len(a.nonzeros)) * 2.0**lowest)
    rows = db.execute(
        "SELECT hash, digest, size, data FROM matrices JOIN blobs ON digest = nonzeros "
        "WHERE pattern = ? AND norm BETWEEN ? AND ? AND m = ? AND hash != ?",
        (checksum(a.pattern), a.norm - slack, a.norm + slack, a.shape[0], a.hash),
    )
    found = {name: near_difference(a.nonzeros, array("d", unpack(*blob)), dtype)
             for name, *blob in rows}  # fmt: skip
    return {name: difference for name, difference in found.items() if difference is not None}


# The file


def checksum(*parts: bytes | str) -> str:
    """The SHA-256 of `parts`, with a newline between them."""
    encoded = (part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(b"\n".join(encoded)).hexdigest()


def unpack(digest: str, size: int, data: bytes) -> bytes:
    """The content of a row of `blobs`, checked against its digest."""
    try:
        content = zlib.decompressobj().decompress(data, size + 1)
        if checksum(content) == digest:
            return content
    except (zlib.error, TypeError, ValueError, OverflowError):
        pass
    raise Damage(f"stored data {digest!s:.12} fails its checksum")


def make_seal(
    entry_checksum: str, n_low: int, n_high: int, align: int, generator: int, gpu: Gpu
) -> str:
    """The checksum that ties an entry's code to the requests that it serves."""
    fields = entry_checksum, n_low, n_high, align, generator, gpu.name, *gpu.capability
    return checksum(*map(str, (*fields, gpu.sm_count)))


def _has_table(db: sqlite3.Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone())


def _stored_seal(db: sqlite3.Connection, entry: int) -> str | None:
    """An entry's seal, or None if only version 0.1.0 has written to the file since."""
    if not _has_table(db, "seals"):
        return None
    row = db.execute("SELECT seal FROM seals WHERE entry = ?", (entry,)).fetchone()
    return row[0] if row else None


def is_possible(baseline: StoredBaseline) -> bool:
    """Whether a row of `baselines` makes sense. One that does not costs no kernel."""
    types = tuple(map(type, baseline)) == (str, int, float, float)
    return types and all(1e-30 < number < 1e30 for number in baseline[1:])


def read_baselines(db: sqlite3.Connection, uid: str, timed_n: int) -> tuple[StoredBaseline, ...]:
    """The baselines of one winner, by n and the fastest first."""
    if not _has_table(db, "baselines"):
        return ()
    query = (
        "SELECT library, n, seconds, winner_seconds FROM baselines WHERE uid = ? AND timed_n = ? "
        "ORDER BY n, seconds"
    )
    return tuple(filter(is_possible, map(StoredBaseline._make, db.execute(query, (uid, timed_n)))))


def read_facts(text: str) -> dict[str, Any]:
    """The lines `name=value` of an entry's `kernel`, and the `launch` that they describe."""
    facts: dict[str, Any] = dict(line.split("=", 1) for line in text.split("\n"))
    for name in ("families", "args", "block"):
        facts[name] = tuple(map(int if name == "block" else str, facts[name].split()))
    for name in ("k_parts", *Launch._fields[4:]):
        facts[name] = int(facts[name])
    facts.setdefault("algorithm", "gathered")  # the only one that 0.1.0 had
    facts["dependent_launch"] = bool(facts["dependent_launch"])
    return facts | {"launch": Launch(*(facts[name] for name in Launch._fields))}


def is_inaccurate(arithmetic: str, generator: int) -> bool:
    """Whether a kernel is one of generator 1's 3xTF32 kernels, which fall short of FP32."""
    return arithmetic == "3xtf32" and generator == 1


def has_format(db: sqlite3.Connection, name: str, size: int) -> bool:
    """Whether a file of `size` bytes holds a cache, not nothing. Anything else is an error."""
    application, version = (
        db.execute(f"PRAGMA {field}").fetchone()[0] for field in ("application_id", "user_version")
    )
    if application != APPLICATION_ID:
        if size:
            raise CacheError(f"{name} is not an autoptx cache, and was left as it is")
        return False
    if version != FORMAT_VERSION:
        raise CacheError(
            f"{name} has cache format {version}, newer than the format {FORMAT_VERSION} that "
            "this autoptx knows: upgrade autoptx"
            if version > FORMAT_VERSION
            else f"{name} is damaged: it claims cache format {version}"
        )
    return True


def explain_failure(error: BaseException, name: str) -> CacheError:
    """What an error of SQLite's or the system's means for the user of the cache `name`."""
    if isinstance(error, Damage):
        return Damage(error.fault, error.name or name)
    if isinstance(error, OSError):
        return CacheError(f"cannot use the cache {name}: {error.strerror or error}")
    code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").removeprefix("SQLITE_")
    meanings = {
        "NOTADB": "is not an autoptx cache, or its header is damaged; it was left as it is",
        "FULL": "cannot grow, because the disk is full; its earlier entries are safe",
        "IOERR_WRITE": "could not be written: the disk may be full or over quota",
        "IOERR": "could not be read or written",
        "BUSY": f"stayed locked by another process for {WAIT_SECONDS} s",
        "READONLY": "is read-only, or its directory is; tune into another cache",
        "CANTOPEN": "cannot be opened; check the permissions of the file and its directory",
    }
    damaged = "is damaged, and was left as it is; restore it from a copy, or tune into a new file"
    meanings |= dict.fromkeys(("CORRUPT", "ERROR", "CONSTRAINT", "MISMATCH"), damaged)
    meaning = meanings.get(code) or meanings.get(code.split("_")[0], "cannot be used")
    return CacheError(f"{name} {meaning} ({error})")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    damaged_values = TypeError, ValueError, AttributeError, ArithmeticError
    try:
        yield
    except RequestError:
        raise
    except (sqlite3.Error, OSError, Damage, *damaged_values) as error:
        raise explain_failure(error, name) from error


def file_uri(path: str, separator: str = os.sep) -> str:
    """An absolute path as SQLite wants it: `file:///C:/x` for Windows's `C:\\x`."""
    escaped = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    return "file:///" + escaped.replace(separator, "/").removeprefix("/")


def connect(path: str, flags: str, timeout: float = WAIT_SECONDS) -> sqlite3.Connection:
    """Open the file at the absolute `path` with the query string `flags`."""
    if os.path.isdir(path):
        raise CacheError(f"{path} is a directory, not a cache file")
    return sqlite3.connect(f"{file_uri(path)}?{flags}", timeout, isolation_level=None, uri=True)


_devices_with_locks: set[int] = set()


def lacks_locks(error: BaseException, path: str) -> bool:
    """Whether SQLite raised `error` because the file system of `path` has no locks at all."""
    code = getattr(error, "sqlite_errorname", "")
    if code in NO_LOCKS:
        return True
    if code != "SQLITE_BUSY" or os.name != "posix":
        return False
    # SQLite also says "busy" on NFS with no lock daemon, so try a byte that it never locks.
    import fcntl

    if (device := os.stat(path).st_dev) in _devices_with_locks:
        return False
    file = os.open(path, os.O_RDONLY)
    try:
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)
        fcntl.lockf(file, fcntl.LOCK_UN, 1)
    except OSError as failure:
        if failure.errno == errno.ENOLCK:
            os.close(file)
            return True
    # The file stays open, since closing it would drop the locks that other threads hold on it.
    _devices_with_locks.add(device)
    return False


def snapshot(source: str | bytes, name: str) -> sqlite3.Connection | None:
    """A read transaction on the cache in a file or in bytes, or None if it holds nothing yet."""
    # Nobody changes an exported cache, so a thousand readers need not queue for locks on it.
    try:
        locks = isinstance(source, str) and bool(os.stat(source).st_mode & 0o222)
    except FileNotFoundError:
        return None
    waiting = False  # only once it is known that there is a lock to wait for
    while source:
        if isinstance(source, str):
            flags = "mode=ro" if locks else f"mode=ro&{UNLOCKED}"
            # The size comes first: another writer may put a full cache in an empty one's place.
            size = os.path.getsize(source)
            db = connect(source, flags, WAIT_SECONDS * waiting)
        else:
            size, db = len(source), _load(source)
        try:
            db.execute("BEGIN")
            pages = db.execute("PRAGMA page_count").fetchone()[0]
            if isinstance(source, str) and not pages:  # a first write may have been rolled back
                size = min(size, os.path.getsize(source))
            if has_format(db, name, size or pages):
                return db
            source = b""
        except BaseException as error:
            db.close()
            code = getattr(error, "sqlite_errorname", "")
            if code == "SQLITE_READONLY_ROLLBACK":
                source = _roll_back_a_copy(os.fsdecode(source))
            elif locks and lacks_locks(error, os.fsdecode(source)):
                locks = False
            elif code == "SQLITE_BUSY" and not waiting:
                waiting = True
            else:
                raise
        db.close()
    return None


def _load(content: bytes) -> sqlite3.Connection:
    """A database in memory, from the bytes of its file."""
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    if hasattr(db, "deserialize"):  # most builds of SQLite before 3.36 lack it
        db.deserialize(content)
        return db
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        with open(copy := os.path.join(folder, "cache"), "wb") as file:
            file.write(content)
        with closing(connect(copy, f"mode=ro&{UNLOCKED}")) as stored:
            stored.backup(db)
    return db


def _roll_back_a_copy(path: str) -> str | bytes:
    """The cache as it was before a writer died, or its path if another writer has mended it."""
    import shutil
    import tempfile

    journal = os.path.realpath(path) + "-journal"
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, "cache")
        try:
            before = os.stat(journal).st_mtime_ns
            shutil.copyfile(journal, copy + "-journal")
            shutil.copyfile(path, copy)
            if os.stat(journal).st_mtime_ns != before:
                return path
        except FileNotFoundError:
            return path
        with closing(connect(copy, f"mode=rw&{UNLOCKED}")) as db:
            db.execute("PRAGMA schema_version")  # the first read rolls back
        with open(copy, "rb") as file:
            return file.read()


# The GPU


@cache
def _driver() -> Any:
    import ctypes

    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


def attached_gpu() -> Gpu | None:
    """The GPU of the current CUDA context, or else device 0; None if there is no usable one."""
    import ctypes

    driver, device, name = _driver(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if not driver:
        return None
    if driver.cuCtxGetDevice(ctypes.byref(device)) and driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    major, minor, sm_count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    for value, attribute in ((major, 75), (minor, 76), (sm_count, 16)):  # CUdevice_attribute
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    driver.cuDeviceGetName(name, len(name), device)
    return Gpu(name.value.decode().strip(), (major.value, minor.value), sm_count.value)


def match_gpus(part: str, gpus: Iterable[Gpu]) -> list[Gpu]:
    """The GPUs that `part` names: by whole name if any, else by whole words, else by any part."""
    wanted, known = part.strip().lower(), list(gpus)

    def words(text: str) -> str:
        return f" {' '.join(''.join(c if c.isalnum() else ' ' for c in text.lower()).split())} "

    return (
        [gpu for gpu in known if wanted == gpu.name.lower()]
        or [gpu for gpu in known if words(wanted) in words(str(gpu))]
        or [gpu for gpu in known if wanted in gpu.name.lower()]
    )


def _choose_gpu(wanted: str | Gpu | None, known: Iterable[Gpu]) -> str | Gpu | None:
    """The GPU that is meant; what was asked for comes back as it is if the cache has no such."""
    wanted = attached_gpu() if wanted in (None, "") else wanted
    if isinstance(wanted, tuple):
        return Gpu(*wanted)
    if not isinstance(wanted, str | None):
        raise RequestError(f"gpu must be part of a GPU's name, not {wanted!r}")
    matches = list(known) if wanted is None else match_gpus(wanted, known)
    if len(matches) > 1:
        doubt = f"{wanted!r} fits" if wanted else "no GPU is attached, and the cache holds"
        raise RequestError(
            f"{doubt} several GPUs; choose one with --gpu or gpu=: {'; '.join(map(str, matches))}"
        )
    return matches[0] if matches else wanted


def _similar_gpus(wanted: str | Gpu | None, known: Iterable[Gpu]) -> list[Gpu]:
    """The other GPUs of the same architecture, the best stand-in first.

    Their kernels are right here with the stored grid, as no block waits for one outside its
    cluster. But a grid that was sized for fewer SMs leaves some idle, so those GPUs come last.
    """
    if isinstance(wanted, str) and (attached := attached_gpu()):
        wanted = attached if match_gpus(wanted, [attached]) else None
    if not isinstance(wanted, Gpu):
        return []
    _, capability, sms = wanted
    others = [gpu for gpu in known if gpu.capability == tuple(capability) and gpu != wanted]
    return sorted(others, key=lambda gpu: (gpu.sm_count < sms, abs(gpu.sm_count - sms)))


# Lookup


class Lookup(NamedTuple):
    """What a caller asked for, in canonical form."""

    a: HashedMatrix
    options: dict[str, Any]
    n: int
    align: int
    gpu: str | Gpu | None
    chop: float
    similar: bool


def _make_lookup(
    a: Any, n: int, gpu: Any, align: Any, chop: Any, similar: bool, options: dict[str, Any]
) -> Lookup:
    chop, align = chop_tolerance(chop), _count("align", align)
    return Lookup(hash_matrix(a, chop), canonical_options(options), n, align, gpu, chop, similar)


class _Range(NamedTuple):
    id: int
    matrix: str
    key: str
    gpu: Gpu
    align: int
    low: int
    high: int

    def distance(self, n: int) -> float:
        """The factor between n and the range: 1 inside it."""
        return max(self.low / n, n / self.high, 1)


class TunedKernel:
    """A cached winner, and how well it fits the request that found it.

    `near_match` says that it was made for a matrix that differs by rounding, by `difference` of
    the largest entry. `in_range` says that n lies in `n_range`, the range that it was tuned for.
    `similar` says that it was tuned on `gpu`, another of the architecture that was asked for.
    `inaccurate` marks an old f32 kernel with more error than FP32's, which `tune` replaces.
    `baseline` is `baseline_at(n)`, or None if no library was timed.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        found: _Range,
        request: Lookup,
        difference: float,
        source: str = "the cache",
    ) -> None:
        row = db.execute(
            "SELECT kernel, checksum, generator, p.digest, p.size, p.data, c.digest, c.size, "
            "c.data, uid, timed_n, seconds FROM entries JOIN tunings ON tunings.id = tuning JOIN "
            "blobs p ON p.digest = ptx JOIN blobs c ON c.digest = cubin WHERE entries.id = ?",
            (found.id,),
        ).fetchone()
        if not row or row[1] != checksum(found.matrix, found.key, row[0], row[3], row[6]):
            raise Damage(f"entry {found.id} fails its checksum")
        seal = make_seal(row[1], found.low, found.high, found.align, row[2], found.gpu)
        if _stored_seal(db, found.id) not in (seal, None):
            raise Damage(f"entry {found.id} fails the checksum of its range and GPU")
        facts = read_facts(row[0])
        self.launch: Launch = facts["launch"]
        self.entry, self.target, self.args, self.block, self.shared_bytes = self.launch[:5]
        self.max_n = self.launch.max_n
        self.candidate: str = facts["candidate"]
        self.algorithm: str = facts["algorithm"]
        self.families: tuple[str, ...] = facts["families"]
        self.generator: int = row[2]
        self.inaccurate = is_inaccurate(facts["arithmetic"], self.generator)
        self.shape, self.options = request.a.shape, request.options
        self.gpu, self.align, self.n_range = found.gpu, found.align, (found.low, found.high)
        self.similar = request.gpu not in (found.gpu, None)
        self.in_range = found.low <= request.n <= found.high
        self.near_match, self.difference = found.matrix != request.a.hash, difference
        self.timed_n: int = row[10]
        self.seconds: float = row[11]
        self.baselines = read_baselines(db, row[9], self.timed_n)
        self.baseline = self.baseline_at(request.n or found.high)
        self._ptx, self._cubin, self._source = row[3:6], row[6:9], source

    @cached_property
    def ptx(self) -> str:
        with _explained(self._source):
            return unpack(*self._ptx).decode()

    @cached_property
    def cubin(self) -> bytes:
        with _explained(self._source):
            return unpack(*self._cubin)

    def grid(self, n: int, batch: int = 1) -> tuple[int, int, int]:
        return self.launch.grid(n, batch)

    def baseline_at(self, n: int) -> StoredBaseline | None:
        """The fastest library at the nearest size at which any was timed."""
        return nearest_baseline(self.baselines, _count("n", n))

    def __repr__(self) -> str:
        return f"<kernel {self.candidate} for {self.gpu.name}, n = {format_ranges([self.n_range])}>"


class Cache:
    """A cache to look kernels up in: a path, the bytes of its file, or None for the default.

    It holds no lock between lookups, and may be shared by threads. With `spool`, each miss
    is recorded in that directory for `autoptx tune --pending`.
    """

    kernel_type = TunedKernel

    def __init__(self, source: FilePath | bytes | None = None, *, spool: FilePath | None = None):
        self.spool = None if spool is None else absolute_path(spool)
        self.path: str | None = None
        self._memory = None
        if source is None or isinstance(source, str | os.PathLike):
            self.path = absolute_path(source or default_cache_path())
        else:
            content = bytes(memoryview(source))
            with _explained(self._name):
                self._memory = snapshot(content, self._name)

    def find(
        self,
        a: Any,
        n: int,
        *,
        gpu: str | Gpu | None = None,
        align: int = 16,
        exact: bool = False,
        nearest: bool = False,
        label: str = "MATRIX",
        chop: float | None = None,
        similar: bool = False,
        **options: Any,
    ) -> TunedKernel:
        """The kernel for A and n, or `Miss`. `options` are those of `KEY_DEFAULTS`.

        `exact` forbids a near match; `nearest` accepts a range however far from n. `label` is
        what a miss calls A in its command. With `chop`, entries of up to that share of the largest
        are taken as zero. With `similar`, a GPU that has no kernel of its own may take one that was
        tuned on another GPU of the same architecture.
        """
        request = _make_lookup(a, _count("n", n), gpu, align, chop, similar, options)
        return self._serve(request, exact, label, nearest=nearest)[0]

    def find_all(
        self,
        a: Any,
        *,
        gpu: str | Gpu | None = None,
        align: int = 16,
        exact: bool = False,
        label: str = "MATRIX",
        chop: float | None = None,
        similar: bool = False,
        **options: Any,
    ) -> list[TunedKernel]:
        """The kernels for every tuned range of n, on every GPU unless `gpu` names one."""
        request = _make_lookup(a, 0, gpu, align, chop, similar, options)
        return self._serve(request, exact, label, nearest=True)

    def _serve(self, request: Lookup, exact: bool, label: str, nearest: bool) -> list[TunedKernel]:
        """The kernels for a request, or `Miss`. An n of 0 stands for every n."""
        with _explained(self._name), self._reading() as db:
            gpus = _stored_gpus(db) if db else {}
            if request.n or request.gpu:
                request = request._replace(gpu=_choose_gpu(request.gpu, gpus.values()))
            if db:
                kernels, reason = self._search(db, gpus, request, exact, nearest)
            else:
                kernels, reason = [], f"{self._name} is empty or does not exist"
        if reason and (obstacle := _why_untunable(request)):
            if kernels:
                return kernels
            raise Miss(f"{reason}, and it cannot be tuned: {obstacle}")
        # Tuning takes only powers of two, and a pitch is aligned to each one that divides it.
        request = request._replace(align=math.gcd(request.align, MAX_ALIGN))
        if self.spool and request.n and (reason or kernels[0].inaccurate):
            reason += _record_miss(self.spool, request, exact)
        if not kernels:
            raise Miss(reason, _tune_command(request, label, self.path))
        return kernels

    def _search(
        self,
        db: sqlite3.Connection,
        gpus: dict[int, Gpu],
        request: Lookup,
        exact: bool,
        nearest: bool,
    ) -> tuple[list[TunedKernel], str]:
        """The kernels that serve, and what is amiss if they need `nearest` or `similar` to."""
        differences = {request.a.hash: 0.0}
        ranges = _stored_ranges(db, gpus, differences)
        chosen = _choose_ranges(ranges, request, differences, REACH)
        reason = ""
        if not chosen or not request.n:
            near = _near_matrices(db, request.a, request.options["dtype"])
            if not exact:
                differences |= near
                ranges += _stored_ranges(db, gpus, near)
            chosen = _choose_ranges(ranges, request, differences, REACH)
            if not chosen:
                reason = _explain_miss(db, ranges, request, near)
                others = _stand_ins(ranges, request)
                chosen = _choose_on_any(others, ranges, request, differences, REACH)
                if chosen and not request.similar:
                    reason += f" (--similar or similar=True takes the kernel of {chosen[0].gpu})"
                    chosen = []
                if nearest and not chosen:
                    allowed = [request.gpu, *others] if request.similar else [request.gpu]
                    chosen = _choose_on_any(allowed, ranges, request, differences, math.inf)
        kernels = [
            self.kernel_type(db, one, request, differences[one.matrix], self._name)
            for one in chosen
        ]
        if kernels and request.n > kernels[0].max_n:
            return [], f"the kernel tuned nearest to it takes n up to {kernels[0].max_n} only"
        return kernels, reason

    @property
    def _name(self) -> str:
        return self.path or "the cache given as bytes"

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        db = snapshot(self.path, self.path) if self.path else self._memory
        try:
            yield db
        finally:
            if db and self.path:
                db.close()


def open_cache(source: FilePath | bytes | None = None, *, spool: FilePath | None = None) -> Cache:
    """Open a cache for lookups. See `Cache`."""
    return Cache(source, spool=spool)


def _stored_gpus(db: sqlite3.Connection) -> dict[int, Gpu]:
    rows = db.execute("SELECT id, name, major, minor, sm_count FROM gpus ORDER BY name, sm_count")
    return {number: Gpu(name, (major, minor), sms) for number, name, major, minor, sms in rows}


def _stored_ranges(
    db: sqlite3.Connection, gpus: dict[int, Gpu], matrices: Iterable[str]
) -> list[_Range]:
    ranges = [
        _Range(number, matrix, key, gpus.get(gpu), *rest)  # type: ignore[arg-type]
        for matrix in matrices
        for number, key, gpu, *rest in db.execute(
            "SELECT entries.id, options, gpu, align, n_low, n_high "
            "FROM tunings JOIN entries ON tuning = tunings.id WHERE matrix = ?",
            (matrix,),
        )
    ]
    for one in ranges:
        counts = all(isinstance(count, int) and count > 0 for count in one[4:])
        if not (counts and one.gpu and isinstance(one.key, str)):
            raise Damage(f"entry {one.id} makes no sense")
    return ranges


def _choose_ranges(
    ranges: list[_Range], request: Lookup, differences: dict[str, float], reach: float
) -> list[_Range]:
    key, n = options_key(**request.options), request.n
    usable = [one for one in ranges if one.key == key and request.gpu in (one.gpu, None)]

    def unfitness(one: _Range) -> tuple[float, ...]:
        distance = one.distance(n) if n else 1
        other_align = one.align != request.align
        return max(distance, REACH), other_align, distance, differences[one.matrix], -one.align

    usable.sort(key=unfitness)
    if n:
        return [one for one in usable[:1] if one.distance(n) <= reach]
    kept: list[_Range] = []
    for one in usable:
        if subtract_ranges([one[5:]], [other[5:] for other in kept if other.gpu == one.gpu]):
            kept.append(one)
    return kept


def _stand_ins(ranges: list[_Range], request: Lookup) -> list[Gpu]:
    """The similar GPUs whose kernels may serve the request, best first."""
    key = options_key(**request.options)
    tuned = sorted({one.gpu for one in ranges if one.key == key})
    others = _similar_gpus(request.gpu, tuned)
    if request.options["single_kernel"]:  # which promises the same kernel at every n
        return [] if request.gpu in tuned else others[:1]
    return others


def _choose_on_any(
    gpus: Iterable[Any],
    ranges: list[_Range],
    request: Lookup,
    differences: dict[str, float],
    reach: float,
) -> list[_Range]:
    """The choice for the first of `gpus` that has any."""
    choices = (_choose_ranges(ranges, request._replace(gpu=g), differences, reach) for g in gpus)
    return next(filter(None, choices), [])


def subtract_ranges(
    ranges: Iterable[Sequence[Any]], taken: Iterable[Sequence[Any]]
) -> tuple[tuple[int, int], ...]:
    """The parts of inclusive `ranges` that lie outside all of `taken`."""
    left = [(low, high) for low, high in ranges]
    for start, end in taken:
        halves = (((low, min(high, start - 1)), (max(low, end + 1), high)) for low, high in left)
        left = [(low, high) for pair in halves for low, high in pair if low <= high]
    return tuple(left)


# Misses


def format_ranges(ranges: Iterable[Sequence[int]]) -> str:
    """Inclusive ranges, joined where they touch, as `--n` takes them."""
    joined: list[list[int]] = []
    for low, high in sorted(map(tuple, ranges)):
        if joined and low <= joined[-1][1] + 1:
            joined[-1][1] = max(high, joined[-1][1])
        else:
            joined.append([low, high])

    def short(n: int) -> str:
        digits = str(n).rstrip("0")
        return f"{digits}e{len(str(n)) - 1}" if len(digits) == 1 and n >= 10_000 else str(n)

    return ",".join("..".join(map(short, sorted(set(ends)))) for ends in joined)


def describe_option(name: str, value: Any) -> str:
    """One field of the key, such as `f32` or `beta=1`."""
    return str(value) if name == "dtype" else f"{name}={_option_text(value) or 'none'}"


def _option_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).removesuffix(".0")


def describe_round_off(count: int, nonzeros: int, remedy: str = "--chop {}") -> str:
    return (
        f"{count:,} of its {nonzeros:,} nonzeros look like round-off in place of zeros; "
        f"{remedy.format(ROUND_OFF)} makes them zero"
    )


def _explain_miss(
    db: sqlite3.Connection, ranges: list[_Range], request: Lookup, near: dict[str, float]
) -> str:
    subject = "this {} x {} matrix".format(*request.a.shape)
    if not ranges:
        if near:
            gap = f"{min(near.values()):.1e} of the largest entry"
            return f"{subject} has only a near match (off by {gap}), and an exact one was asked for"
        hint = _hint_for_miss(db, request)
        return f"{subject} has not been tuned" + (f" ({hint})" if hint else "")

    def mismatches(one: _Range) -> list[str]:
        options = key_options(one.key)
        names = [name for name in options if options[name] != request.options.get(name)]
        return names if request.gpu in (one.gpu, None) else [*names, "gpu"]

    names = min(map(mismatches, ranges), key=lambda names: (len(names), names))
    closest = [one for one in ranges if mismatches(one) == names]
    if not names:
        spans = format_ranges(one[5:] for one in closest)
        whole = spans.startswith("1..") and "," not in spans
        covered = f"up to {spans[3:]}" if whole else f"= {spans}"
        return f"the tuning of {subject} covers n {covered}, not {format_ranges([[request.n] * 2])}"

    def describe(gpu: object, options: dict[str, Any]) -> str:
        parts = [describe_option(name, options.get(name)) for name in names if name != "gpu"]
        return " ".join([*parts, str(gpu)] if "gpu" in names else parts)

    have = " or ".join(sorted({describe(one.gpu, key_options(one.key)) for one in closest}))
    return f"{subject} is tuned for {have} only, not {describe(request.gpu, request.options)}"


def _hint_for_miss(db: sqlite3.Connection, request: Lookup) -> str:
    """What the cache has that the caller may have meant, or what else may be amiss, or ""."""
    a, (m, k) = request.a, request.a.shape
    # Transposing a large A takes seconds, so the facts that it keeps are compared first.
    query = "SELECT 1 FROM matrices WHERE m = ? AND k = ? AND nnz = ? AND norm BETWEEN ? AND ?"
    possible = db.execute(query, (k, m, len(a.nonzeros), 0.99 * a.norm, 1.01 * a.norm)).fetchone()
    if possible and _is_stored(db, a.transposed(), request.options["dtype"]):
        return "but its transpose has: see --transpose"
    if count := a.count_round_off():
        stored = _is_stored(db, a.chopped(ROUND_OFF), request.options["dtype"])
        found = ", and the cache has that matrix" * stored
        return describe_round_off(count, len(a.nonzeros), "--chop {0} or chop={0}") + found
    query = "SELECT 1 FROM matrices WHERE pattern = ? AND m = ?"
    if db.execute(query, (checksum(a.pattern), m)).fetchone():
        return "the cache has its zero pattern, but with values that differ beyond rounding"
    return ""


def _is_stored(db: sqlite3.Connection, a: HashedMatrix, dtype: str) -> bool:
    """Whether the cache has A, or a near match."""
    exact = db.execute("SELECT 1 FROM matrices WHERE hash = ?", (a.hash,)).fetchone()
    return bool(exact or _near_matrices(db, a, dtype))


def _why_untunable(request: Lookup) -> str:
    """Why `autoptx tune` would refuse the request, or "" if it would not."""
    a, dtype = request.a, request.options["dtype"]
    try:
        canonical_options(request.options, a.shape)
    except RequestError as error:
        return str(error)
    if len(a.nonzeros) > MAX_NONZEROS:
        return f"A is limited to {MAX_NONZEROS:,} nonzeros"
    if request.n > MAX_N:
        return f"n is limited to {MAX_N:.0e}"
    if dtype in _NARROW_FLOATS:
        if _overflows(a.norm, dtype) and _overflows(a.largest, dtype):
            return f"an entry of A overflows {dtype}"
    elif dtype != "f64":
        values = set(a.nonzeros)
        if not (values.issubset(range(-128, 128)) or values.issubset(range(256))):
            return "the entries of A are not whole numbers that all fit s8, or all fit u8"
    return ""


def path_argument(path: str) -> str:
    """`path` in a form that a command does not take for an option."""
    return os.path.join(os.curdir, path) if path.startswith("-") else path


def changed_options(options: dict[str, Any], align: int) -> dict[str, Any]:
    """The options, and the alignment, that are not at their defaults."""
    defaults = KEY_DEFAULTS | {"align": 16}
    given = options | {"align": align}
    return {name: value for name, value in given.items() if value != defaults.get(name)}


def option_flags(options: dict[str, Any], align: int) -> list[str]:
    """The words that give these options to a command."""
    words = []
    for name, value in changed_options(options, align).items():
        flag = "--allow-atomics" if name == "atomics" else "--" + name.replace("_", "-")
        words += [flag] if value is True else [flag, _option_text(value)]
    return words


def _tune_command(request: Lookup, label: str, path: str | None) -> str:
    import shlex

    words = ["autoptx", "tune", path_argument(str(label)), "--n", str(request.n or "1..1e6")]
    words += option_flags(request.options, request.align)
    if request.chop:
        words += ["--chop", repr(request.chop)]
    if path and path != absolute_path(default_cache_path()):
        words += ["--cache", path]
    return shlex.join(words)


def _record_miss(spool: str, request: Lookup, exact: bool) -> str:
    """Leave A and the request in the spool. Returns what to add to the reason for the miss."""
    import json

    a, key = request.a, json.loads(options_key(**request.options))
    version, name, content = a.spool_file()
    fields = {
        "format": version,
        "matrix": a.hash,
        "options": key,
        "n": request.n,
        "align": request.align,
    }
    text = json.dumps(fields | {"gpu": request.gpu, "exact": exact}, sort_keys=True)
    try:
        make_folder(spool)
        _ensure_file(os.path.join(spool, name), content)
        _ensure_file(os.path.join(spool, f"{checksum(text)}.json"), text.encode())
    except OSError as error:
        return f" (the miss could not be recorded in {spool}: {error.strerror})"
    return f" (recorded in {spool} for `autoptx tune --pending`)"


def _ensure_file(path: str, content: bytes) -> None:
    """Write `content` to `path`, unless it is there already and whole."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as stored:
                if stored.read(len(content) + 1) == content:
                    return
    # Ranks that race write the same bytes, and a rename shows all of them or none.
    partial = os.path.join(os.path.dirname(path), f".{os.urandom(16).hex()}.partial")
    try:
        with open(partial, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.remove(partial)


# Released names, which programs written for 0.1.0 may call.
Operator = hash_matrix
Request = partial(Lookup, chop=0.0, similar=False)
