"""The changes to rows that saving, merging and pruning share."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, union

from autoptx.cache import schema
from autoptx.cache.records import Entry, gpu_fields, gpu_of
from autoptx.lookup.entries import make_seal
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.ranges import subtract_ranges

# The rows that no entry leads to. In this order, the cache is sound after each table has lost them.
UNUSED_ROWS = [
    (column.table, column.not_in(used))
    for column, used in (
        (schema.seals.c.entry, select(schema.entries.c.id)),
        (schema.trials.c.tuning, select(schema.entries.c.tuning)),
        (schema.tunings.c.id, select(schema.entries.c.tuning)),
        (schema.baselines.c.uid, select(schema.tunings.c.uid)),
        (schema.matrices.c.hash, select(schema.tunings.c.matrix)),
        (schema.functions.c.hash, select(schema.tunings.c.matrix)),
        (schema.gpus.c.id, select(schema.tunings.c.gpu)),
        (schema.blobs.c.digest, union(*map(select, schema.BLOB_REFERENCES))),
    )
]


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
    if rows := [{"entry": row.id, "seal": _seal_of(row)} for row in db.execute(unsealed)]:
        db.execute(insert(seals), rows)


def _seal_of(row: Row[Any]) -> str:
    """The seal for a row that joins an entry to its tuning and its GPU."""
    return make_seal(row.checksum, row.n_low, row.n_high, row.align, row.generator, gpu_of(row))


def add_missing_tables(db: Connection) -> None:
    """Create the tables that a file from an older version lacks."""
    schema.metadata.create_all(db, [schema.seals, schema.baselines, schema.functions, schema.marks])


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


def add_baselines(db: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        db.execute(insert(schema.baselines).prefix_with("OR REPLACE"), rows)
