"""Runs a program on arrays whose shapes, strides, type and device are checked once."""

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from autoptx.arrays.fused.evaluation import Operations
from autoptx.arrays.fused.indices import Identify, indices_to_time
from autoptx.arrays.fused.launches import PreparedForm
from autoptx.arrays.fused.layouts import Laid, Layouts, out_name
from autoptx.arrays.fused.program import Program
from autoptx.arrays.fused.source import GetIndices
from autoptx.arrays.launcher import KEPT_CALLS
from autoptx.arrays.libraries import ArrayLibrary, library_of
from autoptx.arrays.plans import Allocator, is_being_captured
from autoptx.arrays.views import OverlapCheck, View
from autoptx.errors import UsageError
from autoptx.gpu.streams import LEGACY_STREAM

Arrays = Sequence[Any]

_captured: list[Any] = []  # kept for good, since a CUDA graph may still write to them


class Described(NamedTuple):
    """How a call's arrays lie, and their GPU if they are on one."""

    layouts: Layouts
    device: int | None
    indices: GetIndices = None
    views: Sequence[View] = ()  # of each argument and each `out`


def describe(
    program: Program, arrays: Arrays, lengths: Sequence[int], outs: Arrays | None
) -> Described:
    library, trace = library_of(type(arrays[0])), program.trace
    for out in outs or ():
        if type(library_of(type(out))) is not type(library):
            kinds = type(arrays[0]).__module__, type(out).__module__, type(out).__name__
            raise UsageError("the arguments are of {}, but out is a {}.{}".format(*kinds))
    given = [library.view("an argument", x) for x in arrays]
    written = None if outs is None else [library.view("out", x) for x in outs]
    views = given + (written or [])
    if len({(view.on_gpu, view.device) for view in views if view.shape}) > 1:
        raise UsageError("the arrays are on different devices")
    pairs = itertools.product(enumerate(written or ()), enumerate(given))
    same = [(i, j) for (i, out), (j, x) in pairs if out.address == x.address]
    layouts = Layouts(trace, program.columns, given, lengths, written, same)
    indices = partial(indices_to_time, trace, layouts, arrays, given, program.columns)
    device = next(view.device for view in given if view.shape)
    return Described(layouts, device, indices if trace.index_uses else None, views)


def checked_lengths(
    program: Program,
    identify: Identify,
    arrays: Arrays,
    numbers: Sequence[Any],
    again: bool = False,
) -> tuple[int, ...]:
    """Those of the flat results, once any indices that are new have been found in range."""
    if not program.trace.index_uses:
        return ()
    program.check_indices(identify, arrays, numbers, again)
    return program.lengths(arrays, numbers)


def find_call(
    program: Program,
    operations: Callable[[Any], Operations],
    arrays: Arrays,
    keys: Hashable,
    lengths: Sequence[int],
    outs: Arrays | None,
) -> "Call":
    """`keys` are those of the arrays in their library. `operations` is given one of them."""
    if lengths:
        keys = keys, lengths
    if outs is not None:
        library = library_of(type(arrays[0]))
        try:
            addresses = [*map(library.address, arrays), *map(library.address, outs)]
            keys = keys, *map(library.key, outs), *map(addresses.index, addresses)
        except (AttributeError, TypeError):  # `describe` says what is wrong with `out`
            keys = None
    if not (call := program.calls.get(keys)):
        call = Call(program, operations, arrays, lengths, outs)
        if not call.was_captured:  # a better kernel may be tuned later
            if len(program.calls) >= KEPT_CALLS:
                program.calls.clear()
            program.calls[keys] = call
    return call


