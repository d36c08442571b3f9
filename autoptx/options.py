"""Turns what a user typed or passed into checked values."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from autoptx.cache.reader import RUNTIME, RequestError, dtype_name, layout_name
from autoptx.dtypes import DTYPES, DType, Element, Matrix
from autoptx.errors import MatrixError, UsageError
from autoptx.integers import ceil_div
from autoptx.kernel import FAMILIES
from autoptx.matrix.checks import as_matrix, describe_entry
from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem import Factor, Problem
from autoptx.results import Ranges

# No card holds this many columns, even of single bytes.
MAX_N = 10**12

# From PTX 8.1, a kernel's arguments may take 32,764 bytes. Each of ours takes 8.
_MAX_ARGS = 32_764 // 8

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_SIZE = re.compile(rf"[+-]?{_DIGITS}(?:\.{_DIGITS})?(?:[eE][+-]?[0-9]{{1,6}})?")
_GROUPED_DIGITS = re.compile(r"(?:^|[\s,]|\.\.)([0-9]{1,3}(?:,[0-9]{3})+)(?=$|[\s,]|\.\.)")
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(ms|s|sec|m|min|h|)")
_SECONDS_PER_UNIT = {"ms": 1e-3, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def make_problem(
    a: ArrayLike | ConstantMatrix,
    *,
    dtype: object = "f64",
    alpha: float | str = 1,
    beta: float | str = 0,
    layout: str = "row",
    batch: bool = False,
    atomics: bool = False,
    single_kernel: bool = False,
    b_rows: Iterable[int] = (),
    c_rows: Iterable[int] = (),
) -> Problem:
    """Check every option, and put it in the one form that the cache key uses."""
    element_types = parse_dtype(dtype)
    matrix = a if isinstance(a, ConstantMatrix) else ConstantMatrix(as_matrix(a))
    beta_factor = _parse_factor("beta", beta, element_types)
    if atomics and single_kernel:
        raise UsageError(
            "atomics add in a different order on every run, and a single kernel promises "
            "the same bits: choose one"
        )
    problem = Problem(
        a=matrix,
        dtype=element_types,
        alpha=_parse_factor("alpha", alpha, element_types),
        beta=beta_factor,
        layout=_parse_layout(layout),
        batch=bool(batch),
        # Only an update with beta = 1 can be made with atomic adds.
        atomics=bool(atomics) and beta_factor == 1,
        single_kernel=bool(single_kernel),
        b_rows=_parse_buffers("b_rows", b_rows, matrix.shape[1], "columns"),
        c_rows=_parse_buffers("c_rows", c_rows, matrix.shape[0], "rows"),
    )
    if problem.b_rows or problem.c_rows:
        if problem.batch:
            raise UsageError("a fused operator cannot be batched")
        if problem.layout == "col":
            raise UsageError("a fused operator needs row-major B and C, not layout col")
        if (excess := len(problem.args) - _MAX_ARGS) > 0:
            buffers = (len(problem.b_rows) or 1) + (len(problem.c_rows) or 1)
            raise UsageError(
                f"this fused operator has {buffers} buffers of B and C, but a kernel's arguments "
                f"have room for {buffers - ceil_div(excess, 2)}: fuse fewer matrices"
            )
    _check_values_fit(problem)
    return problem


def parse_dtype(value: object) -> DType:
    """The type called `f64`, `fp64`, `double`, `numpy.float64`, `torch.float64` and so on."""
    if isinstance(value, DType):
        return value
    try:
        return DTYPES[dtype_name(value)]
    except RequestError as error:
        raise UsageError(str(error)) from None


def parse_families(names: str | Iterable[str]) -> tuple[str, ...]:
    """The traits in `"mma,split-k"` or `["mma", "split-k"]`, in their usual order."""
    text = names if isinstance(names, str) else ",".join(map(str, names))
    wanted = text.lower().replace("_", "-").replace(",", " ").split()
    for name in wanted:
        if name not in FAMILIES:
            raise UsageError(f"unknown family {name!r}; choose from {', '.join(FAMILIES)}")
    return tuple(name for name in FAMILIES if name in wanted)


def parse_sizes(sizes: str | float | Iterable[Any]) -> Ranges:
    """The sorted, merged, inclusive ranges in `4096`, `"1..1e6,4e6"` or `[33, (100, 200)]`."""
    if isinstance(sizes, str):
        items: Iterable[Any] = sizes.split(",")
    elif isinstance(sizes, range) and sizes.step == 1 and sizes:
        items = [(sizes.start, sizes.stop - 1)]
    else:
        items = sizes if isinstance(sizes, Iterable) else [sizes]
    merged: list[tuple[int, int]] = []
    for low, high in sorted(map(_parse_range, items)):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    if not merged:
        raise UsageError("no n was given")
    return tuple(merged)


def thousands_warning(sizes: str) -> str:
    """A warning if a list of sizes such as `65,536` could be meant as one number, or else ""."""
    match = _GROUPED_DIGITS.search(sizes)
    if not match:
        return ""
    parts = match[1].split(",")
    return (
        f"Warning: a comma separates sizes, so n = {match[1]} is read as {' and '.join(parts)}. "
        f"For one number, write {'_'.join(parts)}."
    )


def parse_align(value: object) -> int:
    """The alignment, in bytes, of the pointers and pitches to time with."""
    if str(value).strip() not in [str(2**power) for power in range(13)]:
        raise UsageError(f"align must be a power of two from 1 to 4096 bytes, not {value!r}")
    return int(str(value))


def parse_budget(value: object) -> float:
    """The seconds in `30`, `"30s"`, `"500ms"`, `"2m"` or `"1h"`."""
    match = _DURATION.fullmatch(str(value).strip().lower())
    seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2]] if match else 0
    if not 0 < seconds < math.inf:
        raise UsageError(f"budget must be a time above zero such as 30s, 2m or 1h, not {value!r}")
    return seconds


def _parse_range(item: object) -> tuple[int, int]:
    ends = item.split("..") if isinstance(item, str) else item
    if not isinstance(ends, list | tuple):
        ends = [ends]
    if len(ends) not in (1, 2):
        raise UsageError(f"a range of n has two ends, as in 1..1e6, not {item!r}")
    low, high = _parse_size(ends[0]), _parse_size(ends[-1])
    if low > high:
        raise UsageError(f"the range {low}..{high} of n runs backwards; write {high}..{low}")
    return low, high


def _parse_size(value: object) -> int:
    if isinstance(value, Integral) and not 1 <= int(value) <= MAX_N:
        raise UsageError(f"n must be at least 1 and at most {MAX_N:.0e}")
    text = str(value).strip()
    if not _SIZE.fullmatch(text):
        raise UsageError(
            f"{text!r} is not a value of n; write 4096, 1e6, 1_000_000, a range such as 1..1e6, "
            "or a comma list of these"
        )
    if re.fullmatch("0[0-9]{2}", text):
        raise UsageError(
            f"{text!r} is not a value of n: a comma separates sizes, so write thousands as 4_096"
        )
    number = Decimal(text)
    if number > MAX_N:
        raise UsageError(f"n = {text} is too large: the limit is {MAX_N:.0e}")
    if number != number.to_integral_value():
        raise UsageError(f"n must be a whole number, not {text}")
    if number < 1:
        raise UsageError(f"n must be at least 1, not {text}")
    return int(number)


def _parse_factor(name: str, value: object, dtype: DType) -> Factor:
    if isinstance(value, str) and value.strip().lower() == RUNTIME:
        return "runtime"
    try:
        number = float(value if isinstance(value, str | Real) else str(value))
    except ValueError:
        raise UsageError(f"{name} must be a number or {RUNTIME!r}, not {value!r}") from None
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise UsageError(f"{name} must be a finite number, not {number}")
    fault = _why_not_held(number, dtype.accumulator)
    if not number and re.match("[^eE]*[1-9]", str(value)):  # too small even for a double
        fault = "underflows to zero in"
    if fault:
        raise UsageError(
            f"{name} = {value} {fault} {dtype.accumulator.name}, "
            f"the type that a {dtype.name} kernel scales in"
        )
    return number + 0.0  # -0.0 would make a second key for the same product


def _why_not_held(number: float, element: Element) -> str:
    if element.is_integer:
        limits = np.iinfo(element.storage)
        if not number.is_integer():
            return "is not a whole number, so it does not fit"
        return "" if limits.min <= number <= limits.max else "overflows"
    held = float(element.round(number))
    if math.isinf(held):
        return "overflows"
    return "underflows to zero in" if number and not held else ""


def _parse_layout(value: object) -> Literal["row", "col"]:
    try:
        return layout_name(value)
    except RequestError as error:
        raise UsageError(str(error)) from None


def _parse_buffers(name: str, rows: Iterable[int], total: int, side: str) -> tuple[int, ...]:
    counts = tuple(rows) if isinstance(rows, Iterable) else (rows,)
    if not all(isinstance(count, Integral) and count > 0 for count in counts):
        raise UsageError(f"{name} must be whole numbers above zero, not {rows!r}")
    if counts and sum(counts) != total:
        raise UsageError(f"{name} add up to {sum(counts)}, but A has {total} {side}")
    return tuple(map(int, counts)) if len(counts) > 1 else ()


def _check_values_fit(problem: Problem) -> None:
    a, name = problem.a.dense(), problem.dtype.name
    if not problem.dtype.b.is_integer:
        _refuse_any(a, ~np.isfinite(problem.rounded.dense()), f"overflows {name}")
        return
    _refuse_any(a, a != np.rint(a), f"is not a whole number, as dtype {name} needs")
    _refuse_any(a, (a < -128) | (a > 255), "overflows both s8 and u8")
    if a.min() < 0:
        negative = describe_entry(a, a < 0)
        _refuse_any(a, a > 127, f"overflows s8, and A cannot be u8, since {negative}")


def _refuse_any(a: Matrix, faulty: NDArray[np.bool_], fault: str) -> None:
    if faulty.any():
        raise MatrixError(f"{describe_entry(a, faulty)}, which {fault}")
