"""Opens a cache's file for reading."""

import errno
import os
import sqlite3
from contextlib import closing

from autoptx.lookup.errors import CacheError

APPLICATION_ID = int.from_bytes(b"APTX", "big")
FORMAT_VERSION = 1
WAIT_SECONDS = 120  # for another process's lock
UNLOCKED = "nolock=1" + "&vfs=unix-none" * (os.name == "posix")  # `nolock` alone still tests locks


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone())


def has_format(db: sqlite3.Connection, name: str, size: int) -> bool:
    """Whether a file of `size` bytes holds a cache, not nothing. Anything else is an error."""
    application, version = (
        db.execute(f"PRAGMA {field}").fetchone()[0] for field in ("application_id", "user_version")
    )
    if application != APPLICATION_ID:
        if size:
            raise CacheError(f"{name} is not an autoptx cache, and was left as it is")
        return False
    if version != FORMAT_VERSION:
        raise CacheError(
            f"{name} has cache format {version}, newer than the format {FORMAT_VERSION} that "
            "this autoptx knows: upgrade autoptx"
            if version > FORMAT_VERSION
            else f"{name} is damaged: it claims cache format {version}"
        )
    return True


def file_uri(path: str, separator: str = os.sep) -> str:
    """An absolute path as SQLite wants it: `file:///C:/x` for Windows's `C:\\x`."""
    escaped = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    return "file:///" + escaped.replace(separator, "/").removeprefix("/")


def connect(path: str, flags: str, timeout: float = WAIT_SECONDS) -> sqlite3.Connection:
    """Open the file at the absolute `path` with the query string `flags`."""
    if os.path.isdir(path):
        raise CacheError(f"{path} is a directory, not a cache file")
    return sqlite3.connect(f"{file_uri(path)}?{flags}", timeout, isolation_level=None, uri=True)


_devices_with_locks: set[int] = set()


def lacks_locks(error: BaseException, path: str) -> bool:
    """Whether SQLite raised `error` because the file system of `path` has no locks at all."""
    code = getattr(error, "sqlite_errorname", "")
    if code in ("SQLITE_IOERR_LOCK", "SQLITE_IOERR_RDLOCK"):  # as on Lustre mounted without flock
        return True
    if code != "SQLITE_BUSY" or os.name != "posix":
        return False
    # SQLite also says "busy" on NFS with no lock daemon, so try a byte that it never locks.
    import fcntl

    if (device := os.stat(path).st_dev) in _devices_with_locks:
        return False
    file = os.open(path, os.O_RDONLY)
    try:
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)
        fcntl.lockf(file, fcntl.LOCK_UN, 1)
    except OSError as failure:
        if failure.errno == errno.ENOLCK:
            os.close(file)
            return True
    # The file stays open, since closing it would drop the locks that other threads hold on it.
    _devices_with_locks.add(device)
    return False


def snapshot(source: str | bytes, name: str) -> sqlite3.Connection | None:
    """A read transaction on the cache in a file or in bytes, or None if it holds nothing yet."""
    # Nobody changes an exported cache, so a thousand readers need not queue for locks on it.
    try:
        locks = isinstance(source, str) and bool(os.stat(source).st_mode & 0o222)
    except FileNotFoundError:
        return None
    waiting = False  # only once it is known that there is a lock to wait for
    while source:
        if isinstance(source, str):
            flags = "mode=ro" if locks else f"mode=ro&{UNLOCKED}"
            # The size comes first: another writer may put a full cache in an empty one's place.
            size = os.path.getsize(source)
            db = connect(source, flags, WAIT_SECONDS * waiting)
        else:
            size, db = len(source), _load(source)
        try:
            db.execute("BEGIN")
            pages = db.execute("PRAGMA page_count").fetchone()[0]
            if isinstance(source, str) and not pages:  # a first write may have been rolled back
                size = min(size, os.path.getsize(source))
            if has_format(db, name, size or pages):
                return db
            source = b""
        except BaseException as error:
            db.close()
            code = getattr(error, "sqlite_errorname", "")
            if code == "SQLITE_READONLY_ROLLBACK":
                source = _roll_back_a_copy(os.fsdecode(source))
            elif locks and lacks_locks(error, os.fsdecode(source)):
                locks = False
            elif code == "SQLITE_BUSY" and not waiting:
                waiting = True
            else:
                raise
        db.close()
    return None


def _load(content: bytes) -> sqlite3.Connection:
    """A database in memory, from the bytes of its file."""
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    if hasattr(db, "deserialize"):  # most builds of SQLite before 3.36 lack it
        db.deserialize(content)
        return db
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        with open(copy := os.path.join(folder, "cache"), "wb") as file:
            file.write(content)
        with closing(connect(copy, f"mode=ro&{UNLOCKED}")) as stored:
            stored.backup(db)
    return db


def _roll_back_a_copy(path: str) -> str | bytes:
    """The cache as it was before a writer died, or its path if another writer has mended it."""
    import shutil
    import tempfile

    journal = os.path.realpath(path) + "-journal"
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, "cache")
        try:
            before = os.stat(journal).st_mtime_ns
            shutil.copyfile(journal, copy + "-journal")
            shutil.copyfile(path, copy)
            if os.stat(journal).st_mtime_ns != before:
                return path
        except FileNotFoundError:
            return path
        with closing(connect(copy, f"mode=rw&{UNLOCKED}")) as db:
            db.execute("PRAGMA schema_version")  # the first read rolls back
        with open(copy, "rb") as file:
            return file.read()
