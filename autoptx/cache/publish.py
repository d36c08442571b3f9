"""Replaces a file in one rename, one writer at a time, with no help from file locks.

The lock is the directory `NAME-lock`, and its holder's draft of the new file lies inside it. To
break the lock is to remove that draft. A holder that was wrongly taken for dead then has nothing
to rename, so it fails, and cannot overwrite the work of the next one.
"""

import os
import random
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from platform import node

from autoptx.lookup.entries import checksum
from autoptx.lookup.errors import CacheError, Overtaken
from autoptx.lookup.file import WAIT_SECONDS
from autoptx.lookup.paths import make_folder

IDLE_SECONDS = 60  # a waiter breaks a lock whose draft it has seen unchanged for this long
_ABANDONED_SECONDS = 3600  # by a file's date, so with room for machines whose clocks differ
_DRAFT_NAME = re.compile(r"(?P<host>\w+)\.(?P<pid>\d{1,9})\.\w+\.partial")
# The first bytes of SQLite's rollback journal and write-ahead log.
_JOURNAL_STARTS = {"-journal": b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7", "-wal": b"\x37\x7f\x06"}


@contextmanager
def replacing(path: str, mode: int | None = None) -> Iterator[str]:
    """An empty file that takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))  # a symbolic link must go on leading to the cache
    if target.exists() and not target.is_file():
        raise CacheError(f"{path} is {'a directory' if target.is_dir() else 'not a regular file'}")
    make_folder(str(target.parent))
    clear_leftovers(path)
    draft = _take_lock(target)
    try:
        yield str(draft)
        if not draft.exists():
            raise FileNotFoundError(draft)  # before `publish` touches another writer's journal
        publish(draft, target, mode)
    except Exception as error:
        if draft.exists():
            raise
        raise Overtaken(
            f"another writer took {path} over while this one was idle, so this change was not "
            "stored; run the command again"
        ) from error
    finally:
        _release(draft)


def publish(draft: Path, target: Path, mode: int | None = None) -> None:
    """Rename `draft` to `target`, which keeps its owner and group, and by default its mode."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        old = target.stat()
        mode = stat.S_IMODE(old.st_mode) if mode is None else mode
        if os.name == "posix":
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # only root may give a file away
                    os.chown(draft, owner, group)
    if mode is not None:
        with suppress(PermissionError):  # some file systems have no modes
            draft.chmod(mode)
    # SQLite would play a killed writer's journal back into whatever file next has the name.
    for suffix, start in _JOURNAL_STARTS.items():
        if first_bytes(f"{target}{suffix}", len(start)) == start:
            os.remove(f"{target}{suffix}")
    draft.replace(target)


def first_bytes(path: str | Path, count: int) -> bytes:
    """The start of a regular file, or nothing if there is none that can be read."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(count)
    return b""


def clear_leftovers(path: str) -> None:
    """Remove the draft and the lock that a killed writer left beside the cache at `path`."""
    target = Path(os.path.realpath(path))
    for draft in _drafts(_lock_of(target)):
        if _writer_is_dead(draft) or _is_old(draft):
            _release(draft)


def remove_abandoned(folder: Path, pattern: str) -> None:
    """Remove the files whose names match `pattern`, and that nobody has written to for an hour."""
    with suppress(OSError):
        for name in filter(re.compile(pattern).fullmatch, os.listdir(folder)):
            if _is_old(folder / name):
                with suppress(OSError):
                    os.remove(folder / name)


def _take_lock(target: Path) -> Path:
    """Wait until the lock is ours, and return our draft in it."""
    lock = _lock_of(target)
    draft = lock / f"{_host()}.{os.getpid()}.{os.urandom(8).hex()}.partial"
    deadline = time.monotonic() + WAIT_SECONDS
    first_seen: dict[tuple[Path, int], float] = {}
    while not _try_lock(draft):
        now = time.monotonic()
        for other in _drafts(lock):
            with suppress(OSError):
                since = first_seen.setdefault((other, other.stat().st_mtime_ns), now)
                if _writer_is_dead(other) or now - since > IDLE_SECONDS:
                    _release(other)
        with suppress(OSError):
            lock.rmdir()  # works only if it holds no draft
        if now > deadline:
            raise CacheError(
                f"{target} stayed locked by another process for {WAIT_SECONDS} s; if "
                f"nothing is writing to it, remove {lock}"
            )
        time.sleep(random.uniform(0.005, 0.1))
    return draft


def _try_lock(draft: Path) -> bool:
    lock = draft.parent
    try:
        lock.mkdir()
    except FileExistsError:
        return False
    with suppress(OSError):  # whoever may write to the folder may break the lock
        lock.chmod(stat.S_IMODE(lock.parent.stat().st_mode))
    # A waiter may remove the directory while it is empty, and another writer may make it again.
    with suppress(FileNotFoundError):
        draft.touch(0o644)
        if _drafts(lock) == [draft]:
            return True
    _release(draft)
    return False


def _release(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink(missing_ok=True)
        draft.parent.rmdir()


def _lock_of(target: Path) -> Path:
    return target.with_name(f"{target.name}-lock")


def _drafts(lock: Path) -> list[Path]:
    try:
        return [lock / name for name in os.listdir(lock) if _DRAFT_NAME.fullmatch(name)]
    except OSError:
        return []


def _host() -> str:
    return checksum(os.fsencode(node()))[:12]


def _writer_is_dead(draft: Path) -> bool:
    """Whether the writer's process is known to be gone, as it can be only on this machine."""
    host, pid, *_ = draft.name.split(".")
    if host == _host() and os.name == "posix":
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _is_old(file: Path) -> bool:
    try:
        return time.time() - file.lstat().st_mtime > _ABANDONED_SECONDS
    except OSError:
        return False
