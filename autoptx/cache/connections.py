"""Joins SQLAlchemy to the connections that autoptx opens itself."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

from sqlalchemy import Connection, Engine, NullPool, Table, create_engine
from sqlalchemy.exc import DBAPIError

from autoptx.lookup import file
from autoptx.lookup.errors import Damage
from autoptx.lookup.failures import explain_failure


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
    except (DBAPIError, sqlite3.Error, OSError, UnicodeDecodeError, Damage) as error:
        raise explain_failure(getattr(error, "orig", None) or error, path) from error


def has_table(db: Connection, table: Table) -> bool:
    return file.has_table(driver_connection(db), table.name)
