"""Which tensor-product operators are measured, and how near the memory floor they should come."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import cycle, product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from autoptx.kernel import VECTOR_BYTES
from autoptx.matrix import load_matrix
from autoptx.options import make_problem
from autoptx.problem import Problem
from benchmarks.cases import streaming_size
from benchmarks.large_cases import Record
from benchmarks.tensor_operators import KINDS, tensor_operator

MEAN_TARGET, LEAST_TARGET = 0.87, 0.65

_VARIANTS = (("f64", "row"), ("f32", "col"), ("f32", "row"), ("f64", "col"))
_SIZES = [(points, 3) for points in range(4, 11)] + [(points, 2) for points in (8, 9, 11, 13, 16)]
_PYFR_POINTS = range(4, 8)  # orders 3 to 6, where M7 is "interp"
_DOZEN = (
    ("interp", 4, 3, "f32", "col"),
    ("interp", 7, 3, "f64", "row"),
    ("interp", 10, 3, "f64", "row"),
    ("interp", 16, 2, "f32", "col"),
    ("interp-t", 6, 3, "f32", "row"),
    ("interp-t", 9, 3, "f64", "col"),
    ("grad", 8, 3, "f64", "col"),
    ("grad", 10, 3, "f32", "row"),
    ("grad", 13, 2, "f64", "row"),
    ("grad-t", 9, 3, "f32", "col"),
    ("grad-t", 8, 3, "f64", "row"),
    ("projected-div", 5, 3, "f64", "row"),
)


@dataclass(frozen=True)
class TensorCase:
    """One problem at its streaming size. `large.tune_all` can take it for a `LargeMatrix`."""

    operator: str
    dtype: str
    layout: str
    make_matrix: Callable[[], Any] = field(compare=False)

    def __str__(self) -> str:
        return f"{self.operator} {self.dtype} {self.layout}"

    @cached_property
    def problem(self) -> Problem:
        return make_problem(self.make_matrix(), dtype=self.dtype, layout=self.layout)

    @property
    def m(self) -> int:
        return self.problem.m

    @property
    def k(self) -> int:
        return self.problem.k

    @property
    def align(self) -> int:
        """Column-major operands are packed, as solvers hold them."""
        return self.problem.dtype.b.size if self.layout == "col" else VECTOR_BYTES

    def n_of(self, _size: str = "") -> int:
        return streaming_size(self.problem)


def list_cases(is_full: bool, files: Sequence[Path]) -> list[TensorCase]:
    """In the full list, types and layouts take turns, so that each size and kind meets them all."""
    rows = list(_DOZEN)
    if is_full:
        rows = [
            (kind, *size, *_VARIANTS[(across + down) % len(_VARIANTS)])
            for (down, size), (across, kind) in product(enumerate(_SIZES), enumerate(KINDS))
        ]
        for points, dtype in zip(_PYFR_POINTS, cycle(("f32", "f64"))):
            rows += [(kind, points, 3, dtype, "row") for kind in ("interp", "projected-div")]
    cases = [
        TensorCase(f"{kind}-{n}^{axes}", dtype, layout, partial(tensor_operator, kind, n, axes))
        for kind, n, axes, dtype, layout in rows
    ]
    for path, variant in product(files, _VARIANTS):
        cases.append(TensorCase(path.name, *variant, partial(load_matrix, path)))
    return list(dict.fromkeys(cases))


def describe(record: Record) -> str:
    if "error" in record:
        return f"{record['case']}: {record['error']}"
    ours = f"{record['winner']}, {record['autoptx_us']:.1f} us"
    return f"{record['case']}: {record['share']:.2f} of the floor ({ours})"


def summarise(records: Sequence[Record]) -> Iterator[str]:
    """How the cases did against the targets, then the worst and all that fall short."""
    timed = sorted((each for each in records if "share" in each), key=lambda each: each["share"])
    if timed:
        mean, least = geometric_mean(each["share"] for each in timed), timed[0]["share"]
        met = mean >= MEAN_TARGET and least >= LEAST_TARGET and len(timed) == len(records)
        yield (
            f"mean {mean:.2f} of the floor (target {MEAN_TARGET}), worst {least:.2f} (target "
            f"{LEAST_TARGET}), {len(timed)} of {len(records)} cases: {'met' if met else 'NOT MET'}"
        )
    short = timed[:1] + [each for each in timed[1:] if each["share"] < LEAST_TARGET]
    for record in short + [each for each in records if "share" not in each]:
        yield f"    {describe(record)}"
