"""Writes and reads the rows of `blobs`, quickly even for a kernel of hundreds of megabytes."""

import hashlib
import sqlite3
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection

from autoptx.cache.connections import driver_connection
from autoptx.lookup.entries import read_packed, unpack

_SMALL = 1 << 20  # bytes; below this, the best compression takes no time to speak of
_PIECE = 2 << 20
_SAMPLE = 16 << 10
_STORED_RUN = 0xFFFF  # the most bytes in a block that is not compressed
_WORTH_COMPRESSING = 0.9  # a dense A barely shrinks, and every near match would have to inflate it
_WORTH_MATCHING = 0.8  # Huffman codes alone are several times as fast, and halve hexadecimal text
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"  # RFC 1950; and RFC 1951, an empty one


Content = bytes | memoryview


class Blob(NamedTuple):
    """A row of `blobs`. Its data is in `parts`, some of them views, as copies are slow."""

    digest: str
    size: int
    parts: list[Content]


def make_blob(content: Content) -> Blob:
    if len(content) < _SMALL:
        data = zlib.compress(content, 6)
        if len(data) > _WORTH_COMPRESSING * len(content):
            data = zlib.compress(content, 0)
        return Blob(_digest(content), len(content), [data])
    # zlib and hashlib release the interpreter's lock. The pieces join into one zlib stream.
    with ThreadPoolExecutor() as threads:
        digest, adler = threads.submit(_digest, content), threads.submit(zlib.adler32, content)
        pieces = threads.map(_compress_piece, _split(memoryview(content), _PIECE))
        end = _LAST_BLOCK + adler.result().to_bytes(4, "big")
        return Blob(digest.result(), len(content), [_ZLIB_HEADER, *chain(*pieces), end])


def add_blob(db: sqlite3.Connection, blob: Blob) -> None:
    """Store it, unless it is there already and undamaged. Binding the data would copy it twice."""
    values = blob.digest, blob.size, sum(map(len, blob.parts))
    query = (
        "SELECT rowid FROM blobs WHERE digest = ? AND size = ? AND typeof(data) = 'blob' "
        "AND length(data) = ?"
    )
    for (row,) in db.execute(query, values).fetchall():
        with db.blobopen("blobs", "data", row, readonly=True) as stored:
            if all(stored.read(len(part)) == bytes(part) for part in blob.parts):
                return
    insert = "INSERT OR REPLACE INTO blobs (digest, size, data) VALUES (?, ?, zeroblob(?))"
    row = db.execute(insert, values).lastrowid
    assert row is not None
    with db.blobopen("blobs", "data", row) as stored:
        for part in blob.parts:
            stored.write(part)


def read_blob(db: Connection, digest: str) -> bytes:
    return unpack(*read_packed(driver_connection(db), digest))


def _digest(content: Content) -> str:
    return hashlib.sha256(content).hexdigest()


def _split(view: memoryview, size: int) -> list[memoryview]:
    return [view[start : start + size] for start in range(0, len(view), size)]


def _compress_piece(piece: memoryview) -> list[Content]:
    """Compress by the quickest method that does well on a sample from the piece's middle."""
    sample = piece[len(piece) // 2 :][:_SAMPLE]
    matched, coded = len(_deflate(sample, 1)), len(_deflate(sample, 1, zlib.Z_HUFFMAN_ONLY))
    if min(matched, coded) > _WORTH_COMPRESSING * len(sample):
        return [part for run in _split(piece, _STORED_RUN) for part in (_stored_header(run), run)]
    if matched > _WORTH_MATCHING * coded:
        return [_deflate(piece, 1, zlib.Z_HUFFMAN_ONLY)]
    return [_deflate(piece, 1)]


def _stored_header(run: memoryview) -> bytes:
    """The header of a block that is not compressed (RFC 1951, 3.2.4)."""
    return struct.pack("<BHH", 0, len(run), len(run) ^ 0xFFFF)


def _deflate(piece: memoryview, level: int, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> bytes:
    """Deflate blocks that end on a whole byte, with none marked as the last."""
    compressor = zlib.compressobj(level, wbits=-zlib.MAX_WBITS, strategy=strategy)
    return compressor.compress(piece) + compressor.flush(zlib.Z_SYNC_FLUSH)
