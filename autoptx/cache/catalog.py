"""Reads all that a cache holds, for tables, reports and upkeep. It never changes the file."""

import json
import math
import os
import sqlite3
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    NullPool,
    Row,
    Table,
    create_engine,
    null,
    select,
)
from sqlalchemy.exc import DBAPIError

from autoptx.cache import schema
from autoptx.dtypes import Matrix
from autoptx.lookup.baselines import StoredBaseline, nearest_baseline, read_baselines
from autoptx.lookup.choice import subtract_ranges
from autoptx.lookup.entries import checksum, make_seal, read_facts, unpack
from autoptx.lookup.errors import CacheError, Damage, RequestError
from autoptx.lookup.file import explain_failure, retried, snapshot
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.hashing import csr_pattern
from autoptx.lookup.hints import Result
from autoptx.lookup.key import key_options
from autoptx.lookup.launch import Launch
from autoptx.lookup.paths import FilePath, absolute_path, default_cache_path
from autoptx.lookup.withdrawn import INACCURATE, why_withdrawn
from autoptx.matrix.checks import Sparse, check_shape, is_small
from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem.kernel import GENERATOR, Arithmetic, PtxKernel
from autoptx.problem.product import Problem
from autoptx.problem.results import Breadth, Ranges, Status, Trial

_LATEST_DATE = 2**35  # seconds since 1970: a thousand years on


@dataclass(frozen=True)
class Entry:
    """A stored winner for n_low <= n <= n_high, with the facts of the tuning that chose it."""

    id: int
    n_low: int
    n_high: int
    candidate: str
    families: tuple[str, ...]
    launch: Launch
    arithmetic: Arithmetic
    k_parts: int
    algorithm: str
    timed_n: int
    seconds: float
    error: float
    shrunk: bool
    tuning: int
    uid: str
    label: str
    matrix: str  # its hash
    shape: tuple[int, int]
    nnz: int
    key: str
    gpu: Gpu
    align: int
    breadth: Breadth
    bytes_per_column: int
    copy_bytes_per_second: float
    driver: str
    assembler: str
    version: str
    generator: int
    created: float
    withdrawn: str  # why it no longer serves, or ""
    baselines: tuple[StoredBaseline, ...] = ()  # by n, and the fastest library first

    @property
    def baseline(self) -> StoredBaseline | None:
        """The fastest library at the largest n."""
        return nearest_baseline(self.baselines, self.n_high)

    @property
    def options(self) -> dict[str, Any]:
        return key_options(self.key)

    @property
    def n_range(self) -> tuple[int, int]:
        return self.n_low, self.n_high

    def overlaps(self, ranges: Ranges) -> bool:
        return any(low <= self.n_high and self.n_low <= high for low, high in ranges)

    @property
    def outdated(self) -> bool:
        """Whether today's generator might make a faster kernel."""
        return self.generator < GENERATOR

    @property
    def inaccurate(self) -> bool:
        """Whether it is withdrawn for having more error than FP32 arithmetic."""
        return self.withdrawn == INACCURATE

    @property
    def bytes_per_second(self) -> float:
        return self.bytes_per_column * self.timed_n / self.seconds

    @property
    def efficiency(self) -> float:
        """The memory floor over the time, at `timed_n`."""
        return self.bytes_per_second / self.copy_bytes_per_second


class Catalog:
    """The cache at `path`, or the default one. A file that does not exist holds nothing.

    Each call is one transaction, and no file stays open between calls.
    """

    def __init__(self, path: FilePath | None = None) -> None:
        self.path = absolute_path(path or default_cache_path())

    def __enter__(self) -> Self:
        return self._read(lambda _: self)  # refuses a foreign or newer file before any work is done

    def __exit__(self, *_: object) -> None:
        pass

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one state of the cache."""
        with explained(self.path), self._read_engine.connect() as db:
            if not driver_connection(db).in_transaction:
                schema.metadata.create_all(db)  # the stand-in for a missing file
            yield db

    def entries(self, matrix: str = "") -> list[Entry]:
        """All entries by problem, GPU and n; or those whose matrix's hash starts with `matrix`."""
        chosen = schema.tunings.c.matrix.startswith(matrix, autoescape=True)
        return self._read(select_entries, chosen)

    def winners(self, problem: Problem, gpu: Gpu, align: int, ranges: Ranges) -> list[Entry]:
        """The entries that serve any n in `ranges`, in order of n."""
        found = self._read(select_entries, *same_key(problem.hash, problem.key, gpu, align))
        return [entry for entry in found if entry.overlaps(ranges)]

    def uncovered(
        self, problem: Problem, gpu: Gpu, align: int, ranges: Ranges, breadth: Breadth
    ) -> Ranges:
        """The parts of `ranges` that no winner of so wide a search serves."""
        found = self.winners(problem, gpu, align, ranges)
        done = [one.n_range for one in found if one.breadth.covers(breadth) and not one.withdrawn]
        left = subtract_ranges(ranges, done)
        # Filling the gaps apart would put several kernels where one was promised.
        if problem.single_kernel and (left or len({entry.candidate for entry in found}) > 1):
            return tuple(ranges)
        return left

    def trials(self, entries: Iterable[Entry]) -> list[Trial]:
        """Every trial of the tunings that chose `entries`."""
        return self._read(read_trials, {entry.tuning for entry in entries})

    def matrix(self, matrix_hash: str) -> Matrix | Sparse:
        with self.reading() as db:
            if not db.scalar(select(schema.tunings.c.id).filter_by(matrix=matrix_hash)):
                raise CacheError(f"{self.path} has no matrix {matrix_hash!s:.12}")
            return read_matrix(db, matrix_hash)

    def code(self, entry: Entry) -> tuple[PtxKernel, bytes]:
        """An entry's kernel and its cubin."""
        with self.reading() as db:
            row = db.execute(select(schema.entries).where(schema.entries.c.id == entry.id)).first()
            if row is None:
                raise CacheError(f"entry {entry.id} is no longer in {self.path}")
            ptx, cubin = read_blob(db, row.ptx).decode(), read_blob(db, row.cubin)
        facts = entry.launch, entry.arithmetic, entry.k_parts, entry.algorithm
        return PtxKernel(entry.candidate, entry.families, ptx, *facts), cubin

    def _read(self, read: Callable[..., Result], *arguments: object) -> Result:
        def attempt() -> Result:
            with self.reading() as db:
                return read(db, *arguments)

        return retried(attempt)

    @cached_property
    def _read_engine(self) -> Engine:
        return make_engine(
            lambda: (
                snapshot(self.path, self.path) or sqlite3.connect(":memory:", isolation_level=None)
            )
        )


