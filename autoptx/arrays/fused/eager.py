"""A program's calls on the arrays of CuPy and NumPy.

Each library's module has these functions. `key` gives all that a call depends on, or None if
something traces or differentiates the arrays.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from autoptx.arrays import eager
from autoptx.arrays.fused import calls
from autoptx.arrays.fused.calls import Arrays, find_call
from autoptx.arrays.fused.evaluation import Operations
from autoptx.arrays.fused.layouts import Layouts
from autoptx.arrays.fused.program import Program
from autoptx.arrays.libraries import library_of


def key(arrays: Arrays) -> Hashable:
    return tuple(map(library_of(type(arrays[0])).key, arrays))


def run(
    program: Program, arrays: Arrays, keys: Hashable, numbers: Sequence[float], outs: Arrays | None
) -> Arrays:
    call = find_call(program, _operations, arrays, keys, outs)
    if call.has_kernels:
        return call.run(arrays, numbers, outs)
    with np.errstate(all="ignore"):  # a kernel gives inf and NaN with no warning
        return call.run(arrays, numbers, outs)


def bind(
    program: Program, arrays: Arrays, numbers: Sequence[float], outs: Arrays
) -> Callable[[], Any]:
    call = find_call(program, _operations, arrays, key(arrays), outs)
    step = call.bind(arrays, numbers, outs)
    return step if call.has_kernels else np.errstate(all="ignore")(step)


def describe(program: Program, arrays: Arrays, outs: Arrays | None) -> tuple[Layouts, int | None]:
    """How the arrays lie, and their GPU if they are on one."""
    layouts, _ = calls.describe(program, arrays, outs)
    return layouts, layouts.results[0].view.device


def _operations(like: Any) -> Operations:
    module, special = (
        (np, "scipy") if isinstance(like, np.ndarray) else (sys.modules["cupy"], "cupyx.scipy")
    )
    return Operations(
        module,
        convert=lambda x, type_name: module.asarray(x).astype(type_name, copy=False),
        number=lambda value, type_name: module.full((), value, type_name),
        erf=lambda x: import_module(f"{special}.special").erf(x),
        apply=eager.apply,
    )
