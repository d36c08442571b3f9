"""Reads all that a cache holds, for tables, reports and upkeep. It never changes the file."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from sqlalchemy import ColumnElement, Connection, Engine, NullPool, Row, create_engine, select
from sqlalchemy.exc import DBAPIError

from autoptx.cache import reader, schema
from autoptx.cache.reader import CacheError, FilePath, Gpu, Launch
from autoptx.dtypes import Matrix
from autoptx.kernel import GENERATOR, Arithmetic, Breadth, Kernel, Ranges, Status, Trial
from autoptx.problem import Problem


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

    @property
    def options(self) -> dict[str, Any]:
        return reader.key_options(self.key)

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
        """Whether this is an old f32 kernel with more error than FP32's, which `tune` replaces."""
        return reader.is_inaccurate(self.arithmetic, self.generator)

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
        self.path = os.path.abspath(os.path.expanduser(path or reader.default_cache_path()))

    def __enter__(self) -> Self:
        with self.reading():  # refuses a foreign or newer file before any work is done
            return self

    def __exit__(self, *_: object) -> None:
        pass

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one state of the cache."""
        with explained(self.path), self._read_engine.connect() as db:
            if not db.connection.dbapi_connection.in_transaction:  # type: ignore[union-attr]
                schema.metadata.create_all(db)  # the stand-in for a missing file
            yield db

    def entries(self, matrix: str = "") -> list[Entry]:
        """All entries by problem, GPU and n; or those whose matrix's hash starts with `matrix`."""
        with self.reading() as db:
            return select_entries(db, schema.tunings.c.matrix.startswith(matrix, autoescape=True))

    def winners(self, problem: Problem, gpu: Gpu, align: int, ranges: Ranges) -> list[Entry]:
        """The entries that serve any n in `ranges`, in order of n."""
        with self.reading() as db:
            found = select_entries(db, *same_key(problem.hash, problem.key, gpu, align))
        return [entry for entry in found if entry.overlaps(ranges)]

    def uncovered(
        self, problem: Problem, gpu: Gpu, align: int, ranges: Ranges, breadth: Breadth
    ) -> Ranges:
        """The parts of `ranges` for which no accurate winner of so wide a search is stored."""
        found = self.winners(problem, gpu, align, ranges)
        done = [one.n_range for one in found if one.breadth.covers(breadth) and not one.inaccurate]
        left = reader.subtract_ranges(ranges, done)
        # Filling the gaps apart would put several kernels where one was promised.
        if problem.single_kernel and (left or len({entry.candidate for entry in found}) > 1):
            return tuple(ranges)
        return left

    def trials(self, entries: Iterable[Entry]) -> list[Trial]:
        """Every trial of the tunings that chose `entries`."""
        table = schema.trials
        chosen = table.c.tuning.in_({entry.tuning for entry in entries})
        with self.reading() as db:
            return [
                Trial(
                    row.candidate,
                    tuple(filter(None, row.families.split(","))),
                    row.n,
                    Status(row.status),
                    row.seconds,
                    row.error,
                    row.detail,
                )
                for row in db.execute(select(table).where(chosen).order_by(table.c.id))
            ]

    def matrix(self, matrix_hash: str) -> Matrix:
        with self.reading() as db:
            return read_matrix(db, matrix_hash)

    def code(self, entry: Entry) -> tuple[Kernel, bytes]:
        """An entry's kernel and its cubin."""
        with self.reading() as db:
            row = db.execute(select(schema.entries).where(schema.entries.c.id == entry.id)).first()
            if row is None:
                raise CacheError(f"entry {entry.id} is no longer in {self.path}")
            ptx, cubin = read_blob(db, row.ptx).decode(), read_blob(db, row.cubin)
        facts = entry.launch, entry.arithmetic, entry.k_parts
        return Kernel(entry.candidate, entry.families, ptx, *facts), cubin

    @cached_property
    def _read_engine(self) -> Engine:
        return make_engine(
            lambda: (
                reader.snapshot(self.path, self.path)
                or sqlite3.connect(":memory:", isolation_level=None)
            )
        )


def make_engine(begin: Callable[[], sqlite3.Connection]) -> Engine:
    """An engine whose every connection comes from `begin`, with its transaction already open."""
    engine = create_engine("sqlite://", creator=begin, poolclass=NullPool)
    engine.connect().close()  # SQLAlchemy rolls back the first connection that it is given
    return engine


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn what SQLite and the system raise into a `CacheError`."""
    try:
        yield
    except DBAPIError as error:
        raise reader.explain_failure(error.orig or error, path) from error
    except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
        raise reader.explain_failure(error, path) from error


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


def select_entries(db: Connection, *conditions: ColumnElement[bool]) -> list[Entry]:
    tunings, gpus, matrices = schema.tunings, schema.gpus, schema.matrices
    details = [column for table in (tunings, gpus) for column in table.c if column.name != "id"]
    query = (
        select(schema.entries, *details, matrices.c.m, matrices.c.k, matrices.c.nnz)
        .select_from(schema.entries.join(tunings).join(gpus).join(matrices))
        .where(*conditions)
        .order_by("m", "k", "matrix", "options", "name", "sm_count", "align", "n_low")
    )
    return [_make_entry(row) for row in db.execute(query)]


def _make_entry(row: Row[Any]) -> Entry:
    try:
        if row.checksum != reader.checksum(row.matrix, row.options, row.kernel, row.ptx, row.cubin):
            raise ValueError("it fails its checksum")
        facts = row._asdict() | reader.read_facts(row.kernel)
        breadth = json.loads(row.breadth)
        facts |= {
            "shape": (row.m, row.k),
            "key": row.options,
            "gpu": Gpu(row.name, (row.major, row.minor), row.sm_count),
            "breadth": Breadth(
                tuple(breadth["families"]), breadth["budget_seconds"], breadth["exhaustive"]
            ),
        }
        return Entry(**{field.name: facts[field.name] for field in fields(Entry)})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CacheError(f"the cache is damaged: entry {row.id}: {error}") from error


def read_blob(db: Connection, digest: str) -> bytes:
    row = db.execute(select(schema.blobs).where(schema.blobs.c.digest == digest)).first()
    if row is None:
        raise CacheError(f"the cache is damaged: stored data {digest!s:.12} is missing")
    return reader.unpack(row.digest, row.size, row.data)


def read_matrix(db: Connection, matrix_hash: str) -> Matrix:
    row = db.execute(select(schema.matrices).where(schema.matrices.c.hash == matrix_hash)).first()
    if row is None:
        raise CacheError(f"the cache has no matrix {matrix_hash!s:.12}")
    pattern = np.frombuffer(read_blob(db, row.pattern), dtype=np.bool_)
    nonzeros = np.frombuffer(read_blob(db, row.nonzeros), dtype="<f8")
    a = np.zeros(pattern.size)
    if np.count_nonzero(pattern) == nonzeros.size:
        a[pattern] = nonzeros
    shape = row.m, row.k
    if (
        not all(isinstance(side, int) and side > 0 for side in shape)
        or reader.matrix_hash(shape, a.tobytes()) != matrix_hash
    ):
        raise CacheError(f"the cache is damaged: matrix {matrix_hash:.12} fails its checksum")
    return a.reshape(shape)
