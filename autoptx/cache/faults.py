"""Finds the damage in a cache."""

import itertools
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, select, union

from autoptx.cache import schema
from autoptx.cache.blobs import read_blob
from autoptx.cache.catalog import existing
from autoptx.cache.connections import has_table
from autoptx.cache.functions import function_hashes, read_function
from autoptx.cache.matrices import read_matrix
from autoptx.cache.records import Entry, group_rivals, read_trials, select_entries
from autoptx.lookup.baselines import StoredBaseline, is_possible
from autoptx.lookup.errors import Damage
from autoptx.lookup.paths import FilePath


class Fault(NamedTuple):
    """What is wrong with the row that has `key` in `column`."""

    column: Column[Any]
    key: Any
    text: str


def list_faults(path: FilePath) -> list[str]:
    """Every fault in the file's structure, its checksums and its ranges."""
    with existing(path).reading() as db:
        return _structure_faults(db) or list(dict.fromkeys(fault.text for fault in row_faults(db)))


def _structure_faults(db: Connection) -> list[str]:
    """What SQLite finds wrong. If there is anything, no row of the file can be believed."""
    return [line for line in db.exec_driver_sql("PRAGMA integrity_check").scalars() if line != "ok"]


def require_structure(db: Connection) -> None:
    if faults := _structure_faults(db):
        raise sqlite3.DatabaseError(faults[0])


def row_faults(db: Connection) -> list[Fault]:
    """Every row that is missing, fails a checksum or contradicts another."""
    blobs, matrices, entries = schema.blobs.c, schema.matrices.c, schema.entries.c
    sound: list[Entry] = []

    def read_entry(db: Connection, number: int) -> None:
        if not (found := select_entries(db, entries.id == number)):
            raise Damage(f"entry {number} has lost its tuning, its matrix or its GPU")
        sound.extend(found)

    def stored(*columns: Any) -> Sequence[Any]:
        return db.scalars(union(*(select(column).distinct() for column in columns))).all()

    def check(
        column: Column[Any], read: Callable[..., object], keys: Iterable[Any]
    ) -> Iterator[Fault]:
        for key in keys:
            try:
                read(db, key)
            except Damage as damage:
                yield Fault(column, key, damage.fault)

    functions = dict.fromkeys(function_hashes(db))
    named = stored(matrices.hash, schema.tunings.c.matrix)
    faults = [
        *check(blobs.digest, read_blob, stored(blobs.digest, *schema.BLOB_REFERENCES)),
        *check(matrices.hash, read_matrix, (one for one in named if one not in functions)),
        *check(schema.functions.c.hash, read_function, functions),
        *check(entries.id, read_entry, stored(entries.id)),
        *check(schema.trials.c.tuning, _read_trials_of, stored(schema.trials.c.tuning)),
        *_baseline_faults(db),
    ]
    for rivals in group_rivals(sound).values():
        for first, second in itertools.pairwise(sorted(rivals, key=lambda entry: entry.n_low)):
            if first.n_high >= second.n_low:
                text = f"entries {first.id} and {second.id} both claim n = {second.n_low}"
                faults += [Fault(entries.id, entry.id, text) for entry in (first, second)]
    return faults


def _baseline_faults(db: Connection) -> Iterator[Fault]:
    table = schema.baselines
    if has_table(db, table):
        columns = [table.c[name] for name in StoredBaseline._fields]
        for uid, *values in db.execute(select(table.c.uid, *columns)):
            if not is_possible(StoredBaseline(*values)):
                yield Fault(table.c.uid, uid, f"a baseline of tuning {uid!s:.12} makes no sense")


def _read_trials_of(db: Connection, tuning: int) -> None:
    if db.scalar(select(schema.tunings.c.id).filter_by(id=tuning)) is None:
        raise Damage(f"some trials belong to tuning {tuning!r}, which is missing")
    read_trials(db, [tuning])
