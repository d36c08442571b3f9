"""Seeded random functions, each of which verification finds a domain for."""

import itertools
import math
from dataclasses import replace

import numpy as np

from autoptx.dtypes import DTYPES
from autoptx.errors import UnverifiableError
from autoptx.matrix.constant import ConstantMatrix
from autoptx.measure.function_reference import make_function_reference
from autoptx.measure.indexed_reference import make_indexed_reference
from autoptx.measure.period import period_for
from autoptx.problem.function import FLAT, Array, Function, number_name
from autoptx.problem.graph import (
    OPERATORS,
    apply,
    argument,
    as_node,
    gather,
    named,
    product,
    row_values,
    scatter,
)

TYPES = "f64", "f32", "f16", "bf16"
MATRICES = "dense", "sparse", "kronecker", "selection"
_ARITHMETIC = ("add", "sub", "mul", "fma")
_COMPARISONS = "lt", "le", "eq", "ne"
_COLUMNS = 61


def random_function(
    seed,
    *,
    dtype=None,
    layout=None,
    most_rows=40,
    steps=None,
    matrices=MATRICES,
    indices=False,
    for_gpu=False,
):
    """`layout` is row or col for all arrays, or else any order in memory. `steps` is about the
    number of operations. With no `matrices` there is no product. With `indices` it gathers, or
    scatters, or both. A GPU verifies on more columns, which need a domain too."""
    for attempt in itertools.count():
        random = np.random.default_rng([seed, attempt])
        name = dtype or TYPES[seed % len(TYPES)]
        builder = _Builder(random, layout, most_rows, matrices)
        function = builder.function(DTYPES[name], steps or int(random.integers(2, 14)), indices)
        try:
            for columns in (_COLUMNS, period_for(function))[: 1 + for_gpu]:
                (make_indexed_reference if indices else make_function_reference)(function, columns)
        except UnverifiableError:
            continue
        return function


