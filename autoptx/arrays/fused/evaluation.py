"""Evaluates a function's graph by an array library's operations, which it can differentiate."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from autoptx.arrays.family import Family
from autoptx.arrays.fused.layouts import count_columns
from autoptx.arrays.kernel_source import OperatorSettings
from autoptx.problem.graph import Node
from autoptx.tracing import Trace

_BY_OPERATOR = {kind: getattr(operator, kind) for kind in ("add", "sub", "mul", "neg", "abs")}
_BY_OPERATOR["div"] = operator.truediv
_NUMPY_NAMES = {"min": "minimum", "max": "maximum"}


class Operations(NamedTuple):
    """An array library. Its `module` has NumPy's names for all that is not listed here."""

    module: Any
    convert: Callable[[Any, str], Any]  # to the type of that name
    number: Callable[[Any, str], Any]  # as an array with no axes, of that type
    erf: Callable[[Any], Any]
    scatter: Callable[[Any, Any, int], Any]  # `bincount` of indices, values and a length
    apply: Callable[..., Any]  # an operator's, as in `eager.py`


class Evaluation:
    """Products go through operators that never tune, so they keep a kernel's promises."""

    def __init__(self, trace: Trace, columns: int, settings: OperatorSettings) -> None:
        self._trace, self._function, self._columns = trace, trace.function, columns
        settings = replace(settings, on_miss="library", spool=None, label="")
        rounded = self._function.dtype.b.round
        self._families = {
            a.hash: Family(a.map(rounded), None, settings) for a in self._function.matrices
        }

    def results(
        self,
        library: Operations,
        arrays: Sequence[Any],
        numbers: Sequence[Any],
        lengths: Sequence[int],
    ) -> list[Any]:
        """New arrays, with the axes that the user's function gives them."""
        function, module, columns = self._function, library.module, self._columns
        n = count_columns(self._trace, arrays, columns)
        working, arguments = function.dtype.accumulator.numpy_name, []
        for (number, line), array in zip(self._trace.sources, function.arguments, strict=True):
            x = arrays[number]
            x = module.moveaxis(x, (columns,), (-1,)) if x.ndim else x[None]
            if line is None:
                x = x.reshape(array.components, array.rows, x.shape[-1])
            else:
                x = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])[line]
            arguments.append(x if array.is_index else library.convert(x, working))
        uses = Counter(operand for node in function.nodes for operand in node.operands)
        uses.update(node for nodes in function.outputs for node in nodes)
        values: dict[Node, Any] = {}
        for node in function.nodes:
            if node.kind == "argument":
                values[node] = arguments[node.value[0]][node.value[1]]
            elif node.kind == "gather":
                values[node] = _gather(library, arguments[node.value], values[node.operands[0]])
            elif node.kind == "scatter":
                values[node] = [
                    module.broadcast_to(values[x], (node.rows, n)) for x in node.operands
                ]
            elif node.kind in ("constant", "input"):
                number = numbers[int(node.value[1:])] if node.kind == "input" else node.value
                values[node] = library.number(number, working)
            else:
                values[node] = self._compute(library, node, [values[x] for x in node.operands])
            for operand in node.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
        results, flat_lengths = [], iter(lengths)
        described = zip(function.results, function.outputs, self._trace.shapes, strict=True)
        for array, nodes, shape in described:
            if array.is_flat:
                length = next(flat_lengths)
                sums = (
                    scatter(library, x, index, length)
                    for x, index in map(values.__getitem__, nodes)
                )
                result = reduce(operator.add, sums)
            else:
                parts = [module.broadcast_to(values[node], (array.rows, n)) for node in nodes]
                result = module.moveaxis(
                    module.stack(parts).reshape((*shape, n)), (-1,), (columns,)
                )
            results.append(library.convert(result, function.dtype.b.numpy_name))
        return results

    def _compute(self, library: Operations, node: Node, operands: list[Any]) -> Any:
        kind, module = node.kind, library.module
        working = self._function.dtype.accumulator.numpy_name
        if node.matrices:
            terms = []
            for a, x in zip(node.matrices, operands or [library.number(1, working)], strict=True):
                x = module.broadcast_to(x, (a.shape[1], x.shape[-1] if x.ndim else 1))
                terms.append(library.apply(self._families[a.hash], 0, x, 0, None, 1, 0))
            return reduce(operator.add, terms)
        if kind in _BY_OPERATOR:
            return _BY_OPERATOR[kind](*operands)
        if kind in ("lt", "le", "eq", "ne"):
            return library.convert(getattr(operator, kind)(*operands), working)
        if kind == "where":
            return module.where(operands[0] != 0, *operands[1:])
        if kind == "pow":
            return operands[0] ** node.operands[1].value
        if kind == "erf":
            return library.erf(*operands)
        return getattr(module, _NUMPY_NAMES.get(kind, kind))(*operands)


def _gather(library: Operations, flat: Any, index: Any) -> Any:
    """As in a kernel, an index that is out of range gives zero."""
    where, (length,) = library.module.where, flat.shape
    if not length:
        return library.module.broadcast_to(flat.sum(), index.shape)
    is_inside = (index >= 0) & (index < length)
    return where(is_inside, flat[where(is_inside, index, 0)], 0)


def scatter(library: Operations, values: Any, index: Any, length: int) -> Any:
    """What is out of range goes to one more entry, which is dropped."""
    index = library.module.where((index >= 0) & (index < length), index, length)
    return library.scatter(index.reshape(-1), values.reshape(-1), length + 1)[:length]
