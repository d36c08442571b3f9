"""Writes to a cache. Each change is one SQLite transaction, so a kill loses only that change."""

import json
import os
import random
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Engine, delete, insert, select, union

from autoptx.cache import schema
from autoptx.cache.blobs import Content, add_blob, make_blob
from autoptx.cache.catalog import (
    Catalog,
    Entry,
    driver_connection,
    explained,
    frobenius_norm,
    gpu_fields,
    make_engine,
    same_key,
    seal_of,
    select_entries,
)
from autoptx.cache.locks import is_shared
from autoptx.cache.publish import clear_leftovers, replacing
from autoptx.lookup.choice import subtract_ranges
from autoptx.lookup.entries import checksum
from autoptx.lookup.errors import CacheError
from autoptx.lookup.file import (
    APPLICATION_ID,
    FORMAT_VERSION,
    UNLOCKED,
    WAIT_SECONDS,
    connect,
    has_format,
    lacks_locks,
    retried,
    snapshot,
)
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.paths import make_folder
from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem.kernel import GENERATOR
from autoptx.problem.product import Problem
from autoptx.problem.results import Baseline, Tuning, Winner
from autoptx.version import __version__

# The rows that no entry leads to. In this order, the cache is sound after each table has lost them.
UNUSED_ROWS = [
    (column.table, column.not_in(used))
    for column, used in (
        (schema.seals.c.entry, select(schema.entries.c.id)),
        (schema.trials.c.tuning, select(schema.entries.c.tuning)),
        (schema.tunings.c.id, select(schema.entries.c.tuning)),
        (schema.baselines.c.uid, select(schema.tunings.c.uid)),
        (schema.matrices.c.hash, select(schema.tunings.c.matrix)),
        (schema.gpus.c.id, select(schema.tunings.c.gpu)),
        (schema.blobs.c.digest, union(*map(select, schema.BLOB_REFERENCES))),
    )
]


class _NoLocksError(Exception):
    """The cache's file system has no locks."""


