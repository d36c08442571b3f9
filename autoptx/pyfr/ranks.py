"""Lets many MPI ranks tune while only the first one opens the cache.

File locks cannot be trusted on a cluster's file systems. So every other rank works on a private
copy of the cache, and sends what it tunes to the first, which stores it. A rank may meet a miss
that no other does, so only the start and the end are collective, and sending never blocks.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from autoptx.cache.connections import explained
from autoptx.cache.store import Store
from autoptx.lookup.file import snapshot
from autoptx.problem.results import Tuning

_WRITER = 0


class RankCache:
    """`path` is the cache that this rank reads and tunes into. All ranks make one together."""

    def __init__(self, path: str, world: Any) -> None:
        self.path = path
        self._comm = world.Dup()  # keeps these messages apart from the solver's
        self._is_writer = self._comm.rank == _WRITER
        self._sends: list[Any] = []
        self._received = 0
        self._folder = TemporaryDirectory(prefix="autoptx-")
        copy = Path(self._folder.name, "cache.sqlite")
        content = self._comm.bcast(_read_whole(path, copy) if self._is_writer else None, _WRITER)
        if not self._is_writer:
            self.path = str(copy)
            if content:
                copy.write_bytes(content)

    def share(self, tuning: Tuning, label: str) -> None:
        """Send the writer a result that is already in this rank's own cache."""
        if not self._is_writer:
            self._sends.append(self._comm.isend((tuning, label), _WRITER))

    def store_arrivals(self) -> None:
        """On the writer, store the results that have come so far."""
        while self._is_writer and self._comm.iprobe():
            self._store_next()

    def close(self) -> None:
        """Wait until every result is stored. All ranks call this together."""
        sent = self._comm.reduce(len(self._sends), root=_WRITER)
        while self._is_writer and self._received < sent:
            self._store_next()
        for send in self._sends:
            send.wait()
        self._comm.Free()
        self._folder.cleanup()

    def _store_next(self) -> None:
        tuning, label = self._comm.recv()
        Store(self.path).save(tuning, label)
        self._received += 1


def _read_whole(path: str, scratch: Path) -> bytes:
    """The cache's bytes as of one moment, even if another job is writing to it."""
    with explained(path):
        source = snapshot(path, path)
        if source is None:
            return b""
        with closing(source), closing(sqlite3.connect(scratch)) as copy:
            source.backup(copy)
    content = scratch.read_bytes()
    scratch.unlink()
    return content
