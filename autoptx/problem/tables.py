"""The constant arrays that a kernel carries, and kernels that are waiting for them.

ptxas is slow to read a large table as text: 13 s for a dense 4096 x 4096 matrix. So the search
assembles a *bare* kernel, in which each large table starts with a marker and is otherwise zero.
The table's bytes are then written over that place in the cubin. ptxas also holds four copies of
those zeros, so a very large table is declared short, and the cubin is lengthened to hold it.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.assembler.elf import make_room
from autoptx.errors import AutoptxError
from autoptx.problem.computation import Computation
from autoptx.problem.kernel import PtxKernel

_TEXT_BYTES = 32 << 10  # ptxas reads a table of this size in a few milliseconds
_WHOLE_BYTES = 16 << 20  # a table of this size costs ptxas 64 MiB and a tenth of a second
_CUT_STEP = 4096  # a multiple of every alignment in a cubin
_WORDS_PER_LINE = 8

TableMaker = Callable[[Any], bytes]  # is given the product or the function that is tuned


@dataclass(frozen=True)
class Verbatim:
    """The maker of a table whose bytes are known already."""

    data: bytes

    def __call__(self, problem: Computation) -> bytes:
        return self.data


@dataclass(frozen=True)
class Table:
    """An array of `size` bytes in global or constant memory, declared as PTX `word`s.

    `make` must pickle, and compare equal to any maker of the same bytes: a frozen dataclass does.
    Candidates with equal tables then share the work of making them.
    """

    name: str
    size: int
    make: TableMaker
    word: str = "b64"
    alignment: int = 16
    space: str = "global"

    @staticmethod
    def of(name: str, values: NDArray[Any], alignment: int = 0) -> "Table":
        """A table of an array's bytes. An empty array gives one zero, since PTX needs a size."""
        data, size = values.tobytes() or bytes(values.itemsize), values.itemsize
        word = "b64" if size == 8 else f"u{8 * size}"
        return Table(name, len(data), Verbatim(data), word, alignment or size)

    @property
    def is_large(self) -> bool:
        return self.size > _TEXT_BYTES

    @property
    def bare_size(self) -> int:
        """The size that a bare kernel declares."""
        return self.size if self.size <= _WHOLE_BYTES else _CUT_STEP + self.size % _CUT_STEP

    @property
    def marker(self) -> bytes:
        return hashlib.sha256(f"autoptx table {self.name}".encode()).digest()

    def content(self, problem: Computation) -> bytes:
        data = self.make(problem)
        if len(data) != self.size:
            raise ValueError(f"the table {self.name} has {len(data)} bytes, not {self.size}")
        return data

    def declaration(self, start: bytes, size: int) -> str:
        """The PTX for `size` bytes that begin with `start` and go on with zeros."""
        word_bytes = int(self.word[1:]) // 8
        words = np.frombuffer(start, dtype=f"<u{word_bytes}")
        text = "\n" + _hex_lines(words) if word_bytes == 8 else ",".join(map(str, words.tolist()))
        array = f".{self.word} {self.name}[{size // word_bytes}]"
        return f".{self.space} .align {self.alignment} {array} = {{{text}}};"

    def bare_declaration(self, problem: Computation) -> str:
        start = self.marker if self.is_large else self.content(problem)
        return self.declaration(start, self.bare_size)


@dataclass(frozen=True)
class BareKernel:
    """A kernel whose PTX lacks the content of its large `tables`.

    Once it is assembled, `parts` is its cubin, with each such table in place of its bytes.
    """

    kernel: PtxKernel
    tables: tuple[Table, ...] = ()
    parts: tuple[bytes | Table, ...] = ()

    def with_cubin(self, cubin: bytes) -> "BareKernel":
        """This kernel, given what an assembler made of its PTX."""
        places = {table: cubin.find(table.marker) for table in self.tables}
        image = bytearray(cubin)
        if cuts := {at: t.size - t.bare_size for t, at in places.items() if t.size > t.bare_size}:
            make_room(image, cuts)
        parts: list[bytes | Table] = []
        end = 0
        for table, start in sorted(places.items(), key=lambda pair: pair[1]):
            stop = start + table.bare_size
            zeros = cubin.count(0, start + len(table.marker), stop)
            if start < end or zeros != table.bare_size - len(table.marker):
                raise AutoptxError(f"the assembler left no room for the table {table.name}")
            parts += [bytes(image[end:start]), table]
            end = stop
        return replace(self, parts=(*parts, bytes(image[end:])))

    def cubin(
        self, problem: Computation, content: Callable[[Table, Computation], bytes] = Table.content
    ) -> bytes:
        """The complete cubin. `content` may be a version of `Table.content` that remembers."""
        return b"".join(
            content(part, problem) if isinstance(part, Table) else part for part in self.parts
        )

    def complete(
        self, problem: Computation, content: Callable[[Table, Computation], bytes] = Table.content
    ) -> PtxKernel:
        """The kernel with all its tables in its PTX."""
        ptx = self.kernel.ptx
        for table in self.tables:
            whole = table.declaration(content(table, problem), table.size)
            ptx = ptx.replace(table.bare_declaration(problem), whole)
        return replace(self.kernel, ptx=ptx)


def _hex_lines(words: NDArray[Any]) -> str:
    """64-bit words as an initialiser, with no loop in Python: a table can have 16 million."""
    count, width = len(words), len("0x0123456789abcdef,")
    spare = -count % _WORDS_PER_LINE
    digits = np.pad(words, (0, spare)).astype(">u8").tobytes().hex().encode()
    lines = np.full(
        ((count + spare) // _WORDS_PER_LINE, _WORDS_PER_LINE * width + 1), ord("\n"), np.uint8
    )
    fields = lines[:, :-1].reshape(len(lines), _WORDS_PER_LINE, width)
    fields[..., :2], fields[..., -1] = tuple(b"0x"), ord(",")
    fields[..., 2:-1] = np.frombuffer(digits, np.uint8).reshape(len(lines), _WORDS_PER_LINE, -1)
    return str(lines.ravel()[: -len(",\n") - spare * width].data, "ascii")