def existing(path: FilePath) -> Catalog:
    with Catalog(path) as catalog:
        if not os.path.exists(catalog.path):
            raise RequestError(f"there is no cache at {catalog.path}")
        return catalog


def make_engine(begin: Callable[[], sqlite3.Connection]) -> Engine:
    """An engine whose every connection comes from `begin`, with its transaction already open."""
    engine = create_engine("sqlite://", creator=begin, poolclass=NullPool)
    engine.connect().close()  # SQLAlchemy rolls back the first connection that it is given
    return engine


def driver_connection(db: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, db.connection.dbapi_connection)


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn what SQLite and the system raise into a `CacheError`."""
    try:
        yield
    except DBAPIError as error:
        raise explain_failure(error.orig or error, path) from error
    except (sqlite3.Error, OSError, UnicodeDecodeError, Damage) as error:
        raise explain_failure(error, path) from error


def gpu_fields(gpu: Gpu) -> dict[str, Any]:
    major, minor = gpu.capability
    return {"name": gpu.name, "major": major, "minor": minor, "sm_count": gpu.sm_count}


def same_key(matrix: str, key: str, gpu: Gpu, align: int) -> list[ColumnElement[bool]]:
    """The conditions, for `select_entries`, under which entries compete for an n."""
    tunings = schema.tunings.c
    on_gpu = [schema.gpus.c[name] == value for name, value in gpu_fields(gpu).items()]
    return [tunings.matrix == matrix, tunings.options == key, tunings.align == align, *on_gpu]


def group_rivals(entries: Iterable[Entry]) -> defaultdict[tuple[Any, ...], list[Entry]]:
    """The entries that compete for an n, under the arguments of `same_key`."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.matrix, entry.key, entry.gpu, entry.align].append(entry)
    return groups


def has_table(db: Connection, table: Table) -> bool:
    query = "SELECT 1 FROM sqlite_master WHERE name = ?"
    return bool(db.exec_driver_sql(query, (table.name,)).first())


def select_entries(db: Connection, *conditions: ColumnElement[bool]) -> list[Entry]:
    tunings, gpus, matrices, seals = schema.tunings, schema.gpus, schema.matrices, schema.seals
    details = [column for table in (tunings, gpus) for column in table.c if column.name != "id"]
    columns = [*schema.entries.c, *details, matrices.c.m, matrices.c.k, matrices.c.nnz]
    seal = select(seals.c.seal).where(seals.c.entry == schema.entries.c.id).scalar_subquery()
    query = (
        select(*columns, (seal if has_table(db, seals) else null()).label("seal"))
        .select_from(schema.entries.join(tunings).join(gpus).join(matrices))
        .where(*conditions)
        .order_by("m", "k", "matrix", "options", "name", "sm_count", "align", "n_low")
    )
    types = {column.name: column.type.python_type for column in columns}
    rows: Iterable[Any] = db.execute(query)
    raw = driver_connection(db)
    return [_make_entry(row, types, read_baselines(raw, row.uid, row.timed_n)) for row in rows]


def seal_of(row: Row[Any]) -> str:
    """The seal for a row that joins an entry to its tuning and its GPU."""
    gpu = Gpu(row.name, (row.major, row.minor), row.sm_count)
    return make_seal(row.checksum, row.n_low, row.n_high, row.align, row.generator, gpu)


