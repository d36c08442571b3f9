"""Merges, exports, prunes and checks caches."""

import itertools
import math
import os
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, Table, delete, insert, select

from autoptx.cache import reader, schema
from autoptx.cache.catalog import (
    Catalog,
    Entry,
    explained,
    group_rivals,
    read_blob,
    read_matrix,
    select_entries,
)
from autoptx.cache.reader import CacheError, FilePath, RequestError
from autoptx.cache.store import Store, add_gpu, add_pieces, drop_unused, vacate

_READ_ONLY = 0o444


def merge(destination: Store, sources: Sequence[FilePath]) -> int:
    """Give each n the best-ranked entry of all the caches. Returns how many were taken over.

    The ranking is a total order, so neither a repeat nor the order of `sources` matters.
    """
    catalogs = [_sound(source) for source in sources]
    destination.check_writable()
    with destination.writing():  # keeps other writers out until the new file is in place
        mode = stat.S_IMODE(os.stat(destination.path).st_mode)
        with _published(destination.path, mode) as draft:
            old = reader.snapshot(destination.path, destination.path)
            assert old, "the lock that is held has made the file a cache"
            with closing(old), closing(reader.connect(draft.path, "mode=rw")) as copy:
                old.backup(copy)
            taken = 0
            for catalog in catalogs:
                with catalog.reading() as source, draft.writing() as db:
                    taken += _copy_entries(source, db, select_entries(source), with_trials=True)
    return taken


def export(
    source: FilePath, destination: FilePath, pick: Callable[[list[Entry]], list[Entry]]
) -> int:
    """Write what `pick` keeps, without trials, as a read-only cache. Returns how many entries."""
    catalog = _sound(source)
    with Catalog(destination) as earlier, explained(earlier.path):
        path = earlier.path
        if os.path.exists(path) and os.path.samefile(path, catalog.path):
            raise RequestError(f"{path} is the cache that is being exported; choose another name")
        if earlier.entries() and os.stat(path).st_mode & 0o222:
            raise RequestError(
                f"{path} is a cache with entries of its own, and export replaces only a read-only "
                "one; remove it, or merge into it"
            )
        with catalog.reading() as origin:
            entries = pick(select_entries(origin))
            if not entries:
                raise reader.Miss(f"{catalog.path} has no such entry to export")
            with _published(path, _READ_ONLY) as draft, draft.writing() as db:
                return _copy_entries(origin, db, entries, with_trials=False)


def prune(store: Store, entries: Sequence[Entry]) -> None:
    """Remove `entries` and all that only they used, and give the space back."""
    _existing(store.path)
    store.check_writable()
    with store.writing() as db:
        for entry in entries:
            db.execute(delete(schema.entries).filter_by(id=entry.id))
        drop_unused(db)
        db.commit()
        db.exec_driver_sql("VACUUM")


def verify(path: FilePath) -> list[str]:
    """Every fault in the file's structure, its checksums and its ranges."""
    with _existing(path).reading() as db:
        report = db.exec_driver_sql("PRAGMA integrity_check").scalars()
        if faults := [line for line in report if line != "ok"]:
            return faults  # nothing else in the file can be believed
        for table, row, parent, _ in db.exec_driver_sql("PRAGMA foreign_key_check"):
            faults.append(f"row {row} of {table} refers to a missing row of {parent}")

        entries: list[Entry] = []

        def read_entry(number: int) -> None:
            entries.extend(select_entries(db, schema.entries.c.id == number))

        for column, read in (
            (schema.blobs.c.digest, partial(read_blob, db)),
            (schema.matrices.c.hash, partial(read_matrix, db)),
            (schema.entries.c.id, read_entry),
        ):
            for key in db.scalars(select(column)).all():
                try:
                    read(key)
                except CacheError as error:
                    faults.append(str(error).removeprefix("the cache is damaged: "))
    for rivals in group_rivals(entries).values():
        for first, second in itertools.pairwise(sorted(rivals, key=lambda entry: entry.n_low)):
            if first.n_high >= second.n_low:
                faults.append(f"entries {first.id} and {second.id} both claim n = {second.n_low}")
    return list(dict.fromkeys(faults))


