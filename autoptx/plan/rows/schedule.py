"""Shares out the bands of A among the warps that serve one tile of columns.

A warp has some *slots*. Each is a set of lanes that sums one band, or one part of a long band.
In a *round*, every slot takes a few entries; what a warp reads of A for a round is a *packet*.
Warp w's first packet is packet w, so that it can be read before anything else is known.

A band is split into 2^level parts. Bands are placed in order of falling level, so the parts of
each lie together, at a multiple of their number: in one warp, one block or one cluster.
"""

from dataclasses import dataclass

import numpy as np

from autoptx.integers import round_up
from autoptx.matrix.constant import Indices
from autoptx.plan.rows.structure import Bands, Structure, positions

# Bands are sorted by length only within a window. A short one keeps neighbours in one block.
_LOCAL_WINDOW_WARPS = 8
_SCATTERED_WINDOW = 4096


@dataclass(frozen=True)
class Sharing:
    """The choices that decide a schedule."""

    height: int  # rows in a band
    slots: int  # in a warp
    entries: int  # that a slot takes in a round
    rounds: int  # a band that needs more is split; 0 splits none
    warps: int  # in a block
    cluster: int
    reordered: bool

    @property
    def run(self) -> int:
        """How many consecutive entries of a split band go to one part. 1 coalesces reads of B."""
        return 1 if self.height == 1 else self.entries

    def levels(self, lengths: Indices) -> Indices:
        if not self.rounds:
            return np.zeros_like(lengths)
        parts = np.clip(
            -(-lengths // (self.rounds * self.entries)), 1, self.slots * self.warps * self.cluster
        )
        return np.frexp(parts - 1)[1].astype(np.int64)

    def rounds_of(self, lengths: Indices, levels: Indices, part: Indices | int = 0) -> Indices:
        """The rounds that one part of each band takes. Part 0 is the longest."""
        runs = -(-lengths // self.run)
        own_runs = (runs - part + (1 << levels) - 1) >> levels
        return np.asarray(-(-own_runs * self.run // self.entries))


class Schedule:
    """Where every band is summed. Making it takes time in proportion to the rows."""

    def __init__(self, structure: Structure, sharing: Sharing) -> None:
        self.sharing = sharing
        self.bands = structure.bands(sharing.height)
        self.lengths = np.diff(self.bands.starts)
        self.levels = sharing.levels(self.lengths)
        self.first_slots = self._place(structure)

        parts = 1 << self.levels
        used_warps = -(-int((self.first_slots + parts).max()) // sharing.slots)
        self.warps = round_up(used_warps, sharing.warps * sharing.cluster)
        self._band, part = np.repeat(np.arange(len(parts)), parts), positions(parts)
        self._slot = self.first_slots[self._band] + part

        self.slot_levels = self._by_slot(self.levels[self._band], 0)
        rounds = sharing.rounds_of(self.lengths[self._band], self.levels[self._band], part)
        self.warp_rounds = self._by_slot(rounds, 0).max(axis=1)
        later = np.maximum(self.warp_rounds - 1, 0)
        self.second_packets = self.warps + np.cumsum(later) - later
        self.packets = self.warps + int(later.sum())

        least, greatest = _column_ranges(self.bands, structure.k)
        lowest = self._by_slot(least[self._band], structure.k - 1).min(axis=1)
        highest = self._by_slot(greatest[self._band], 0).max(axis=1)
        self.first_columns = lowest  # of each warp; its entries are stored as offsets from this
        self.largest_offset = int((highest - lowest).max())

    @property
    def blocks(self) -> int:
        return self.warps // self.sharing.warps

    @property
    def most_parts(self) -> int:
        return 1 << int(self.levels.max())

    def blocks_with_more_parts(self, parts: int) -> int:
        """How many blocks have a band with more parts than a warp, or a block, has slots.

        These blocks come first.
        """
        slots = int(np.count_nonzero(1 << self.slot_levels > parts))
        return -(-slots // (self.sharing.slots * self.sharing.warps))

    def places(self) -> tuple[Indices, Indices]:
        """For every entry, its warp, and its flat index in an array [packet, slot, entry]."""
        sharing, levels = self.sharing, np.repeat(self.levels, self.lengths)
        turn, in_run = _divide(positions(self.lengths), sharing.run)
        slot = np.repeat(self.first_slots, self.lengths) + (turn & (1 << levels) - 1)
        warp, slot = _divide(slot, sharing.slots)
        round_, entry = _divide((turn >> levels) * sharing.run + in_run, sharing.entries)
        packet = np.where(round_ == 0, warp, self.second_packets[warp] + round_ - 1)
        return warp, (packet * sharing.slots + slot) * sharing.entries + entry

    def _place(self, structure: Structure) -> Indices:
        """The first slot of each band. Bands that fill several warps form a first window."""
        sharing, parts = self.sharing, 1 << self.levels
        ranks = structure.reordered_rows if sharing.reordered else np.arange(len(parts))
        is_local = sharing.reordered or structure.is_local
        size = _LOCAL_WINDOW_WARPS * sharing.slots if is_local else _SCATTERED_WINDOW
        windows = np.where(parts > sharing.slots, 0, 1 + ranks // size)
        rounds = sharing.rounds_of(self.lengths, self.levels)
        order = np.lexsort((ranks, -rounds, -self.levels, windows))
        spare = -np.bincount(windows, parts).astype(np.int64) % sharing.slots
        skipped = np.cumsum(spare) - spare  # since each window starts a new warp
        first_slots = np.empty_like(parts)
        first_slots[order] = np.cumsum(parts[order]) - parts[order]
        return np.asarray(first_slots + skipped[windows])

    def _by_slot(self, of_parts: Indices, idle: int) -> Indices:
        """An array [warp, slot] from a value for each part of each band."""
        values = np.full(self.warps * self.sharing.slots, idle)
        values[self._slot] = of_parts
        return values.reshape(self.warps, -1)


def _column_ranges(bands: Bands, k: int) -> tuple[Indices, Indices]:
    """The least and the greatest entry of each band. An empty band gives k - 1 and 0."""
    filled = np.flatnonzero(np.diff(bands.starts))
    least, greatest = (np.full(len(bands.starts) - 1, value) for value in (k - 1, 0))
    least[filled] = bands.columns[bands.starts[filled]]
    greatest[filled] = bands.columns[bands.starts[filled + 1] - 1]
    return least, greatest


def _divide(values: Indices, power_of_two: int) -> tuple[Indices, Indices]:
    """The quotient and the remainder, several times faster than `divmod`."""
    return values >> power_of_two.bit_length() - 1, values & power_of_two - 1
