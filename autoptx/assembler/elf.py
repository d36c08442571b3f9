"""Lengthens an array in a cubin, which is a little-endian ELF64 file, by the rules of ELF."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def _record(length: int, **fields: tuple[str, int]) -> np.dtype[Any]:
    """The fields that matter here, each with its type and offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": length}
    )


_HEADER = _record(64, phoff=("<i8", 32), shoff=("<i8", 40), phnum=("<u2", 56), shnum=("<u2", 60))
_SEGMENT = _record(56, offset=("<i8", 8), filesz=("<i8", 32), memsz=("<i8", 40))
_SECTION = _record(64, type=("<u4", 4), offset=("<i8", 24), size=("<i8", 32))
_SYMBOL = _record(24, shndx=("<u2", 6), value=("<i8", 8), size=("<i8", 16))
_NOBITS = 8
_SYMBOL_TABLES = 2, 0x70000085  # SHT_SYMTAB, and the second one that cubins have from sm_100


def make_room(cubin: bytearray, insertions: dict[int, int]) -> None:
    """Change every offset and size to what it will be once bytes have been inserted.

    `insertions` maps an offset inside an array to a count of bytes, which must be a multiple of
    every alignment in the file.
    """

    def added_before(offsets: NDArray[Any]) -> Any:
        return sum(count * (offsets > at) for at, count in insertions.items())

    def added_within(starts: NDArray[Any], sizes: NDArray[Any]) -> Any:
        return added_before(starts + sizes) - added_before(starts)

    header = np.frombuffer(cubin, _HEADER, 1)
    segments = np.frombuffer(cubin, _SEGMENT, header["phnum"][0], header["phoff"][0])
    sections = np.frombuffer(cubin, _SECTION, header["shnum"][0], header["shoff"][0])
    for table in sections[np.isin(sections["type"], _SYMBOL_TABLES)]:
        symbols = np.frombuffer(cubin, _SYMBOL, table["size"] // _SYMBOL.itemsize, table["offset"])
        homes = sections[symbols["shndx"] * (symbols["shndx"] < len(sections))]
        is_in_file = homes["type"] != _NOBITS
        starts = homes["offset"] + symbols["value"]
        symbols["size"] += is_in_file * added_within(starts, symbols["size"])
        symbols["value"] += is_in_file * added_within(homes["offset"], symbols["value"])
    is_in_file = sections["type"] != _NOBITS
    sections["size"] += is_in_file * added_within(sections["offset"], sections["size"])
    added = added_within(segments["offset"], segments["filesz"])
    segments["filesz"] += added
    segments["memsz"] += added
    for offsets in (sections["offset"], segments["offset"], header["phoff"], header["shoff"]):
        offsets += added_before(offsets)
