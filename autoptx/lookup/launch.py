"""How a kernel is launched. This is the one home of the grid formula."""

from __future__ import annotations

from autoptx.lookup.errors import RequestError
from autoptx.lookup.hints import NamedTuple

MAX_BATCH = 65535


class Launch(NamedTuple):
    """All that a caller needs, besides the code, to launch a kernel."""

    entry: str
    target: str
    args: tuple[str, ...]
    block: tuple[int, int, int]
    shared_bytes: int
    tile_columns: int
    blocks_per_tile: int
    max_tiles: int
    max_n: int
    dependent_launch: bool

    def grid(self, n: int, batch: int = 1) -> tuple[int, int, int]:
        if not 0 <= n <= self.max_n:
            raise RequestError(f"n = {n} is outside this kernel's limits, 0 to {self.max_n}")
        if not 0 <= batch <= MAX_BATCH:
            raise RequestError(f"a batch of {batch} is outside the limits, 0 to {MAX_BATCH}")
        tiles = min(-(-n // self.tile_columns), self.max_tiles)
        return self.blocks_per_tile * tiles, batch, 1
