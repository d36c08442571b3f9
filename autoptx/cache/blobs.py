"""Makes the rows of `blobs`, quickly even for the hundreds of megabytes of a large kernel."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from autoptx.cache.reader import checksum

_SMALL = 1 << 20  # bytes; below this, the best compression takes no time to speak of
_PIECE = 2 << 20
_SAMPLE = 16 << 10
_WORTH_COMPRESSING = 0.9  # a dense A barely shrinks, and every near match would have to inflate it
_WORTH_MATCHING = 0.8  # Huffman codes alone are several times as fast, and halve hexadecimal text
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"  # RFC 1950; and RFC 1951, an empty one


class Blob(NamedTuple):
    digest: str
    size: int
    data: bytes


def make_blob(content: bytes) -> Blob:
    if len(content) < _SMALL:
        data = zlib.compress(content, 6)
        if len(data) > _WORTH_COMPRESSING * len(content):
            data = zlib.compress(content, 0)
        return Blob(checksum(content), len(content), data)
    # zlib and hashlib release the interpreter's lock. The pieces join into one zlib stream.
    view = memoryview(content)
    with ThreadPoolExecutor() as threads:
        digest, adler = threads.submit(checksum, content), threads.submit(zlib.adler32, content)
        starts = range(0, len(content), _PIECE)
        pieces = threads.map(_compress_piece, (view[start : start + _PIECE] for start in starts))
        data = b"".join([_ZLIB_HEADER, *pieces, _LAST_BLOCK, adler.result().to_bytes(4, "big")])
    return Blob(digest.result(), len(content), data)


def _compress_piece(piece: memoryview) -> bytes:
    """By the quickest method that does well on a sample from its middle."""
    sample = piece[len(piece) // 2 :][:_SAMPLE]
    matched, coded = len(_deflate(sample, 1)), len(_deflate(sample, 1, zlib.Z_HUFFMAN_ONLY))
    if min(matched, coded) > _WORTH_COMPRESSING * len(sample):
        return _deflate(piece, 0)
    if matched > _WORTH_MATCHING * coded:
        return _deflate(piece, 1, zlib.Z_HUFFMAN_ONLY)
    return _deflate(piece, 1)


def _deflate(piece: memoryview, level: int, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> bytes:
    """Deflate blocks that end on a whole byte, with none marked as the last."""
    compressor = zlib.compressobj(level, wbits=-zlib.MAX_WBITS, strategy=strategy)
    return compressor.compress(piece) + compressor.flush(zlib.Z_SYNC_FLUSH)
