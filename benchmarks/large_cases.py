"""The random large matrices, and the speed-ups over NVIDIA's libraries that they should reach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from autoptx.kernel import VECTOR_BYTES
from autoptx.options import make_problem
from autoptx.problem import Problem
from benchmarks.cases import streaming_size

SHAPES = ("256x256", "512x512", "1500x704", "128x4096", "4096x128", "2048x2048", "4096x4096")
STREAMING = "streaming"
SIZES = ("1", "16", "256", "4096", STREAMING)
# For each kind of A: its type, and the length of the runs of a row that are half zeros.
KINDS = {
    **{name: (name, 0) for name in ("f64", "f32", "tf32", "f16", "bf16", "s8")},
    "2:4": ("f16", 4),
    "1:2": ("tf32", 2),
}
USUAL_KINDS = ("f64", "f32", "f16", "2:4", "1:2")

Record = dict[str, Any]


@dataclass(frozen=True)
class LargeMatrix:
    """One problem. It is timed at several sizes."""

    m: int
    k: int
    kind: str
    layout: str

    def __str__(self) -> str:
        return f"{self.m}x{self.k} {self.kind} {self.layout}"

    @property
    def is_structured(self) -> bool:
        return bool(KINDS[self.kind][1])

    @cached_property
    def problem(self) -> Problem:
        dtype, cell = KINDS[self.kind]
        random, shape = np.random.default_rng(0), (self.m, self.k)
        a = random.integers(-127, 128, shape) if dtype == "s8" else random.standard_normal(shape)
        if cell:
            halves = [bits for bits in range(1 << cell) if bits.bit_count() == cell // 2]
            masks = np.array(halves)[:, None] >> np.arange(cell) & 1 == 1
            kept = masks[random.integers(len(halves), size=(self.m, -(-self.k // cell)))]
            a = np.where(kept.reshape(self.m, -1)[:, : self.k], a, 0)
        return make_problem(a, dtype=dtype, layout=self.layout)

    @property
    def align(self) -> int:
        """Column-major operands are packed, as solvers hold them."""
        b, c = self.problem.dtype.b.size, self.problem.dtype.c.size
        unaligned = self.k * b % VECTOR_BYTES or self.m * c % VECTOR_BYTES
        return b if self.layout == "col" and unaligned else VECTOR_BYTES

    def n_of(self, size: str) -> int:
        return streaming_size(self.problem) if size == STREAMING else int(size)


class Target(NamedTuple):
    """A row of the summary: its cases, and the least mean and single speed-up that are wanted."""

    title: str
    sizes: tuple[str, ...]
    kinds: tuple[str, ...]
    mean: float
    least: float
    layout: str = "row"

    def covers(self, record: Record) -> bool:
        wanted = record["size"] in self.sizes and record["kind"] in self.kinds
        return wanted and record["layout"] == self.layout


_ENDS = ("16", STREAMING)
TARGETS = (
    Target("n = 1 and 16", ("1", "16"), USUAL_KINDS, 1.3, 0.9),
    Target("n = 256 and 4096", ("256", "4096"), USUAL_KINDS, 1.05, 0.75),
    Target("streaming, f64 and f16", (STREAMING,), ("f64", "f16"), 0.97, 0.85),
    Target("streaming, f32", (STREAMING,), ("f32",), 1.8, 1.2),
    Target("streaming, 2:4 and 1:2", (STREAMING,), ("2:4", "1:2"), 1.05, 0.9),
    Target("n = 16 and streaming, bf16", _ENDS, ("bf16",), 0.85, 0.85),
    Target("n = 16 and streaming, s8", _ENDS, ("s8",), 0.85, 0.85),
    Target("n = 16 and streaming, column-major", _ENDS, tuple(KINDS), 0.85, 0.85, "col"),
)


def describe(record: Record) -> str:
    case = f"{record['shape']} {record['kind']} {record['layout']} n = {record['n']}"
    if "error" in record:
        return f"{case}: {record['error']}"
    ours = f"{record['winner']}, {record['autoptx_us']:.2f} us"
    if "speedup" not in record:
        return f"{case}: no library ran ({ours})"
    theirs = f"{record['library']}, {record['library_us']:.2f} us"
    return f"{case}: {record['speedup']:.2f}x ({ours}; {theirs})"


def summarise(records: Sequence[Record]) -> Iterator[str]:
    """For each target that has cases: how they did, the worst, and all that fall short."""
    for target in TARGETS:
        cases = list(filter(target.covers, records))
        timed = sorted((c for c in cases if "speedup" in c), key=lambda case: case["speedup"])
        if timed:
            mean, least = geometric_mean(case["speedup"] for case in timed), timed[0]["speedup"]
            met = mean >= target.mean and least >= target.least and len(timed) == len(cases)
            yield (
                f"{target.title}: mean {mean:.2f}x (target {target.mean}x), worst {least:.2f}x "
                f"(target {target.least}x), {len(timed)} of {len(cases)} cases: "
                + ("met" if met else "NOT MET")
            )
        elif cases:
            yield f"{target.title}: none of {len(cases)} cases was compared"
        short = timed[:1] + [case for case in timed[1:] if case["speedup"] < target.least]
        for case in short + [case for case in cases if "speedup" not in case]:
            yield f"    {describe(case)}"
