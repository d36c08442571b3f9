"""Pictures of where A's nonzeros lie."""

import struct
import zlib

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.integers import ceil_div
from autoptx.matrix.checks import Sparse

_TEXT_SIDE = 128  # dots
_IMAGE_SIDE = 512  # pixels
_INK = (0x1F, 0x5F, 0xA8)

# The bit of each dot of a Braille character, which is four dots high and two wide.
_BRAILLE_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])


def _densities(a: Matrix | Sparse, height: int, width: int) -> Matrix:
    """The share of nonzeros in each cell of `height` x `width` entries."""
    rows, columns = np.arange(0, a.shape[0], height), np.arange(0, a.shape[1], width)
    if isinstance(a, np.ndarray):
        counts = np.add.reduceat(np.add.reduceat(a != 0, rows, dtype=np.int16), columns, axis=1)
    else:
        down, across = a.nonzero()
        cells = down // height * len(columns) + across // width
        counts = np.bincount(cells, minlength=len(rows) * len(columns)).reshape(len(rows), -1)
    sizes = np.outer(np.diff(rows, append=a.shape[0]), np.diff(columns, append=a.shape[1]))
    return np.asarray(counts / sizes)


def _cell_side(a: Matrix | Sparse, cells: int) -> int:
    return ceil_div(max(a.shape), cells)


def braille_picture(a: Matrix | Sparse) -> tuple[list[str], str]:
    """Lines of text with a dot for each cell that holds a nonzero, and a caption."""
    side = _cell_side(a, _TEXT_SIDE)
    dots = _densities(a, side, side) > 0
    dots = np.pad(dots, ((0, -dots.shape[0] % 4), (0, -dots.shape[1] % 2)))
    codes = np.einsum("iajb,ab->ij", dots.reshape(len(dots) // 4, 4, -1, 2), _BRAILLE_BITS)
    lines = ["│" + "".join(chr(0x2800 + code) for code in row) + "│" for row in codes]
    edge = "─" * codes.shape[1]
    return [f"┌{edge}┐", *lines, f"└{edge}┘"], f"one dot is {side} x {side} entries"


def ascii_picture(a: Matrix | Sparse) -> tuple[list[str], str]:
    """Lines of ASCII, darker where A is denser, and a caption."""
    width = _cell_side(a, _TEXT_SIDE // 2)
    height = 2 * width if width > 1 else 1  # a character is about twice as high as it is wide
    shades = np.ceil(3 * _densities(a, height, width)).astype(int)
    lines = ["".join(".:+#"[shade] for shade in row) for row in shades]
    return lines, f"one character is {height} x {width} entries; '.' is all zero"


def png_picture(a: Matrix | Sparse) -> bytes:
    """An image that is transparent where A is zero."""
    side = _cell_side(a, _IMAGE_SIDE)
    density = _densities(a, side, side)
    # A lone nonzero must stay visible in a large cell.
    opacity = np.where(density > 0, 95 + 160 * density, 0).astype(np.uint8)
    height, width = opacity.shape
    scanlines = np.pad(opacity, ((0, 0), (1, 0)))  # each starts with filter type 0
    chunks = (
        (b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0)),  # 8-bit palette indices
        (b"PLTE", bytes(_INK) * 256),
        (b"tRNS", bytes(range(256))),
        (b"IDAT", zlib.compress(scanlines.tobytes())),
        (b"IEND", b""),
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )
