"""The kernel that a lookup gives."""

import sqlite3
from functools import cached_property

from autoptx.lookup.baselines import StoredBaseline, nearest_baseline, read_baselines
from autoptx.lookup.choice import Lookup
from autoptx.lookup.entries import StoredEntry, check_entry, read_facts, read_packed, unpack
from autoptx.lookup.failures import explained
from autoptx.lookup.functions import HashedFunction
from autoptx.lookup.key import positive_count
from autoptx.lookup.launch import Launch
from autoptx.lookup.words import format_ranges


class TunedKernel:
    """A cached winner, and how well it fits the request that found it.

    `near_match` says that it was made for a matrix that differs by rounding, by `difference` of
    the largest entry. `in_range` says that n lies in `n_range`, the range that it was tuned for.
    `similar` says that it was tuned on `gpu`, another of the architecture that was asked for.
    `baseline` is `baseline_at(n)`, or None if no library was timed. `shape` is that of A, or (0, 0)
    for a function.
    """

    inaccurate = False  # an entry that is inaccurate is withdrawn, so no lookup gives it

    def __init__(
        self,
        db: sqlite3.Connection,
        found: StoredEntry,
        request: Lookup,
        difference: float,
        source: str,
    ) -> None:
        check_entry(db, found)
        facts = read_facts(found.kernel, found.generator)
        launch: Launch = facts["launch"]
        self.launch, self.entry, self.target = launch, launch.entry, launch.target
        self.args, self.block, self.shared_bytes = launch.args, launch.block, launch.shared_bytes
        self.max_n = launch.max_n
        self.candidate: str = facts["candidate"]
        self.algorithm: str = facts["algorithm"]
        self.families: tuple[str, ...] = facts["families"]
        self.generator = found.generator
        self.shape = (0, 0) if isinstance(request.a, HashedFunction) else request.a.shape
        self.options = request.options
        self.gpu, self.align, self.n_range = found.gpu, found.align, found.n_range
        self.similar = request.gpu not in (found.gpu, None)
        self.in_range = found.n_low <= request.n <= found.n_high
        self.near_match, self.difference = found.matrix != request.a.hash, difference
        self.timed_n, self.seconds = found.timed_n, found.seconds
        self.baselines = read_baselines(db, found.uid, found.timed_n)
        self.baseline = self.baseline_at(request.n or found.n_high)
        self._ptx, self._cubin = read_packed(db, found.ptx), read_packed(db, found.cubin)
        self._source = source

    @cached_property
    def ptx(self) -> str:
        with explained(self._source):
            return unpack(*self._ptx).decode()

    @cached_property
    def cubin(self) -> bytes:
        with explained(self._source):
            return unpack(*self._cubin)

    def grid(self, n: int, batch: int = 1) -> tuple[int, int, int]:
        return self.launch.grid(n, batch)

    def baseline_at(self, n: int) -> StoredBaseline | None:
        """The fastest library at the nearest size at which any was timed."""
        return nearest_baseline(self.baselines, positive_count("n", n))

    def __repr__(self) -> str:
        return f"<kernel {self.candidate} for {self.gpu.name}, n = {format_ranges([self.n_range])}>"
