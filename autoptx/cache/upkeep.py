"""Copies the entries of sound caches, by merge or by export."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Table, exists, insert, select

from autoptx.cache import schema
from autoptx.cache.catalog import Catalog, existing
from autoptx.cache.changes import (
    add_baselines,
    add_gpu,
    add_missing_tables,
    add_pieces,
    drop_unused,
    finish_change,
    vacate,
)
from autoptx.cache.connections import explained, has_table
from autoptx.cache.faults import Fault, require_structure, row_faults
from autoptx.cache.publish import replacing
from autoptx.cache.records import Entry, group_rivals, same_key, select_entries
from autoptx.cache.store import Store, writing_draft
from autoptx.lookup.errors import Damage, Miss, RequestError
from autoptx.lookup.paths import FilePath
from autoptx.lookup.ranges import subtract_ranges

_READ_ONLY = 0o444


def merge(destination: Store, sources: Sequence[FilePath]) -> int:
    """Give each n the best-ranked entry of all the caches. Returns how many were taken over.

    The ranking is a total order, so neither a repeat nor the order of `sources` matters. Damage
    in `destination` is mended from the sources; if any would remain, nothing is written.
    """
    catalogs = [_sound(source) for source in sources]
    destination.check_writable()
    with destination.rewriting() as db:
        require_structure(db)
        add_missing_tables(db)
        faults = row_faults(db)

        def from_each_source(copy: Callable[[Connection], int | None]) -> int:
            total = 0
            for catalog in catalogs:
                with catalog.reading() as source, explained(destination.path):
                    total += copy(source) or 0
            return total

        from_each_source(lambda source: _mend(source, db, faults))
        taken = from_each_source(lambda source: _copy_entries(source, db, select_entries(source)))
        drop_unused(db)
        from_each_source(lambda source: _copy_trials(source, db))
        from_each_source(lambda source: _copy_baselines(source, db))
        finish_change(db)
        if faults and (left := row_faults(db)):
            raise Damage(left[0].text)
    return taken


def export(
    source: FilePath, destination: FilePath, pick: Callable[[list[Entry]], list[Entry]]
) -> int:
    """Write what `pick` keeps, without trials, as a read-only cache. Returns how many entries."""
    catalog, earlier = _sound(source), Catalog(destination)
    path = earlier.path
    if os.path.exists(path) and os.path.samefile(path, catalog.path):
        raise RequestError(f"{path} is the cache that is being exported; choose another name")
    with catalog.reading() as origin:
        entries = pick(select_entries(origin))
        if not entries:
            raise Miss(f"{catalog.path} has no such entry to export")
        with explained(path), replacing(path, _READ_ONLY) as draft, writing_draft(draft) as db:
            count = _copy_entries(origin, db, entries)
            _copy_baselines(origin, db)
            finish_change(db)
            db.execute(insert(schema.marks).values(name=schema.EXPORT_MARK))
            if not _is_empty_or_export(earlier):
                raise RequestError(
                    f"{path} is a cache with entries of its own, and export replaces only an "
                    "earlier export; remove it, or merge into it"
                )
    return count


def _rank(entry: Entry) -> tuple[Any, ...]:
    """Of two entries for one n, `merge` keeps the one for which this is greater."""
    breadth = entry.breadth
    return (
        not entry.withdrawn,
        entry.generator,
        len(breadth.families) or math.inf,
        breadth.budget_seconds or math.inf,
        breadth.exhaustive,
        not entry.shrunk,
        entry.created,
        entry.uid,
    )


def _sound(path: FilePath) -> Catalog:
    """A cache from which no damage can spread."""
    catalog = existing(path)
    with catalog.reading() as db:
        require_structure(db)
        if faults := row_faults(db):
            raise Damage(faults[0].text)
    return catalog


def _is_empty_or_export(catalog: Catalog) -> bool:
    with catalog.reading() as db:
        if db.scalar(select(schema.entries.c.id)) is None:
            return True
        if db.scalar(select(schema.trials.c.id)) is not None:
            return False
        if has_table(db, schema.marks):
            return schema.EXPORT_MARK in db.scalars(select(schema.marks.c.name)).all()
    # An export of version 0.1.0 has no mark: it is a read-only file without trials.
    return not os.stat(catalog.path).st_mode & 0o222


def _mend(source: Connection, db: Connection, faults: Sequence[Fault]) -> None:
    """Replace damaged blobs, matrices and functions. Their keys are hashes, so any copy will do."""
    for column in (schema.blobs.c.digest, schema.matrices.c.hash, schema.functions.c.hash):
        # A missing function is taken for a missing matrix, so every table is asked for each key.
        for fault in faults if has_table(source, column.table) else ():
            for row in source.execute(select(column.table).where(column == fault.key)):
                db.execute(insert(column.table).prefix_with("OR REPLACE"), row._asdict())


def _copy_entries(source: Connection, db: Connection, offers: Sequence[Entry]) -> int:
    """Copy each of `offers` for the n at which it outranks what `db` has."""
    taken = 0
    for key, group in group_rivals(offers).items():
        held = select_entries(db, *same_key(*key))
        won = {
            offer: subtract_ranges(
                [offer.n_range], [one.n_range for one in held if _rank(one) >= _rank(offer)]
            )
            for offer in group
        }
        vacate(db, held, list(itertools.chain(*won.values())))
        for offer in filter(won.get, group):
            row = _row(source, schema.entries, id=offer.id)
            _copy_blobs(source, db, row["ptx"], row["cubin"])
            row["tuning"] = _copy_tuning(source, db, offer)
            add_pieces(db, row, won[offer])
            taken += 1
    return taken


def _copy_tuning(source: Connection, db: Connection, entry: Entry) -> int:
    if number := db.scalar(select(schema.tunings.c.id).filter_by(uid=entry.uid)):
        return int(number)
    table = schema.functions if entry.is_function else schema.matrices
    problem = _row(source, table, hash=entry.matrix)
    if not entry.is_function:
        _copy_blobs(source, db, problem["pattern"], problem["nonzeros"])
    db.execute(insert(table).prefix_with("OR IGNORE"), problem)
    row = _row(source, schema.tunings, id=entry.tuning) | {"gpu": add_gpu(db, entry.gpu)}
    return db.execute(insert(schema.tunings), row | {"id": None}).lastrowid


def _copy_trials(source: Connection, db: Connection) -> None:
    """Give each tuning that has no trials those that `source` has for it."""
    tunings, trials = schema.tunings.c, schema.trials
    bare = select(tunings.id).where(~exists().where(trials.c.tuning == tunings.id))
    for theirs, uid in source.execute(select(tunings.id, tunings.uid)).all():
        if ours := db.scalar(bare.where(tunings.uid == uid)):
            query = select(trials).filter_by(tuning=theirs).order_by(trials.c.id)
            rows = [row._asdict() | {"id": None, "tuning": ours} for row in source.execute(query)]
            if rows:
                db.execute(insert(trials), rows)


def _copy_baselines(source: Connection, db: Connection) -> None:
    """All that `source` has for the tunings in `db`."""
    if has_table(source, schema.baselines):
        uids = set(db.scalars(select(schema.tunings.c.uid)))
        rows = source.execute(select(schema.baselines))
        add_baselines(db, [row._asdict() for row in rows if row.uid in uids])


def _copy_blobs(source: Connection, db: Connection, *digests: str) -> None:
    for digest in digests:
        if db.scalar(select(schema.blobs.c.size).filter_by(digest=digest)) is None:
            db.execute(insert(schema.blobs), _row(source, schema.blobs, digest=digest))


def _row(db: Connection, table: Table, **key: object) -> dict[str, Any]:
    return db.execute(select(table).filter_by(**key)).one()._asdict()
