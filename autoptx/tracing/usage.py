"""How a traced function uses its array arguments, which are numbered as it was given them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple


class Size(NamedTuple):
    """The length of a flat array: `value` itself, the length of the argument that has that number,
    or the run-time number that has it."""

    kind: Literal["fixed", "length", "number"]
    value: int


class IndexUse(NamedTuple):
    """Some rows of one component of an array of indices, which must be less than `size`."""

    array: int
    component: int
    rows: tuple[int, ...]
    size: Size


class Usage:
    """`indices` are the arrays of integers. `lengths` has the length of each array's column axis,
    if the function may read it."""

    def __init__(self, indices: Iterable[int] = (), lengths: Mapping[int, int] | None = None):
        self.indices, self.lengths = set(indices), lengths or {}
        self.with_columns: set[int] = set()
        self.gathered: set[int] = set()
        self.measured: set[int] = set()  # those whose length the trace depends on
        self._rows: defaultdict[tuple[int, int, Size], set[int]] = defaultdict(set)

    def note_indices(self, array: int, component: int, rows: Iterable[int], size: Size) -> None:
        self.with_columns.add(array)
        self._rows[array, component, size].update(rows)

    def index_uses(self) -> tuple[IndexUse, ...]:
        return tuple(
            IndexUse(array, component, tuple(sorted(rows)), size)
            for (array, component, size), rows in sorted(self._rows.items())
        )
