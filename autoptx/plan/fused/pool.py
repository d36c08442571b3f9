"""A table that is put together from parts, each of which it holds once."""

from autoptx.integers import round_up
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.tables import Table, Verbatim


class Pool:
    def __init__(self, name: str) -> None:
        self.name, self.size = name, 0
        self._starts: dict[bytes, int] = {}

    def add(self, part: bytes) -> int:
        """Where the part starts, in bytes."""
        part = part.ljust(round_up(len(part), VECTOR_BYTES), b"\0")
        if part not in self._starts:
            self._starts[part] = self.size
            self.size += len(part)
        return self._starts[part]

    @property
    def tables(self) -> list[Table]:
        """An empty pool has no table."""
        return [Table(self.name, self.size, Verbatim(b"".join(self._starts)))] if self.size else []
