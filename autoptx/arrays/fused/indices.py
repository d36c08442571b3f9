"""Checks that a call's indices are in range, and copies them to the host for a search."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from autoptx.arrays.fused.layouts import Layouts, length_of
from autoptx.arrays.launcher import KEPT_CALLS
from autoptx.arrays.views import View
from autoptx.errors import UsageError
from autoptx.problem.indices import Indices
from autoptx.tracing import Trace

# The object that owns an array's memory, and what tells this array from others that it owns. The
# owner is None if the array is to be checked each time. All is None if it cannot be read now.
Identify = Callable[[Any], tuple[Any, Hashable] | None]


class IndexOutOfRange(UsageError, IndexError):
    """It is also what NumPy would raise."""


class IndexCheck:
    """Reading indices makes the host wait for the GPU, so each array of them is read only once."""

    def __init__(self, trace: Trace, columns: int) -> None:
        self._columns = columns
        self._uses = {
            array: [use for use in trace.index_uses if use.array == array]
            for array in {use.array for use in trace.index_uses}
        }
        self._sizes = {array: {use.size for use in uses} for array, uses in self._uses.items()}
        self._passed: dict[Hashable, weakref.ref[Any]] = {}

    def __call__(
        self, identify: Identify, arrays: Sequence[Any], numbers: Sequence[Any], again: bool = False
    ) -> None:
        for number, sizes in self._sizes.items():
            if not (identity := identify(arrays[number])):
                continue
            limits = [length_of(size, arrays, numbers, self._columns) for size in sizes]
            owner, key = identity[0], (number, id(identity[0]), identity[1], *limits)
            known = self._passed.get(key)
            if again or not known or known() is not owner:
                self._check(number, arrays[number], dict(zip(sizes, limits, strict=True)))
                if owner is not None:
                    if len(self._passed) >= KEPT_CALLS:
                        self._passed.clear()
                    self._passed[key] = weakref.ref(owner)

    def _check(self, number: int, index: Any, limits: dict[Any, int]) -> None:
        if 0 in index.shape or is_in_range(index, min(limits.values())):
            return
        # Parts of the array may be unused, or may serve flat arrays of different lengths.
        host = columns_last(on_host(index), self._columns)
        components = host.reshape(-1, *host.shape[-2:])
        for use in self._uses[number]:
            check_range(components[use.component, list(use.rows)], limits[use.size])


def is_in_range(index: Any, length: int) -> bool:
    return int(index.min()) >= 0 and int(index.max()) < length


def check_range(index: Any, length: int) -> None:
    if 0 not in index.shape and not is_in_range(index, length):
        raise IndexOutOfRange(
            f"the indices run from {int(index.min())} to {int(index.max())}, but must lie in "
            f"0..{length - 1}, as their flat array has {length} entries"
        )


def on_host(array: Any) -> Any:
    if hasattr(array, "get"):
        return array.get()
    return array.cpu().numpy() if hasattr(array, "cpu") else np.asarray(array)


def columns_last(host: Any, columns: int) -> Any:
    return np.atleast_2d(np.moveaxis(host, columns, -1))


def indices_to_time(
    trace: Trace, layouts: Layouts, arrays: Sequence[Any], views: Sequence[View], columns: int
) -> Indices:
    function, hosts, lengths, within = layouts.function, {}, {}, {}
    size = function.dtype.b.size
    starts = [views[array].address + offset * size for array, offset, _ in layouts.operands]
    packed = {
        number: array.size * layouts.n * size
        for number, (array, place) in enumerate(
            zip(function.arguments, layouts.operands, strict=True)
        )
        if array.kind == "real"
        and place.ld == array.least_ld(layouts.n)
        and not layouts.arguments[place.array].is_copy
    }
    for number, (array, source) in enumerate(zip(function.arguments, trace.sources, strict=True)):
        if array.is_index:
            host = columns_last(on_host(arrays[source.array]), columns)
            hosts[number] = np.broadcast_to(host, (*array.shape, layouts.n))
        elif array.is_flat:
            lengths[number] = length = layouts.operands[number].ld
            for whole, span in packed.items():
                offset = starts[number] - starts[whole]
                if (
                    0 <= offset <= span - length * size
                    and not layouts.arguments[source.array].is_copy
                ):
                    within[number] = whole, offset // size
    results = {i: each.ld for i, each in enumerate(layouts.results) if each.array.is_flat}
    return Indices(hosts, lengths, results, within)
