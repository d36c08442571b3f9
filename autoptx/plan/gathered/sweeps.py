"""How a block's threads share out a tile that moves between global and shared memory."""

from math import gcd

from autoptx.integers import ceil_div

_MOST_UNROLLED_COPIES = 8
_ELEMENTS_PER_ITEM = 4


class Sweep:
    """How `threads` threads cover `rows` rows of `pieces` pieces: so many across, so many down."""

    def __init__(self, threads: int, rows: int, pieces: int) -> None:
        self.rows, self.across = rows, gcd(threads, pieces)
        self.down = threads // self.across
        self.offsets = range(0, pieces, self.across)  # of one thread's pieces, from its first
        trips = ceil_div(rows, self.down)
        self.unroll = ceil_div(trips, ceil_div(trips * len(self.offsets), _MOST_UNROLLED_COPIES))


class Turn:
    """How `threads` threads cover a column-major tile, an item being a few elements of one row."""

    def __init__(self, threads: int, rows: int, vectors: int, columns: int) -> None:
        self.threads, self.rows = threads, rows
        # The vectors that an item has an element of, from its first.
        self.offsets = range(0, vectors, vectors // _ELEMENTS_PER_ITEM)
        self.items = rows * vectors * columns // _ELEMENTS_PER_ITEM
