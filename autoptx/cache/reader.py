"""Finds tuned kernels in an autoptx cache. Needs only the standard library."""

from __future__ import annotations

import hashlib
import json
import struct
from typing import NamedTuple

RUNTIME = "runtime"
MAX_BATCH = 65535

# A field at its default is left out of the key, so adding a field keeps the old keys valid.
KEY_DEFAULTS: dict[str, object] = {
    "dtype": "f64",
    "alpha": 1.0,
    "beta": 0.0,
    "layout": "row",
    "batch": False,
    "atomics": False,
    "single_kernel": False,
    "b_rows": (),
    "c_rows": (),
}


class Miss(LookupError):
    """The cache has no kernel for a request; the message says why."""


class Gpu(NamedTuple):
    """What tells one model of GPU from another."""

    name: str
    capability: tuple[int, int]
    sm_count: int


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
        tiles = min(-(-n // self.tile_columns), self.max_tiles)
        return self.blocks_per_tile * tiles, batch, 1


def matrix_hash(shape: tuple[int, int], values: bytes) -> str:
    """Hash A from its row-major little-endian doubles, in which no zero is negative."""
    return hashlib.sha256(struct.pack("<QQ", *shape) + values).hexdigest()


def options_key(**options: object) -> str:
    """The canonical text of everything but A that changes what a kernel computes."""
    changed = {name: value for name, value in options.items() if value != KEY_DEFAULTS[name]}
    return json.dumps(changed, sort_keys=True, separators=(",", ":"))
