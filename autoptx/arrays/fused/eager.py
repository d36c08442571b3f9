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
from autoptx.arrays.fused.calls import Arrays, checked_lengths, find_call
from autoptx.arrays.fused.calls import describe as describe
from autoptx.arrays.fused.evaluation import Operations
from autoptx.arrays.fused.program import Program
from autoptx.arrays.libraries import library_of
from autoptx.arrays.libraries.numpy import NumpyLibrary
from autoptx.arrays.plans import is_being_captured


def key(arrays: Arrays) -> Hashable:
    return tuple(map(library_of(type(arrays[0])).key, arrays))


def run(
    program: Program, arrays: Arrays, keys: Hashable, numbers: Sequence[float], outs: Arrays | None
) -> Arrays:
    lengths = checked_lengths(program, identify, arrays, numbers)
    call = find_call(program, operations, arrays, keys, lengths, outs)
    if call.choice:
        return call.run(arrays, numbers, outs)
    with np.errstate(all="ignore"):  # a kernel gives inf and NaN with no warning
        return call.run(arrays, numbers, outs)


def bind(
    program: Program, arrays: Arrays, numbers: Sequence[float], outs: Arrays
) -> Callable[[], Any]:
    lengths = checked_lengths(program, identify, arrays, numbers, again=True)
    call = find_call(program, operations, arrays, key(arrays), lengths, outs)
    step = call.bind(arrays, numbers, outs)
    return step if call.choice else np.errstate(all="ignore")(step)


def identify(array: Any) -> tuple[Any, Hashable] | None:
    """For `IndexCheck`."""
    if isinstance(library := library_of(type(array)), NumpyLibrary):
        return None, None
    if library.stream_getter(array.data.device_id)() and is_being_captured(library.view("", array)):
        return None
    return array if array.base is None else array.base, (array.data.ptr, library.key(array))


def operations(like: Any) -> Operations:
    is_on_host = isinstance(like, np.ndarray)
    module, package = (np, "scipy") if is_on_host else (sys.modules["cupy"], "cupyx.scipy")

    def scatter(index: Any, values: Any, length: int) -> Any:
        if is_on_host:
            return np.bincount(index, values, length).astype(values.dtype, copy=False)
        total = module.zeros(length, values.dtype)  # CuPy's `bincount` would wait for the GPU
        module.add.at(total, index, values)
        return total

    return Operations(
        module,
        convert=lambda x, type_name: module.asarray(x).astype(type_name, copy=False),
        number=lambda value, type_name: module.full((), value, type_name),
        erf=lambda x: import_module(f"{package}.special").erf(x),
        scatter=scatter,
        apply=eager.apply,
    )
