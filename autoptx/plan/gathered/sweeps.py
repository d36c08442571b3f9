"""How a block's threads share out a tile that moves between global and shared memory."""

from dataclasses import dataclass
from math import gcd

from autoptx.integers import ceil_div

_MOST_UNROLLED_COPIES = 8
_ELEMENTS_PER_ITEM = 4


@dataclass(frozen=True)
class Sweep:
    """How `threads` threads cover `rows` rows of `pieces` pieces: so many across, so many down."""

    threads: int
    rows: int
    pieces: int

    @property
    def across(self) -> int:
        return gcd(self.threads, self.pieces)

    @property
    def down(self) -> int:
        return self.threads // self.across

    @property
    def offsets(self) -> range:
        """The pieces of a row that one thread has, from its first."""
        return range(0, self.pieces, self.across)

    @property
    def unroll(self) -> int:
        trips = ceil_div(self.rows, self.down)
        return ceil_div(trips, ceil_div(trips * len(self.offsets), _MOST_UNROLLED_COPIES))


@dataclass(frozen=True)
class Turn:
    """How `threads` threads cover a column-major tile, an item being a few elements of one row."""

    threads: int
    rows: int
    vectors: int
    columns: int

    @property
    def offsets(self) -> range:
        """The vectors that an item has an element of, from its first."""
        return range(0, self.vectors, self.vectors // _ELEMENTS_PER_ITEM)

    @property
    def items(self) -> int:
        return self.rows * self.vectors * self.columns // _ELEMENTS_PER_ITEM
