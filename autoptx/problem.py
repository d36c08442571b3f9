"""The product that a kernel must compute."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from autoptx.cache.reader import KEY_DEFAULTS, RUNTIME, matrix_hash, options_key
from autoptx.dtypes import DTYPES, DType, Matrix, round_to_tf32

MAX_SIDE = 4096

Factor = float | Literal["runtime"]


@dataclass(frozen=True, eq=False)
class Problem:
    """C = alpha*A*B + beta*C. Build one from user input with `make_problem`.

    A fused problem takes the rows of B, or of C, from several buffers in turn: `b_rows` and
    `c_rows` give the rows in each, and are empty for a single buffer.
    """

    a: Matrix
    dtype: DType = DTYPES["f64"]
    alpha: Factor = 1.0
    beta: Factor = 0.0
    layout: Literal["row", "col"] = "row"
    batch: bool = False
    atomics: bool = False
    single_kernel: bool = False
    b_rows: tuple[int, ...] = ()
    c_rows: tuple[int, ...] = ()

    @property
    def m(self) -> int:
        return int(self.a.shape[0])

    @property
    def k(self) -> int:
        return int(self.a.shape[1])

    @cached_property
    def hash(self) -> str:
        return matrix_hash((self.m, self.k), (self.a + 0.0).astype("<f8").tobytes())

    @property
    def options(self) -> dict[str, Any]:
        """The fields of the cache key, as plain values."""
        return {name: getattr(self, name) for name in KEY_DEFAULTS} | {"dtype": self.dtype.name}

    @property
    def key(self) -> str:
        return options_key(**self.options)

    @cached_property
    def rounded(self) -> Matrix:
        """A as the kernel holds it."""
        if self.dtype.b.is_integer:
            return self.a
        return round_to_tf32(self.a) if self.dtype.name == "tf32" else self.dtype.b.round(self.a)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest entry of A."""
        return float(self.a.min()), float(self.a.max())

    @cached_property
    def used_rows(self) -> int:
        """How many rows of B take part."""
        return int(np.count_nonzero(self.rounded.any(axis=0)))

    @property
    def bytes_per_column(self) -> int:
        """The least traffic to memory that one column of the product needs."""
        passes = 1 if self.beta == 0 else 2
        return self.used_rows * self.dtype.b.size + passes * self.m * self.dtype.c.size

    @property
    def args(self) -> tuple[str, ...]:
        """The kernel's arguments in order: alpha and beta are doubles, the rest 64-bit integers."""
        names = ["b", "c", "n", "ldb", "ldc"]
        for operand, buffers in (("b", self.b_rows), ("c", self.c_rows)):
            for index in range(2, len(buffers) + 1):
                names += [f"{operand}{index}", f"ld{operand}{index}"]
        if self.batch:
            names += ["stride_b", "stride_c"]
        return (*names, *(name for name in ("alpha", "beta") if getattr(self, name) == RUNTIME))