def _make_entry(
    row: Row[Any], types: dict[str, type], baselines: tuple[StoredBaseline, ...]
) -> Entry:
    try:
        _check_entry(row, types)
        facts = row._asdict() | read_facts(row.kernel, row.generator)
        breadth = json.loads(row.breadth)
        facts |= {
            "shape": (row.m, row.k),
            "key": row.options,
            "baselines": baselines,
            "withdrawn": why_withdrawn(row),
            "gpu": Gpu(row.name, (row.major, row.minor), row.sm_count),
            "breadth": Breadth(
                tuple(breadth["families"]), breadth["budget_seconds"], breadth["exhaustive"]
            ),
        }
        return Entry(**{field.name: facts[field.name] for field in fields(Entry)})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Damage(f"entry {row.id}: {error}") from error


def _check_entry(row: Row[Any], types: dict[str, type]) -> None:
    """Checksums cover what a lookup uses. The other values must at least be possible."""
    positive = "n_low", "timed_n", "seconds", "copy_bytes_per_second", "sm_count", "major", "m", "k"
    _check_values(row, types, positive)
    if row.checksum != checksum(row.matrix, row.options, row.kernel, row.ptx, row.cubin):
        raise ValueError("it fails its checksum")
    if row.seal not in (seal_of(row), None):
        raise ValueError("it fails the checksum of its range and GPU")
    for name, possible in (
        ("n_high", row.n_high >= row.n_low),
        ("align", row.align > 0 and row.align.bit_count() == 1),
        ("created", abs(row.created) < _LATEST_DATE),
    ):
        if not possible:
            raise ValueError(f"its {name} cannot be {getattr(row, name)}")


def _check_values(row: Row[Any], types: dict[str, Any], positive: Iterable[str]) -> None:
    values = row._asdict()
    for name, kind in types.items():
        value = values[name]
        # The bounds keep the products and ratios of these values within a double.
        if not isinstance(value, kind) or (name in positive and not 1e-30 < value < 1e30):
            raise ValueError(f"its {name} cannot be {value!r:.40}")


def read_trials(db: Connection, tunings: Iterable[int]) -> list[Trial]:
    table, trials = schema.trials, []
    types = {
        column.name: (column.type.python_type, *[type(None)] * bool(column.nullable))
        for column in table.c
    }
    for row in db.execute(select(table).where(table.c.tuning.in_(tunings)).order_by(table.c.id)):
        try:
            _check_values(row, types, ["seconds"] if row.seconds else [])
            if row.n < bool(row.seconds):
                raise ValueError(f"its n cannot be {row.n}")
            families = tuple(filter(None, row.families.split(",")))
            outcome = Status(row.status), row.seconds, row.error, row.detail
        except ValueError as error:
            raise Damage(f"trial {row.id}: {error}") from error
        trials.append(Trial(row.candidate, families, row.n, *outcome))
    return trials


def read_blob(db: Connection, digest: str) -> bytes:
    row = db.execute(select(schema.blobs).where(schema.blobs.c.digest == digest)).first()
    if row is None:
        raise Damage(f"stored data {digest!s:.12} is missing")
    return unpack(row.digest, row.size, row.data)


def frobenius_norm(nonzeros: Matrix) -> float:
    # The largest scales the squares, lest they overflow. Parts keep the temporaries in the cache.
    largest = float(max(nonzeros.max(initial=0), -nonzeros.min(initial=0)))
    parts = np.array_split(nonzeros, 1 + nonzeros.size // 2**15)
    return largest * math.sqrt(sum(np.square(part / largest).sum() for part in parts))


def read_matrix(db: Connection, matrix_hash: str) -> Matrix | Sparse:
    """A as an array, or as a CSR array if a side is over 4096."""
    subject = f"matrix {matrix_hash!s:.12}"
    row = db.execute(select(schema.matrices).where(schema.matrices.c.hash == matrix_hash)).first()
    if row is None:
        raise Damage(f"{subject} is missing")
    try:
        nonzeros = np.frombuffer(read_blob(db, row.nonzeros), dtype="<f8")
        a = _join_matrix((row.m, row.k), read_blob(db, row.pattern), nonzeros)
        if ConstantMatrix(a).hash != matrix_hash:
            raise Damage(f"{subject} fails its checksum")
        # A near match is found by the norm. Its last bits depend on the CPU that summed it.
        if row.nnz != nonzeros.size or not math.isclose(row.norm, frobenius_norm(nonzeros)):
            raise Damage(f"{subject} has the wrong norm or count of nonzeros")
    except (struct.error, TypeError, ValueError) as error:
        raise Damage(f"{subject} fails its checksum") from error
    return a


def _join_matrix(shape: tuple[int, int], pattern: bytes, nonzeros: Matrix) -> Matrix | Sparse:
    if is_small(check_shape(shape)):
        a = np.zeros(len(pattern))
        a[np.frombuffer(pattern, dtype=np.bool_)] = nonzeros
        return a.reshape(shape)
    from scipy.sparse import csr_array

    if not pattern.startswith(header := csr_pattern(shape, b"", b"")):
        raise ValueError("the pattern is that of another shape")
    starts, columns = np.split(np.frombuffer(pattern, "<i4", offset=len(header)), [shape[0] + 1])
    return csr_array((nonzeros, columns, starts), shape, copy=True)
