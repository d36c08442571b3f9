"""A function without its indices, whose columns are therefore independent.

Each gather becomes an argument, after the real ones, and each scatter becomes a result.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from autoptx.problem.function import Array, Function
from autoptx.problem.graph import Node, apply, argument


class Access(NamedTuple):
    """A gather or a scatter."""

    flat: int  # the number of the flat argument or result
    indices: tuple[int, int]  # the number of an argument, and one of its components
    stand_in: int  # the number of the argument or result that has its values


class Columnwise(NamedTuple):
    """`arguments` and `results` give the new number of each real array."""

    function: Function
    arguments: dict[int, int]
    results: dict[int, int]
    gathers: list[Access]
    scatters: list[Access]


def columnwise(function: Function, *, sums_scatters: bool = False) -> Columnwise:
    """With `sums_scatters`, those that add to one result at the same indices become one."""
    real = [index for index, array in enumerate(function.arguments) if array.kind == "real"]
    numbers = {old: new for new, old in enumerate(real)}
    arguments, gathers, made = [function.arguments[index] for index in real], [], dict[Node, Node]()

    def array_like(indices: Node) -> Array:
        return Array.of((indices.rows,), function.arguments[indices.value[0]].layout)

    for node in function.nodes:
        if node.kind == "gather":
            gathers.append(Access(node.value, node.operands[0].value, len(arguments)))
            made[node] = argument(len(arguments), 0, node.rows)
            arguments.append(array_like(node.operands[0]))
        elif node.kind == "argument":
            if node.value[0] in numbers:
                made[node] = argument(numbers[node.value[0]], node.value[1], node.rows)
        elif node.kind != "scatter":
            made[node] = replace(node, operands=tuple(made[x] for x in node.operands))

    results, outputs, kept, scatters = list[Array](), list[tuple[Node, ...]](), {}, []
    for index, (array, nodes) in enumerate(zip(function.results, function.outputs, strict=True)):
        if not array.is_flat:
            kept[index] = len(results)
            results.append(array)
            outputs.append(tuple(made[node] for node in nodes))
            continue
        groups: dict[tuple[Node, int], list[Node]] = {}
        for place, (values, indices) in enumerate(node.operands for node in nodes):
            groups.setdefault((indices, 0 if sums_scatters else place), []).append(made[values])
        for (indices, _), terms in groups.items():
            scatters.append(Access(index, indices.value, len(results)))
            results.append(array_like(indices))
            outputs.append((reduce(lambda x, y: apply("add", x, y), terms),))

    arguments = arguments or [Array.of((1,), "row")]  # a function has at least one
    parts = tuple(arguments), tuple(results), tuple(outputs)
    plain = Function(function.dtype, *parts, function.numbers)
    return Columnwise(plain, numbers, kept, gathers, scatters)