def rank(entry: Entry) -> tuple[Any, ...]:
    """Of two entries for one n, `merge` keeps the one for which this is greater."""
    breadth = entry.breadth
    return (
        not entry.inaccurate,
        entry.generator,
        len(breadth.families) or math.inf,
        breadth.budget_seconds or math.inf,
        breadth.exhaustive,
        not entry.shrunk,
        entry.created,
        entry.uid,
    )


def _existing(path: FilePath) -> Catalog:
    with Catalog(path) as catalog:
        if not os.path.exists(catalog.path):
            raise RequestError(f"there is no cache at {catalog.path}")
        return catalog


def _sound(path: FilePath) -> Catalog:
    """A cache from which no damage can spread."""
    if faults := verify(path):
        raise CacheError(f"{path} is damaged, so nothing was written: {faults[0]}")
    return Catalog(path)


@contextmanager
def _published(path: str, mode: int) -> Iterator[Store]:
    """An empty file that, if the block ends well, takes the place of `path` in one rename."""
    path = os.path.realpath(path)  # a symbolic link must go on leading to the cache
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=folder, prefix=f".{name[:100]}.", suffix=".partial")
    os.close(handle)
    try:
        yield Store(draft)
        with suppress(FileNotFoundError, PermissionError):  # a team shares a cache by its group
            os.chown(draft, -1, os.stat(path).st_gid)
        os.chmod(draft, mode)
        os.replace(draft, path)
    except CacheError as error:
        raise CacheError(str(error).replace(draft, path)) from error
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def _copy_entries(
    source: Connection, db: Connection, offers: Sequence[Entry], with_trials: bool
) -> int:
    """Copy each of `offers` for the n at which it outranks what `db` has."""
    held, taken = group_rivals(select_entries(db)), 0
    for key, group in group_rivals(offers).items():
        won = {
            offer: reader.subtract_ranges(
                [offer.n_range], [one.n_range for one in held[key] if rank(one) >= rank(offer)]
            )
            for offer in group
        }
        vacate(db, held[key], list(itertools.chain(*won.values())))
        for offer in filter(won.get, group):
            row = _row(source, schema.entries, id=offer.id)
            _copy_blobs(source, db, row["ptx"], row["cubin"])
            row["tuning"] = _copy_tuning(source, db, offer, with_trials)
            add_pieces(db, row, won[offer])
            taken += 1
    drop_unused(db)
    return taken


def _copy_tuning(source: Connection, db: Connection, entry: Entry, with_trials: bool) -> int:
    if number := db.scalar(select(schema.tunings.c.id).filter_by(uid=entry.uid)):
        return int(number)
    matrix = _row(source, schema.matrices, hash=entry.matrix)
    _copy_blobs(source, db, matrix["pattern"], matrix["nonzeros"])
    db.execute(insert(schema.matrices).prefix_with("OR IGNORE"), matrix)
    row = _row(source, schema.tunings, id=entry.tuning) | {"gpu": add_gpu(db, entry.gpu)}
    number = db.execute(insert(schema.tunings), row | {"id": None}).lastrowid
    query = select(schema.trials).filter_by(tuning=entry.tuning).order_by("id")
    if trials := source.execute(query).all() if with_trials else []:
        rows = [trial._asdict() | {"id": None, "tuning": number} for trial in trials]
        db.execute(insert(schema.trials), rows)
    return number


def _copy_blobs(source: Connection, db: Connection, *digests: str) -> None:
    for digest in digests:
        if db.scalar(select(schema.blobs.c.size).filter_by(digest=digest)) is None:
            db.execute(insert(schema.blobs), _row(source, schema.blobs, digest=digest))


def _row(db: Connection, table: Table, **key: object) -> dict[str, Any]:
    return db.execute(select(table).filter_by(**key)).one()._asdict()
