"""A caller's own indices, on which a function's kernels are timed. They are never stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.problem.forms import Place, Stage
from autoptx.problem.function import Function

_MOST_ENTRIES = 1 << 25  # far more than any L2 holds, and quick to send to a worker


@dataclass(frozen=True, eq=False)
class Indices:
    """The keys are numbers of a function's arguments, or for `result_lengths` of its results.

    Each of `arrays` has its argument's shape and then the columns. `views` says of a flat argument
    that it starts so many elements into another argument, which is packed, so that the two share
    their place in the cache.
    """

    arrays: Mapping[int, NDArray[Any]] = field(repr=False)
    argument_lengths: Mapping[int, int]
    result_lengths: Mapping[int, int]
    views: Mapping[int, tuple[int, int]] = field(default_factory=dict)

    @property
    def columns(self) -> int:
        return int(next(iter(self.arrays.values())).shape[-1])

    def for_stage(self, stage: Stage) -> "Indices | None":
        """The same, numbered as one stage of the function numbers them. None if it has none."""
        inputs, outputs = _numbers(stage.inputs, "argument"), _numbers(stage.outputs, "result")
        if not (arrays := {inputs[i]: x for i, x in self.arrays.items() if i in inputs}):
            return None
        views = {i: x for i, x in self.views.items() if i in inputs and x[0] in inputs}
        return Indices(
            arrays,
            {inputs[i]: x for i, x in self.argument_lengths.items() if i in inputs},
            {outputs[i]: x for i, x in self.result_lengths.items() if i in outputs},
            {inputs[i]: (inputs[whole], offset) for i, (whole, offset) in views.items()},
        )

    def check_against(self, function: Function) -> None:
        """Raises a ValueError unless they have just what the function needs."""
        arguments, results = dict(enumerate(function.arguments)), enumerate(function.results)
        if not (self.arrays and self.columns):
            raise ValueError("the indices are empty")
        shapes = {i: (*x.shape, self.columns) for i, x in arguments.items() if x.is_index}
        if shapes != {i: x.shape for i, x in self.arrays.items()}:
            raise ValueError(f"the indices must have the shapes {shapes}")
        flats = {i for i, x in arguments.items() if x.is_flat}, {i for i, x in results if x.is_flat}
        if flats != (set(self.argument_lengths), set(self.result_lengths)):
            raise ValueError("the indices must come with the length of each flat array")

    def compact(self) -> "Indices":
        """In 32 bits where they fit, and only the first columns if there are very many."""
        entries = sum(x.size for x in self.arrays.values())
        columns = max(1, min(self.columns, self.columns * _MOST_ENTRIES // entries))
        arrays = {i: _narrowed(x[..., :columns]) for i, x in self.arrays.items()}
        return replace(self, arrays=arrays, views=self.views if columns == self.columns else {})


@dataclass(frozen=True, eq=False)
class FunctionWithIndices(Function):
    """What a GPU's worker is given, so that the indices are sent only as often as the function."""

    indices: Indices = field(kw_only=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return with_indices, (Function(*_fields_of(self)), self.indices)


def with_indices(function: Function, indices: Indices) -> FunctionWithIndices:
    return FunctionWithIndices(*_fields_of(function), indices=indices)


def _narrowed(indices: NDArray[Any]) -> NDArray[Any]:
    narrow = indices.astype(np.int32, copy=False)
    return narrow if np.array_equal(narrow, indices) else indices


def _fields_of(function: Function) -> list[Any]:
    return [getattr(function, each.name) for each in fields(Function)]


def _numbers(places: tuple[Place, ...], kind: str) -> dict[int, int]:
    """For each array that a stage is given whole, its number in the stage."""
    return {
        x.array: i for i, x in enumerate(places) if x == Place(x.kind, x.array) and x.kind == kind
    }
