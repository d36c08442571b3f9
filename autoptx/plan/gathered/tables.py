"""The tables that a kernel carries: fragments of A, and lists of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Matrix
from autoptx.matrix.sparse24 import compress, split_conforming
from autoptx.plan.gathered.geometry import PACKET_BYTES
from autoptx.plan.gathered.resources import Resources
from autoptx.plan.ops import ReadA, RegisterFile, Rows
from autoptx.plan.units.base import Fragment
from autoptx.plan.units.tensor import TensorUnit
from autoptx.problem.tables import Table

NO_ROW = 0xFFFF


class IndexTable:
    """The 16-bit table `indices`."""

    def __init__(self) -> None:
        self.values: list[int] = []
        self._known: dict[tuple[int, ...], int] = {}

    @property
    def table(self) -> Table:
        return Table.of("indices", np.array(self.values, np.uint16))

    def add(self, values: Iterable[int]) -> int:
        """The byte offset at which `values` are to be found."""
        run = tuple(values)
        if run not in self._known:
            self._known[run] = 2 * len(self.values)
            self.values += run
        return self._known[run]

    def rows(self, values: Sequence[int], operand: str, choices: int) -> Rows:
        """Rows chosen by lane. Up to four fit an instruction; more need the table."""
        rows = Rows(tuple(values), f"%{operand}_row", choices, is_of_c=operand == "c")
        if choices <= 4 or rows.stride is not None:
            return rows
        offset = self.add([*values, *[values[0]] * (choices - len(values))])
        return replace(rows, table=f"%{operand}_picks+{offset}")


@dataclass
class Packet:
    """Sixteen bytes for each lane, indexed [lane, word], and the op that reads them."""

    words: NDArray[Any]
    read: ReadA
    filled: int = 0


class FragmentStream:
    """Packs the tiles of one warp into packets, in the order of their use."""

    def __init__(self, unit: TensorUnit) -> None:
        self.unit = unit
        self.file = RegisterFile("%a")
        self.packets: list[Packet] = []
        self._open: dict[str, Packet] = {}
        self._selector = 0

    def add(self, tile: Matrix) -> list[Fragment]:
        """One fragment, or two for a tile that is too full for the sparse instruction."""
        mma = self.unit.instruction
        if self.unit.uses_wgmma:
            words = self.unit.words(tile)
            self.packets.append(Packet(words, ReadA(())))
            return [Fragment((), bool(words[:, 1].any()), home=self.packets[-1].read)]
        if not mma.sparse:
            return [self._fragment(tile, None)]
        parts = (compress(part, mma.cell) for part in split_conforming(tile, mma.cell))
        return [self._fragment(values, self._metadata(nibbles)) for values, nibbles in parts]

    def _fragment(self, tile: Matrix, metadata: tuple[str, int] | None) -> Fragment:
        words = self.unit.words(tile)
        has_low = bool(words[len(words) // 2 :].any())
        return Fragment([self._place("values", word) for word in words], has_low, metadata)

    def _metadata(self, nibbles: NDArray[np.uint32]) -> tuple[str, int]:
        mma, selector = self.unit.instruction, self._selector
        self._selector = (selector + 1) % mma.selectors
        if selector == 0:
            self._place("metadata", np.zeros(32, dtype=np.uint32))
        packet = self._open["metadata"]
        lane, bit = mma.metadata_places(selector)
        np.bitwise_or.at(packet.words[:, packet.filled - 1], lane, nibbles << bit.astype(np.uint32))
        return packet.read.registers[packet.filled - 1], selector

    def _place(self, kind: str, word: NDArray[Any]) -> str:
        capacity = 16 // self.unit.word_size
        if kind not in self._open or self._open[kind].filled == capacity:
            empty = np.zeros((32, capacity), dtype=word.dtype)
            self._open[kind] = Packet(empty, ReadA(self.file.take(capacity)))
            self.packets.append(self._open[kind])
        packet = self._open[kind]
        packet.words[:, packet.filled] = word
        packet.filled += 1
        return packet.read.registers[packet.filled - 1]


@dataclass(frozen=True)
class FragmentTable:
    """The table `fragments`: what each warp keeps in registers, what each block copies to shared
    memory, and the rest."""

    data: bytes
    register_packets: int = 0
    shared_packets: int = 0
    shared_at: int = 0

    @property
    def table(self) -> Table:
        return Table.of("fragments", np.frombuffer(self.data, np.uint64), alignment=16)

    def resident_registers(self, word_size: int) -> list[list[str]]:
        """The packets that stay in registers: the first of every warp."""
        file = RegisterFile("%a")
        return [file.take(16 // word_size) for _ in range(self.register_packets)]


def house_packets(
    resources: Resources, blocks: Sequence[Sequence[Sequence[Packet]]]
) -> FragmentTable:
    """Give a home to the packets of each warp of each block. Equal packets share one."""
    warps = [packets for block in blocks for packets in block]
    resident = min(resources.register_packets, max(map(len, warps)))
    size = next((packets[0].words.nbytes for packets in warps if packets), PACKET_BYTES)
    table: list[bytes] = []
    for packets in warps:
        for packet in packets[:resident]:
            packet.read.home = "registers"
        table += _padded([packet.words.tobytes() for packet in packets[:resident]], resident, size)
    shared_at = len(table) * size

    distinct = [_distinct(packets[resident:] for packets in block) for block in blocks]
    shared = min(resources.shared_capacity * PACKET_BYTES // size, max(map(len, distinct)))
    homeless: list[tuple[bytes, list[ReadA]]] = []
    for readers in distinct:
        # Spreading the overflow evenly keeps any one warp from waiting on all of it.
        contents = list(readers)
        kept = min(shared, len(contents))
        chosen = [contents[index * len(contents) // kept] for index in range(kept)]
        for index, content in enumerate(chosen):
            _point(readers.pop(content), "shared", index * size)
        table += _padded(chosen, shared, size)
        homeless += readers.items()
    for content, reads in homeless:
        _point(reads, "global", len(table) * size)
        table.append(content)
    return FragmentTable(b"".join(table), resident, shared * size // PACKET_BYTES, shared_at)


def _padded(contents: list[bytes], count: int, size: int) -> list[bytes]:
    return contents + [bytes(size)] * (count - len(contents))


def _distinct(warps: Iterable[Sequence[Packet]]) -> dict[bytes, list[ReadA]]:
    readers: dict[bytes, list[ReadA]] = {}
    for packet in (packet for packets in warps for packet in packets):
        readers.setdefault(packet.words.tobytes(), []).append(packet.read)
    return readers


def _point(reads: list[ReadA], home: str, offset: int) -> None:
    for read in reads:
        read.home, read.offset = home, offset
