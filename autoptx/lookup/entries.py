"""Reads stored entries, and checks them against their checksums."""

from __future__ import annotations

import hashlib
import sqlite3
import zlib
from collections.abc import Iterable

from autoptx.lookup.errors import Damage
from autoptx.lookup.file import has_table
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.hints import Any, NamedTuple
from autoptx.lookup.launch import Launch


class StoredEntry(NamedTuple):
    """A row of `entries`, with some columns of its tuning and its matrix."""

    id: int
    gpu: Gpu
    matrix: str
    options: str
    align: int
    n_low: int
    n_high: int
    kernel: str
    ptx: str
    cubin: str
    checksum: str
    generator: int
    uid: str
    timed_n: int
    seconds: float
    m: int
    k: int
    nnz: int

    @property
    def n_range(self) -> tuple[int, int]:
        return self.n_low, self.n_high

    def distance(self, n: int) -> float:
        """The factor between n and the range: 1 inside it."""
        return max(self.n_low / n, n / self.n_high, 1)


def stored_gpus(db: sqlite3.Connection) -> dict[int, Gpu]:
    rows = db.execute("SELECT id, name, major, minor, sm_count FROM gpus ORDER BY name, sm_count")
    return {number: Gpu(name, (major, minor), sms) for number, name, major, minor, sms in rows}


def stored_entries(
    db: sqlite3.Connection, gpus: dict[int, Gpu], matrices: Iterable[str]
) -> list[StoredEntry]:
    """The entries of the matrices that have these hashes."""
    query = (
        f"SELECT entries.{', '.join(StoredEntry._fields)} FROM tunings "
        "JOIN entries ON tuning = tunings.id LEFT JOIN matrices ON hash = matrix WHERE matrix = ?"
    )
    entries = []
    for matrix in matrices:
        for number, gpu, *rest in db.execute(query, (matrix,)):
            entry = StoredEntry._make((number, gpus.get(gpu), *rest))
            possible = all(isinstance(n, int) and n > 0 for n in (entry.align, *entry.n_range))
            if not (possible and entry.gpu and isinstance(entry.options, str)):
                raise Damage(f"entry {number} makes no sense")
            entries.append(entry)
    return entries


def check_entry(db: sqlite3.Connection, entry: StoredEntry) -> None:
    """Raise `Damage` unless an entry has its checksum, and its seal if it was given one."""
    if entry.checksum != checksum(
        entry.matrix, entry.options, entry.kernel, entry.ptx, entry.cubin
    ):
        raise Damage(f"entry {entry.id}: it fails its checksum")
    if has_table(db, "seals"):
        seal = make_seal(entry.checksum, *entry.n_range, entry.align, entry.generator, entry.gpu)
        query = "SELECT 1 FROM seals WHERE entry = ? AND seal != ?"
        if db.execute(query, (entry.id, seal)).fetchone():
            raise Damage(f"entry {entry.id}: it fails the checksum of its range and GPU")


def checksum(*parts: bytes | str) -> str:
    """The SHA-256 of `parts`, with a newline between them."""
    encoded = (part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(b"\n".join(encoded)).hexdigest()


def make_seal(
    entry_checksum: str, n_low: int, n_high: int, align: int, generator: int, gpu: Gpu
) -> str:
    """The checksum that ties an entry's code to the requests that it serves."""
    fields = entry_checksum, n_low, n_high, align, generator, gpu.name, *gpu.capability
    return checksum(*map(str, (*fields, gpu.sm_count)))


def read_packed(db: sqlite3.Connection, digest: str) -> tuple[str, int, bytes]:
    """A row of `blobs`, as `unpack` takes it."""
    for size, data in db.execute("SELECT size, data FROM blobs WHERE digest = ?", (digest,)):
        return digest, size, data
    raise Damage(f"stored data {digest!s:.12} is missing")


def unpack(digest: str, size: int, data: bytes) -> bytes:
    """The content of a row of `blobs`, checked against its digest."""
    try:
        content = zlib.decompressobj().decompress(data, size + 1)
        if checksum(content) == digest:
            return content
    except (zlib.error, TypeError, ValueError, OverflowError):
        pass
    raise Damage(f"stored data {digest!s:.12} fails its checksum")


def read_facts(text: str, generator: int) -> dict[str, Any]:
    """The lines `name=value` of an entry's `kernel`, and the `launch` that they describe."""
    facts: dict[str, Any] = dict(line.split("=", 1) for line in text.split("\n"))
    for name in ("families", "args", "block"):
        facts[name] = tuple(map(int if name == "block" else str, facts[name].split()))
    for name in (
        "k_parts",
        "shared_bytes",
        "tile_columns",
        "blocks_per_tile",
        "max_tiles",
        "max_n",
    ):
        facts[name] = int(facts[name])
    facts.setdefault("algorithm", "gathered")  # the only one that 0.1.0 had
    # Generator 1 claimed it, but ptxas may have moved a read of B above the wait.
    facts["dependent_launch"] = facts["dependent_launch"] == "1" and generator > 1
    return facts | {"launch": Launch(*(facts[name] for name in Launch._fields))}
