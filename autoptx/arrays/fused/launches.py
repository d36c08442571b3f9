"""Launches the kernels of a form on arrays that have been checked."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from autoptx.arrays.fused.layouts import Layouts
from autoptx.arrays.fused.source import Choice
from autoptx.gpu.code import Dimensions, PackedArguments
from autoptx.gpu.contexts import context_on
from autoptx.gpu.driver import check, cuda
from autoptx.integers import round_up

# Temporaries have room for a multiple of so many columns, so that each starts on a cache line.
_PADDED_COLUMNS = 64


class _Launch(NamedTuple):
    launch: Callable[[int, Dimensions, int, int], None]
    grid: Dimensions
    arguments: PackedArguments
    pointers: list[tuple[int, int, int]]  # an argument's place, its array, and the bytes into that


class PreparedForm:
    """The launches for arrays of fixed shapes and strides, of which only the addresses vary.

    Those are the addresses of the arguments, of the results, and then of one array that holds all
    temporaries, if the form has any. That has `workspace` elements.
    """

    def __init__(self, choice: Choice, layouts: Layouts, device: int) -> None:
        n, size = layouts.n, layouts.function.dtype.b.size
        self._device, self._lock, self.workspace = device, threading.Lock(), 0
        count, results = len(layouts.arguments), list(enumerate(layouts.results))
        # For each array, its place among the addresses, the elements after that, and its ld
        kinds: dict[str, list[tuple[int, int, int]]] = {
            "argument": [*layouts.operands],
            "result": [(count + index, 0, each.ld) for index, each in results],
            "temporary": [],
        }
        self._zeroed = [(count + i, x.ld * size) for i, x in results if x.array.is_flat and x.ld]
        padded = round_up(n, _PADDED_COLUMNS)
        for array in choice.form.temporaries:
            kinds["temporary"].append(
                (count + len(results), self.workspace, array.least_ld(padded))
            )
            self.workspace += array.size * padded
        self._launches = []
        for stage, kernel in zip(choice.form.stages, choice.kernels, strict=True):
            signature, integers, pointers = stage.problem.signature, {"n": n}, []
            places = stage.inputs + stage.outputs
            for operand, place in zip(signature.operands, places, strict=True):
                index, start, ld = kinds[place.kind][place.array]
                integers |= {operand.name: 0, operand.ld: place.ld.at(ld)}
                offset = (start + place.offset.at(ld)) * operand.element.size
                pointers.append((signature.args.index(operand.name), index, offset))
            values = [integers[name] for name in signature.args if name in integers]
            arguments = PackedArguments(values, [0] * len(signature.factors))
            grid = kernel.kernel.grid(n)
            self._launches.append(_Launch(kernel.code.launch, grid, arguments, pointers))

    def launch(self, addresses: Sequence[int], numbers: Sequence[float], stream: int) -> None:
        if self._zeroed:  # a kernel only adds to a flat result
            with context_on(self._device):
                for index, size in self._zeroed:
                    check(cuda.cuMemsetD8Async(addresses[index], 0, size, stream))
        with self._lock:
            for launch, grid, arguments, pointers in self._launches:
                integers, doubles = arguments.integers, arguments.doubles
                for place, index, offset in pointers:
                    integers[place] = addresses[index] + offset
                if doubles:
                    for place, number in enumerate(numbers):
                        doubles[place] = number
                launch(self._device, grid, stream, arguments.address)
