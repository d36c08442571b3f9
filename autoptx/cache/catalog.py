"""Reads all that a cache holds, for tables, reports and upkeep. It never changes the file."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Self

from sqlalchemy import Connection, Engine, select

from autoptx.cache import schema
from autoptx.cache.blobs import read_blob
from autoptx.cache.connections import driver_connection, explained, make_engine
from autoptx.cache.functions import read_function
from autoptx.cache.matrices import read_matrix
from autoptx.cache.records import Entry, read_trials, same_key, select_entries
from autoptx.dtypes import Matrix
from autoptx.lookup.errors import CacheError, RequestError
from autoptx.lookup.failures import retried
from autoptx.lookup.file import snapshot
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.hints import Result
from autoptx.lookup.paths import FilePath, absolute_path, default_cache_path
from autoptx.lookup.ranges import subtract_ranges
from autoptx.matrix.checks import Sparse
from autoptx.options import make_problem
from autoptx.problem.computation import Computation
from autoptx.problem.function import Function
from autoptx.problem.kernel import PtxKernel
from autoptx.problem.results import Breadth, Ranges, Trial


class Catalog:
    """The cache at `path`, or the default one. A file that does not exist holds nothing.

    Each call is one transaction, and no file stays open between calls.
    """

    def __init__(self, path: FilePath | None = None) -> None:
        self.path = absolute_path(path or default_cache_path())

    def __enter__(self) -> Self:
        return self._read(lambda _: self)  # refuses a foreign or newer file before any work is done

    def __exit__(self, *_: object) -> None:
        pass

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one state of the cache."""
        with explained(self.path), self._read_engine.connect() as db:
            if not driver_connection(db).in_transaction:
                schema.metadata.create_all(db)  # the stand-in for a missing file
            yield db

    def entries(self, matrix: str = "") -> list[Entry]:
        """All entries by problem, GPU and n; or those whose matrix's hash starts with `matrix`."""
        chosen = schema.tunings.c.matrix.startswith(matrix, autoescape=True)
        return self._read(select_entries, chosen)

    def winners(self, problem: Computation, gpu: Gpu, align: int, ranges: Ranges) -> list[Entry]:
        """The entries that serve any n in `ranges`, in order of n."""
        found = self._read(select_entries, *same_key(problem.hash, problem.key, gpu, align))
        return [entry for entry in found if entry.overlaps(ranges)]

    def uncovered(
        self, problem: Computation, gpu: Gpu, align: int, ranges: Ranges, breadth: Breadth
    ) -> Ranges:
        """The parts of `ranges` that no winner of so wide a search serves."""
        found = self.winners(problem, gpu, align, ranges)
        done = [one.n_range for one in found if one.breadth.covers(breadth) and not one.withdrawn]
        left = subtract_ranges(ranges, done)
        # Filling the gaps apart would put several kernels where one was promised.
        if problem.single_kernel and (left or len({entry.candidate for entry in found}) > 1):
            return tuple(ranges)
        return left

    def trials(self, entries: Iterable[Entry]) -> list[Trial]:
        """Every trial of the tunings that chose `entries`."""
        return self._read(read_trials, {entry.tuning for entry in entries})

    def matrix(self, matrix_hash: str) -> Matrix | Sparse:
        with self.reading() as db:
            if not db.scalar(select(schema.tunings.c.id).filter_by(matrix=matrix_hash)):
                raise CacheError(f"{self.path} has no matrix {matrix_hash!s:.12}")
            return read_matrix(db, matrix_hash)

    def function(self, function_hash: str) -> Function:
        return self._read(read_function, function_hash)

    def problem(self, entry: Entry) -> Computation:
        """What an entry computes."""
        if entry.is_function:
            return self.function(entry.matrix)
        return make_problem(self.matrix(entry.matrix), **entry.options)

    def code(self, entry: Entry) -> tuple[PtxKernel, bytes]:
        """An entry's kernel and its cubin."""
        with self.reading() as db:
            row = db.execute(select(schema.entries).where(schema.entries.c.id == entry.id)).first()
            if row is None:
                raise CacheError(f"entry {entry.id} is no longer in {self.path}")
            ptx, cubin = read_blob(db, row.ptx).decode(), read_blob(db, row.cubin)
        facts = entry.launch, entry.arithmetic, entry.k_parts, entry.algorithm
        return PtxKernel(entry.candidate, entry.families, ptx, *facts), cubin

    def _read(self, read: Callable[..., Result], *arguments: object) -> Result:
        def attempt() -> Result:
            with self.reading() as db:
                return read(db, *arguments)

        return retried(attempt)

    @cached_property
    def _read_engine(self) -> Engine:
        return make_engine(
            lambda: (
                snapshot(self.path, self.path) or sqlite3.connect(":memory:", isolation_level=None)
            )
        )


def existing(path: FilePath) -> Catalog:
    with Catalog(path) as catalog:
        if not os.path.exists(catalog.path):
            raise RequestError(f"there is no cache at {catalog.path}")
        return catalog