class _Builder:
    def __init__(self, random, layout, most_rows, matrices):
        self.random, self.matrices = random, matrices
        self.layout = layout or self.pick(["row", "row", "col", "col", None])
        # Each count of rows is kept as the sides of a box, so that Kronecker products fit them.
        axes = self.pick(
            [1, 2, 2, 3] if "kronecker" not in matrices or len(matrices) > 1 else [2, 3]
        )
        longest = max(2, int(most_rows ** (1 / axes) + 1e-9))
        boxes = [
            random.integers(2, longest + 1, axes).tolist() for _ in range(self.pick([1, 2, 3]))
        ]
        self.boxes = {math.prod(box): box for box in boxes[: 3 if matrices else 1]}
        self.numbers = self.pick([0, 0, 1, 2])
        self.nodes, self.unused = [], []

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def function(self, dtype, steps, has_indices):
        arguments = []
        for index in range(self.pick([1, 1, 2, 2, 3])):
            rows = 1 if index and self.chance(0.25) else self.pick([*self.boxes])
            arguments.append(array := self.array(rows))
            for component in range(array.components):
                self.add(argument(index, component, rows))
        scatters = has_indices and dtype.b == dtype.accumulator and self.chance(0.75)
        indices = self.indices(arguments) if has_indices else []
        if indices and (not scatters or self.chance(0.7)):
            self.gathers(arguments, indices)
        for _ in range(steps):
            self.add(self.product() if self.matrices and self.chance(0.35) else self.pointwise())

        results, outputs, overwrites = [], [], {}
        for index in range(self.pick([1, 1, 1, 2, 3])):
            if scatters and (not index or self.chance(0.4)):
                targets = [self.pick(indices) for _ in range(self.pick([1, 1, 2, 3]))]
                results.append(FLAT)
                outputs.append(tuple(scatter(self.to_scatter(x.rows), x) for x in targets))
                continue
            rows = (self.unused or self.nodes)[-1].rows
            rows = self.pick([*self.boxes]) if rows == 1 and self.chance(0.5) else rows
            free = [
                number
                for number, array in enumerate(arguments)
                if (array.rows, array.kind) == (rows, "real") and number not in overwrites.values()
            ]
            if free and self.chance(0.35):
                overwrites[index] = self.pick(free)
            results.append(
                arguments[overwrites[index]] if index in overwrites else self.array(rows)
            )
            outputs.append(tuple(self.output(rows) for _ in range(results[-1].components)))
        parts = tuple(arguments), tuple(results), tuple(outputs)
        return Function(dtype, *parts, self.numbers, tuple(overwrites.items()))

    def indices(self, arguments):
        """Adds arrays of indices, and gives their components."""
        nodes = []
        for _ in range(self.pick([1, 1, 2])):
            array = self.array(1 if self.chance(0.1) else self.pick([*self.boxes]))
            nodes += (argument(len(arguments), x, array.rows) for x in range(array.components))
            arguments.append(replace(array, kind=self.pick(["s32", "s64"])))
        return nodes

    def gathers(self, arguments, indices):
        for _ in range(self.pick([1, 1, 2, 3])):
            for _ in range(self.pick([1, 1, 2])):
                self.add(gather(len(arguments), self.pick(indices)))
            arguments.append(FLAT)

    def to_scatter(self, rows):
        """The latest node, if a product can give it so many rows."""
        if self.matrices and self.unused and self.unused[-1].rows not in (1, rows):
            x = self.unused.pop()
            self.add(product([(ConstantMatrix(self.matrix(rows, x.rows)), x)]))
        return self.output(rows)

    def array(self, rows):
        shape = (*self.pick([(), (), (), (1,), (2,), (3,), (2, 2)]), rows)
        if self.layout:
            return Array.of(shape, self.layout)
        return Array(shape, tuple(self.random.permutation(len(shape) + 1).tolist()))

    def add(self, node):
        self.nodes.append(node)
        self.unused.append(node)

    def take(self, fits=lambda node: True):
        """A node that fits, or None. The latest that nothing uses yet is likeliest."""
        fresh, old = ([x for x in nodes if fits(x)] for nodes in (self.unused, self.nodes))
        if fresh and self.chance(0.8):
            node = fresh[-1] if self.chance(0.6) else self.pick(fresh)
            self.unused.remove(node)
            return node
        return self.pick(old) if old else None

    def leaf(self, rows):
        if self.numbers and self.chance(0.4):
            return named(number_name(int(self.random.integers(self.numbers))))
        if rows > 1 and self.chance(0.4):
            return row_values(ConstantMatrix(self.random.uniform(-1, 2, (rows, 1))))
        return as_node(self.pick([1, 2, -0.5, 0.3, 1.7]))

    def beside(self, rows):
        """Something that may be combined with a node of so many rows."""
        node = None if self.chance(0.3) else self.take(lambda x: x.rows in (1, rows))
        return node or self.leaf(rows)

    def output(self, rows):
        node = self.beside(rows) if self.chance(0.1) else self.take(lambda x: x.rows in (1, rows))
        node = node or self.leaf(rows)
        # What would otherwise be left out of the graph is added in.
        for other in [x for x in self.unused if x.rows in (1, rows) and x.operands][:2]:
            self.unused.remove(other)
            node = apply("add", node, other)
        return node

    def pointwise(self):
        kind, x = self.pick([*OPERATORS, *_ARITHMETIC * 2]), self.take()
        if kind in ("sqrt", "log", "pow"):
            x = self.positive(x)
        if kind == "pow":
            return apply(kind, x, self.pick([1.4, -0.3, 2.5, 1 / 3]))
        if kind == "div":
            return apply(kind, self.beside(x.rows), self.positive(x))
        if kind == "where":
            condition = apply(self.pick(_COMPARISONS[:2]), self.beside(x.rows), x)
            return apply(kind, condition, self.beside(x.rows), x)
        if kind in _COMPARISONS:
            # With `max`, equality holds about as often as not.
            y = self.beside(x.rows)
            mask = apply(kind, apply("max", x, 0), 0) if kind in ("eq", "ne") else apply(kind, x, y)
            return apply("fma", mask, y, x)
        operands = [x, *(self.beside(x.rows) for _ in range(OPERATORS[kind].arity - 1))]
        return apply(kind, *(operands[i] for i in self.random.permutation(len(operands))))

    def positive(self, x):
        """Sometimes `x` itself, which leaves it to verification to find where it is positive."""
        if self.chance(0.25):
            return x
        return apply("add", apply("abs", x), 0.5) if self.chance(0.5) else apply("fma", x, x, 0.25)

    def product(self):
        rows = 1 if self.chance(0.08) else self.pick([*self.boxes])
        operands = [self.take() for _ in range(self.pick([1, 1, 1, 2, 3]))]
        return product((ConstantMatrix(self.matrix(rows, x.rows)), x) for x in operands)

    def matrix(self, m, k):
        kind, random = self.pick(self.matrices), self.random
        if kind == "kronecker" and m > 1 and k > 1:
            a = np.ones((1, 1))
            for height, width in zip(self.boxes[m], self.boxes[k], strict=True):
                a = np.kron(a, self.factor(height, width))
            return a
        if kind == "selection":
            if m == 1:
                return np.ones((1, k))
            picked = random.integers(0, k, m) if self.chance(0.5) else np.arange(m) + k // 3
            return (picked[:, None] == np.arange(k)).astype(float)
        a = random.standard_normal((m, k))
        if kind == "sparse":
            is_kept = random.random((m, k)) < min(0.5, 3 / k)
            is_kept[random.integers(m), random.integers(k)] = True
            return a * is_kept / 2
        return a / math.sqrt(k)

    def factor(self, height, width):
        if height == width and self.chance(0.4):
            return np.eye(height)
        a = self.random.standard_normal((height, width)) / math.sqrt(width)
        # Interpolation and derivatives on symmetric points have this symmetry.
        return (a + self.pick([1, -1]) * a[::-1, ::-1]) / 1.5 if self.chance(0.4) else a
