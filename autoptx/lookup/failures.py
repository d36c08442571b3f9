"""Says what an error of SQLite's or the system's means, and tries again where that helps."""

import errno
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from autoptx.lookup.errors import CacheError, Damage, DiskFull, Overtaken, RequestError
from autoptx.lookup.file import WAIT_SECONDS
from autoptx.lookup.hints import Result

_RETRIES = 4
# By the name of the failure. On NFS, an open file goes stale when another machine replaces it.
_KINDS: dict[str | None, type[CacheError]] = {
    **dict.fromkeys(("FULL", "IOERR_WRITE", "IOERR_FSYNC"), DiskFull),
    **dict.fromkeys(("ESTALE", "IOERR_READ", "IOERR_FSTAT"), Overtaken),
}


def explain_failure(error: BaseException, name: str) -> CacheError:
    """What an error of SQLite's or the system's means for the user of the cache `name`."""
    if isinstance(error, Damage):
        return Damage(error.fault, error.name or name)
    if isinstance(error, OSError):
        kind = _KINDS.get(errno.errorcode.get(error.errno or 0), CacheError)
        return kind(f"cannot use the cache {name}: {error.strerror or error}")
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
    return _KINDS.get(code, CacheError)(f"{name} {meaning} ({error})")


def retried(attempt: Callable[[], Result]) -> Result:
    """What `attempt` gives. It runs again if another writer cuts it off."""
    for _ in range(_RETRIES):
        with suppress(Overtaken):
            return attempt()
    return attempt()


@contextmanager
def explained(name: str) -> Iterator[None]:
    damaged_values = TypeError, ValueError, AttributeError, ArithmeticError, KeyError
    try:
        yield
    except RequestError:
        raise
    except (sqlite3.Error, OSError, Damage, *damaged_values) as error:
        raise explain_failure(error, name) from error
