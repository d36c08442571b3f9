"""A case is one product at one n."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from autoptx.options import make_problem
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem

STREAMING_BYTES = 512 << 20
STREAMING_STEP = 256


@dataclass(frozen=True)
class Source:
    """A named matrix, which is made or read only if one of its cases is run."""

    name: str
    make: Callable[[], Any] = field(compare=False)


@dataclass(frozen=True)
class Product:
    """Several `terms` make the fused sum `A1*B1 + A2*B2`. Column-major operands are packed."""

    terms: tuple[Source, ...]
    dtype: str = "f64"
    layout: str = "row"
    beta: int = 0
    odd_pitch: bool = False
    batch: bool = False

    @property
    def matrix(self) -> str:
        return "+".join(term.name for term in self.terms)

    def __str__(self) -> str:
        traits = {"beta": self.beta, "odd": self.odd_pitch, "batch": self.batch}
        return " ".join([self.matrix, self.dtype, self.layout, *filter(traits.get, traits)])

    @cached_property
    def parts(self) -> tuple[Problem, ...]:
        """One for each launch that a peer needs."""
        return tuple(
            self._problem(term.make(), beta=1 if index else self.beta)
            for index, term in enumerate(self.terms)
        )

    @cached_property
    def problem(self) -> Problem:
        if len(self.parts) == 1:
            return self.parts[0]
        a = np.hstack([part.a.dense() for part in self.parts])
        return self._problem(a, beta=self.beta, b_rows=[part.k for part in self.parts])

    @property
    def align(self) -> int:
        return self.problem.dtype.b.size if self.odd_pitch else VECTOR_BYTES

    def _problem(self, a: Any, **options: Any) -> Problem:
        return make_problem(a, dtype=self.dtype, layout=self.layout, batch=self.batch, **options)


@dataclass(frozen=True)
class SuiteCase:
    """`group` is its row of the summary. A `size` of None is the streaming size."""

    group: str
    product: Product
    size: int | None = None

    def __str__(self) -> str:
        return f"{self.product} {self.size or 'streaming'}"

    @property
    def n(self) -> int:
        return self.size or streaming_size(self.product.problem)


def streaming_size(problem: Problem) -> int:
    """The n at which B and C together are 512 MiB."""
    column = problem.k * problem.dtype.b.size + problem.m * problem.dtype.c.size
    return STREAMING_BYTES // column // STREAMING_STEP * STREAMING_STEP