class Store(Catalog):
    """A cache that can be written to. The file and its directory appear with the first write."""

    def save(self, tuning: Tuning, label: str = "") -> None:
        """Make the winners of `tuning` serve their ranges of n. Other n keep their kernels."""
        if not tuning.winners:
            return
        problem, blobs = tuning.problem, {}

        def keep(content: Content) -> str:
            blob = make_blob(content)
            blobs[blob.digest] = blob
            return blob.digest

        # Hashing and compressing come first, so that other writers need not wait for them.
        matrix = _matrix_row(problem.a, keep)
        rows = [_entry_row(problem, winner, keep) for winner in tuning.winners]

        def write() -> None:
            with self.writing() as db:
                for blob in blobs.values():
                    add_blob(driver_connection(db), blob)
                db.execute(insert(schema.matrices).prefix_with("OR REPLACE"), matrix)
                key = problem.hash, problem.key, tuning.gpu, tuning.align
                ranges = [(winner.n_low, winner.n_high) for winner in tuning.winners]
                replaced = vacate(db, select_entries(db, *same_key(*key)), ranges)
                number = _add_tuning(db, tuning, label)
                db.execute(insert(schema.entries).values(tuning=number), rows)
                if replaced:
                    drop_unused(db)
                finish_change(db)

        retried(write)

    def check_writable(self) -> None:
        """Fail now, not after a search, if its results could not be stored."""
        clear_leftovers(self.path)
        retried(self._try_writing)

    def _try_writing(self) -> None:
        with self.writing() as db:
            if (fault := db.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                raise sqlite3.DatabaseError(fault)
            # Only a real write tries to make the journal.
            db.exec_driver_sql(f"PRAGMA user_version = {FORMAT_VERSION}")
            db.rollback()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that keeps other writers out, and commits if the block ends well."""
        with explained(self.path), self._locked() as db:
            if db and not is_shared(self.path):
                yield db
                db.commit()
            else:  # readers cannot be kept out either, so the file must never be seen half changed
                with self._copied(bool(db)) as copy:
                    yield copy

    @contextmanager
    def rewriting(self) -> Iterator[Connection]:
        """Like `writing`, but always on a copy, which replaces the file in one rename."""
        with explained(self.path), self._locked() as db, self._copied(bool(db)) as copy:
            yield copy

    @contextmanager
    def _locked(self) -> Iterator[Connection | None]:
        """A transaction with SQLite's write lock, or None if that cannot be had.

        On a shared file system it may keep out only some writers. Among them are those on the
        server itself, to which the disk is local, and which therefore take no lock directory.
        """
        make_folder(os.path.dirname(self.path))
        # There, a new file's tables must not be written in place either.
        while _has_content(self.path) or not is_shared(self.path):
            try:
                db = self._write_engine.connect()
            except _NoLocksError:
                break
            with db:
                if db.exec_driver_sql("PRAGMA application_id").scalar():
                    yield db
                    return
                _create_tables(db)
                db.commit()
        yield None

    @contextmanager
    def _copied(self, locked: bool) -> Iterator[Connection]:
        # A rename would not ask for the file's permission.
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            raise CacheError(f"{self.path} is read-only; tune into another cache")
        with replacing(self.path) as draft:
            if not locked and _has_content(self.path):
                with closing(connect(self.path, f"mode=rw&{UNLOCKED}")) as file:
                    file.execute("PRAGMA schema_version")  # rolls back a killed writer's journal
            if old := snapshot(self.path, self.path):
                with closing(old), closing(_connect_to_draft(draft)) as copy:
                    old.backup(copy)
            with writing_draft(draft) as db:
                yield db

    @cached_property
    def _write_engine(self) -> Engine:
        return make_engine(self._lock)

    def _lock(self) -> sqlite3.Connection:
        """Take the write lock of the file that is now at the path.

        `merge` may rename a new file into place meanwhile. SQLite would go on waiting
        for the old one, so we do the waiting, and open the path afresh each time.
        """
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            before = os.stat(self.path) if os.path.exists(self.path) else None
            if before and not before.st_mode & 0o222:
                raise CacheError(f"{self.path} is read-only; tune into another cache")
            db = connect(self.path, "mode=rwc", timeout=0)
            try:
                db.execute("BEGIN IMMEDIATE")
                now = os.stat(self.path)
                if before and os.path.samestat(before, now):
                    has_format(db, self.path, now.st_size)
                    # The commit must still wait for readers to finish.
                    db.execute(f"PRAGMA busy_timeout = {1000 * WAIT_SECONDS}")
                    return db
            except BaseException as error:
                db.close()
                if lacks_locks(error, self.path):
                    raise _NoLocksError from error
                code = getattr(error, "sqlite_errorname", "")
                if code != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0.002, 0.05))
            db.close()


def _has_content(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


@contextmanager
def writing_draft(draft: str) -> Iterator[Connection]:
    """A transaction on a file that no other process uses. An empty file becomes a cache."""

    def begin() -> sqlite3.Connection:
        db = _connect_to_draft(draft)
        db.execute("BEGIN")
        return db

    with make_engine(begin).connect() as db:
        if not db.exec_driver_sql("PRAGMA application_id").scalar():
            _create_tables(db)
            db.exec_driver_sql("COMMIT")
            db.exec_driver_sql("BEGIN")
        yield db
        db.commit()


def _connect_to_draft(draft: str) -> sqlite3.Connection:
    db = connect(draft, f"mode=rw&{UNLOCKED}")
    db.execute("PRAGMA journal_mode = MEMORY")  # a killed writer's draft is thrown away
    return db


def finish_change(db: Connection) -> None:
    """Seal the entries that have no seal. A file that was an export is one no longer."""
    entries, seals, tunings = schema.entries, schema.seals, schema.tunings
    gpus = schema.gpus.c
    add_missing_tables(db)
    db.execute(delete(schema.marks).filter_by(name=schema.EXPORT_MARK))
    unsealed = (
        select(*entries.c, tunings.c.align, tunings.c.generator)
        .add_columns(gpus.name, gpus.major, gpus.minor, gpus.sm_count)
        .select_from(entries.join(tunings).join(schema.gpus))
        .where(entries.c.id.in_(select(entries.c.id).except_(select(seals.c.entry))))
    )
    if rows := [{"entry": row.id, "seal": seal_of(row)} for row in db.execute(unsealed)]:
        db.execute(insert(seals), rows)


def add_missing_tables(db: Connection) -> None:
    """Create the tables that a file from version 0.1.0 lacks."""
    for table in (schema.seals, schema.baselines, schema.marks):
        table.create(db, checkfirst=True)


def _create_tables(db: Connection) -> None:
    schema.metadata.create_all(db)
    db.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
    db.exec_driver_sql(f"PRAGMA user_version = {FORMAT_VERSION}")


def vacate(db: Connection, rivals: Iterable[Entry], ranges: list[tuple[int, int]]) -> bool:
    """Cut `ranges` out of the entries `rivals`. Returns whether any of them lost an n."""
    table, changed = schema.entries, False
    for rival in rivals:
        kept = subtract_ranges([rival.n_range], ranges)
        if kept != (rival.n_range,):
            row = db.execute(select(table).where(table.c.id == rival.id)).one()._asdict()
            db.execute(delete(table).where(table.c.id == rival.id))
            add_pieces(db, row, kept)
            changed = True
    return changed


def add_pieces(db: Connection, row: dict[str, Any], ranges: Iterable[tuple[int, int]]) -> None:
    """Store a row of `entries` once for each of `ranges`."""
    for low, high in ranges:
        db.execute(insert(schema.entries), row | {"id": None, "n_low": low, "n_high": high})


def drop_unused(db: Connection) -> None:
    """Delete all that no entry leads to."""
    add_missing_tables(db)
    for table, unused in UNUSED_ROWS:
        db.execute(delete(table).where(unused))


def add_gpu(db: Connection, gpu: Gpu) -> int:
    db.execute(insert(schema.gpus).prefix_with("OR IGNORE"), gpu_fields(gpu))
    return int(db.execute(select(schema.gpus.c.id).filter_by(**gpu_fields(gpu))).scalar_one())


def _matrix_row(a: ConstantMatrix, keep: Callable[[Content], str]) -> dict[str, Any]:
    nonzeros = a.nonzeros().astype("<f8", copy=False)
    return {
        "hash": a.hash,
        "m": a.shape[0],
        "k": a.shape[1],
        "nnz": nonzeros.size,
        "norm": frobenius_norm(nonzeros),
        "pattern": keep(a.pattern()),
        "nonzeros": keep(nonzeros.view("u1").data),
    }


def _add_tuning(db: Connection, tuning: Tuning, label: str) -> int:
    problem = tuning.problem
    row = {
        "uid": uuid.uuid4().hex,
        "matrix": problem.hash,
        "options": problem.key,
        "gpu": add_gpu(db, tuning.gpu),
        "align": tuning.align,
        "label": _storable(label),
        "breadth": json.dumps(asdict(tuning.breadth)),
        "bytes_per_column": problem.bytes_per_column,
        "copy_bytes_per_second": tuning.copy_bytes_per_second,
        "driver": tuning.driver,
        "assembler": tuning.assembler,
        "version": __version__,
        "generator": GENERATOR,
        "created": time.time(),
    }
    number = db.execute(insert(schema.tunings), row).lastrowid
    trials = [
        vars(trial) | {"families": ",".join(trial.families), "detail": _storable(trial.detail)}
        for trial in tuning.trials
    ]
    if trials:
        db.execute(insert(schema.trials).values(tuning=number), trials)
    baselines = [
        asdict(baseline) | {"uid": row["uid"], "timed_n": winner.timed_n}
        for winner in tuning.winners
        for baseline in _baselines_of(winner, tuning)
    ]
    add_baselines(db, baselines)
    return number


def add_baselines(db: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        add_missing_tables(db)
        db.execute(insert(schema.baselines).prefix_with("OR REPLACE"), rows)


def _baselines_of(winner: Winner, tuning: Tuning) -> list[Baseline]:
    """The baselines at the sizes that it won, which for a large A may lie below its range."""
    rivals = (trial for trial in tuning.trials if trial.candidate != winner.kernel.candidate)
    searched = max((trial.n for trial in rivals if trial.n <= winner.timed_n), default=0)
    first = min(winner.n_low, winner.timed_n)
    own = [one for one in tuning.baselines if first <= one.n <= winner.timed_n]
    return own or [one for one in tuning.baselines if one.n == searched]


def _entry_row(problem: Problem, winner: Winner, keep: Callable[[Content], str]) -> dict[str, Any]:
    kernel = winner.kernel
    names = "candidate", "families", "arithmetic", "k_parts", "algorithm"
    values = {name: getattr(kernel, name) for name in names} | kernel.launch._asdict()
    facts = "\n".join(f"{name}={_fact(value)}" for name, value in values.items())
    ptx, cubin = keep(kernel.ptx.encode()), keep(winner.cubin)
    measured = "n_low", "n_high", "timed_n", "seconds", "error", "shrunk"
    return {name: getattr(winner, name) for name in measured} | {
        "kernel": facts,
        "ptx": ptx,
        "cubin": cubin,
        "checksum": checksum(problem.hash, problem.key, facts, ptx, cubin),
    }


def _fact(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " ".join(map(_fact, value))
    return value if isinstance(value, str) else str(int(value))


def _storable(text: str) -> str:
    """A file name need not be valid UTF-8, but SQLite's text must."""
    return text.encode(errors="backslashreplace").decode()
