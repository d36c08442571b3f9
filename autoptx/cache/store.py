"""Writes to a cache. Each change is one SQLite transaction, so a kill loses only that change."""

import os
import random
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property

from sqlalchemy import Connection, Engine

from autoptx.cache import schema
from autoptx.cache.catalog import Catalog
from autoptx.cache.changes import finish_change
from autoptx.cache.connections import explained, make_engine
from autoptx.cache.locks import is_shared
from autoptx.cache.publish import clear_leftovers, replacing
from autoptx.cache.tuning_rows import TuningRows
from autoptx.lookup.errors import CacheError
from autoptx.lookup.failures import retried
from autoptx.lookup.file import (
    APPLICATION_ID,
    FORMAT_VERSION,
    UNLOCKED,
    WAIT_SECONDS,
    connect,
    has_format,
    lacks_locks,
    snapshot,
)
from autoptx.lookup.paths import make_folder
from autoptx.problem.results import Tuning


class _NoLocksError(Exception):
    """The cache's file system has no locks."""


class Store(Catalog):
    """A cache that can be written to. The file and its directory appear with the first write."""

    def save(self, tuning: Tuning, label: str = "") -> None:
        """Make the winners of `tuning` serve their ranges of n. Other n keep their kernels."""
        if not tuning.winners:
            return
        # Hashing and compressing come first, so that other writers need not wait for them.
        rows = TuningRows(tuning, label)

        def write() -> None:
            with self.writing() as db:
                rows.insert(db)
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


def _create_tables(db: Connection) -> None:
    schema.metadata.create_all(db)
    db.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
    db.exec_driver_sql(f"PRAGMA user_version = {FORMAT_VERSION}")
