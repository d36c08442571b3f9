"""The kernels that stay within an element, in terms that need neither PyFR nor a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from autoptx.matrix.constant import ConstantMatrix
from autoptx.pyfr.c_reader import Index
from autoptx.pyfr.memory import Field


class Blocks(NamedTuple):
    """The blocks of a field that a product reads or writes. Each is split into `faces`."""

    field: Field
    numbers: range
    faces: int = 1


@dataclass(frozen=True, eq=False)
class Multiply:
    """C = A*B + beta*C for each variable, where beta is 0 or 1."""

    name: str
    a: ConstantMatrix
    b: Blocks
    c: Blocks
    beta: int
    elements: range

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.b.field, self.c.field

    @property
    def form(self) -> tuple[object, ...]:
        """All that it computes, apart from which fields it works on."""
        return self.a.hash, self.b[1:], self.c[1:], self.beta


@dataclass(frozen=True, eq=False)
class Pointwise:
    """A body in C, and what the names in it stand for.

    `arrays` have a field and a shape, whose entries count its variables and then its blocks.
    `by_point` are constants with a row for each point. The solver changes `numbers` as it runs.
    """

    name: str
    body: str
    arrays: Mapping[str, tuple[Field, Index]]
    by_point: Mapping[str, ConstantMatrix]
    numbers: Mapping[str, float]
    elements: range

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(field for field, _ in self.arrays.values())

    @property
    def form(self) -> tuple[object, ...]:
        """All that it computes, apart from which fields it works on."""
        shapes = tuple((name, shape) for name, (_, shape) in self.arrays.items())
        tables = tuple((name, table.hash) for name, table in self.by_point.items())
        return self.body, shapes, tables, tuple(self.numbers)


Operation = Multiply | Pointwise