class Call:
    """Launches kernels if it has them, and otherwise has the library evaluate the graph."""

    def __init__(
        self,
        program: Program,
        operations: Callable[[Any], Operations],
        arrays: Arrays,
        lengths: Sequence[int],
        outs: Arrays | None,
    ) -> None:
        layouts, _, indices, views = describe(program, arrays, lengths, outs)
        likes = {v.type_name: (x, v) for x, v in zip(arrays, views, strict=False) if v.shape}
        like, view = likes[layouts.function.dtype.b.numpy_name]
        self._library: ArrayLibrary = library_of(type(like))
        self._apart = _overlap_checks(layouts, views) if outs else []
        self._alignments = [each.element_bytes if each.on_gpu else 1 for each in views]
        self._checked_addresses([*arrays, *(outs or ())])  # before any search

        def allocators(laid: Sequence[Laid], all_new: bool) -> list[tuple[int, Allocator]]:
            chosen = ((i, each) for i, each in enumerate(laid) if all_new or each.is_copy)
            new = self._library.allocator
            return [(i, new(likes[each.view.type_name][0], each.view)) for i, each in chosen]

        self._new_results = [new for _, new in allocators(layouts.results, not outs)]
        self.was_captured, self._form, choice = is_being_captured(view), None, None
        if view.device is not None and layouts.n:
            source = program.source(layouts.function)
            choice = source.choose(view.device, layouts.n, self.was_captured, indices)
        self.choice = choice
        if view.device is None or choice is None:
            self._evaluate = partial(program.evaluation.results, lengths=lengths)
            self._operations = operations(like)
            return
        self._form = PreparedForm(choice, layouts, view.device)
        self._stream = self._library.stream_getter(view.device)
        laid = layouts.arguments + layouts.results
        self._copies = allocators(laid, False)
        if size := self._form.workspace:
            workspace = self._library.allocator(like, view.reshaped((size,), (1,)))
            self._copies.append((len(laid), workspace))

    def run(self, arrays: Arrays, numbers: Sequence[float], outs: Arrays | None) -> Arrays:
        results = outs or list(map(operator.call, self._new_results))
        every = [*arrays, *results]
        addresses = self._checked_addresses(every)
        if not self._form:
            values = self._evaluate(self._operations, arrays, numbers)
            for value, result in zip(values, results, strict=True):
                self._library.copy(value, result)
        elif self._copies:
            scratch = [new() for _, new in self._copies]
            self._with_scratch(every, len(arrays), numbers, scratch)
            if self._must_keep(scratch[0]):
                _captured.append(scratch)
        else:
            self._form.launch(addresses, numbers, self._stream())
        return results

    def bind(self, arrays: Arrays, numbers: Sequence[float], outs: Arrays) -> Callable[[], Any]:
        """`run` with no checks and no allocation."""
        addresses = self._checked_addresses([*arrays, *outs])
        # Views keep the memory, even if an array is given other memory.
        arrays, outs = [x[...] for x in arrays], [x[...] for x in outs]
        if not self._form:
            return lambda: self.run(arrays, numbers, outs)
        every = [*arrays, *outs]
        if scratch := [new() for _, new in self._copies]:
            return lambda: self._with_scratch(every, len(arrays), numbers, scratch)
        launch, stream = self._form.launch, self._stream

        def step(_: Arrays = every) -> None:
            launch(addresses, numbers, stream())

        return step

    def _with_scratch(
        self, given: Arrays, count: int, numbers: Sequence[float], scratch: Arrays
    ) -> None:
        """`scratch` stands in for the arrays that no kernel takes, and may end in the workspace."""
        used, copy = list(given), self._library.copy
        for (index, _), array in zip(self._copies, scratch, strict=True):
            used[index : index + 1] = [array]
            if index < count:
                copy(given[index], array)
        assert self._form
        self._form.launch(list(map(self._library.address, used)), numbers, self._stream())
        for index, _ in self._copies:
            if count <= index < len(given):
                copy(used[index], given[index])

    def _must_keep(self, array: Any) -> bool:
        if self._library.keeps_captured_memory or self._stream() <= LEGACY_STREAM:
            return False
        return is_being_captured(self._library.view("scratch", array))

    def _checked_addresses(self, arrays: Arrays) -> list[int]:
        addresses = list(map(self._library.address, arrays))
        if any(map(operator.mod, addresses, self._alignments)):
            raise UsageError("an array is not aligned to its elements")
        for first, second, check in self._apart:
            if check.below < addresses[second] - addresses[first] < check.above:
                check(addresses[first], addresses[second])
        return addresses


def _overlap_checks(layouts: Layouts, views: Sequence[View]) -> list[tuple[int, int, OverlapCheck]]:
    """Each `out` must be apart from every other array, but for an argument that it is exactly."""
    count, outs = len(layouts.arguments), len(layouts.results)
    names = [f"array argument {index + 1}" for index in range(count)]
    names += [out_name(index, outs) for index in range(outs)]
    return [
        (i, j, OverlapCheck(views[i], views[j], (names[i], names[j])))
        for i, j in itertools.combinations(range(len(views)), 2)
        if j >= count
        and (j - count, i) not in layouts.identical
        and 0 not in views[i].shape + views[j].shape
    ]
