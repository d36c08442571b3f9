"""Random columns of a function's arguments, in styles that a search can vary."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autoptx.dtypes import Matrix
from autoptx.measure.graph_bounds import GraphBounds
from autoptx.problem.graph import Node

_PROFILES = 8  # the most for one component
_CENTRES = 1, 1, 1, 1, -1, 0, 8
_NARROWINGS = 0, 1, 2, 2, 3, 3, 4, 6
_NOISE_LIMIT = 3  # so that 1 + noise/4 is positive
_SOLVER_STEPS = 100


class Styles(NamedTuple):
    """How each component of each column is drawn, before any rounding to whole numbers:

    2^scale * (the sum of centres * profiles + noise / 2^narrowing)
    """

    scale: Matrix
    narrowing: Matrix
    is_whole: np.ndarray
    centres: Matrix  # with a further axis, for the profiles

    def take(self, columns: np.ndarray) -> "Styles":
        return Styles(*(part[columns] for part in self))

    def joined(self, other: "Styles") -> "Styles":
        return Styles(*map(np.concatenate, zip(self, other, strict=True)))

    @property
    def oddness(self) -> Matrix:
        """About the bits by which each column could hide one entry behind another."""
        bits = np.abs(self.scale) + 2 * self.narrowing + 8 * self.is_whole
        return np.asarray((bits.max(axis=1) + bits.mean(axis=1)) / 2)


class ColumnSource:
    """Makes styles, and draws arguments in them."""

    def __init__(self, bounds: GraphBounds, random: np.random.Generator) -> None:
        self._bounds, self._random = bounds, random
        self._components = sum(array.components for array in bounds.function.arguments)

    def plain(self, columns: int) -> Styles:
        """The standard normal distribution."""
        shape = columns, self._components
        return Styles(
            np.zeros(shape), np.zeros(shape), np.zeros(shape, bool), np.zeros((*shape, _PROFILES))
        )

    def varied(self, parents: Styles, columns: int) -> Styles:
        """Half are parents with a few components changed. The rest are new, and some of those
        have one style in all components."""
        random = self._random
        kind = random.integers(0, 4, (columns, 1))
        is_changed = (kind < 2) | (
            random.random((columns, self._components)) < 1.5 / self._components
        )
        source = np.where(kind == 0, 0, np.arange(self._components))
        fresh = [part[np.arange(columns)[:, None], source] for part in self._random_styles(columns)]
        old = parents.take(random.integers(0, len(parents.scale), columns))
        # A scale also creeps, to close in on a narrow range.
        creeps = (kind == 3) & (random.random(old.scale.shape) < 0.5)
        scale = old.scale + creeps * random.normal(0, 0.7, creeps.shape)
        is_changed &= ~creeps
        return Styles(
            np.where(is_changed, fresh[0], scale),
            np.where(is_changed, fresh[1], old.narrowing),
            np.where(is_changed, fresh[2], old.is_whole),
            np.where(is_changed[..., None], fresh[3], old.centres),
        )

    def draw(self, styles: Styles) -> list[Matrix]:
        """Arguments, with values that their type stores exactly."""
        function, arrays, index = self._bounds.function, [], 0
        for number, array in enumerate(function.arguments):
            shape = array.components, array.rows, len(styles.scale)
            values = self._random.standard_normal(shape).clip(-_NOISE_LIMIT, _NOISE_LIMIT)
            for component, x in enumerate(values):
                scale, narrowing, is_whole, centres = (part[:, index] for part in styles)
                x *= 2**-narrowing
                if centres.any():
                    profiles = [np.ones(array.rows), *self._profiles.get((number, component), ())]
                    x += np.transpose(profiles) @ centres[:, : len(profiles)].T
                x *= 2**scale
                np.rint(x, out=x, where=is_whole > 0)
                index += 1
            arrays.append(function.dtype.b.round(values))
        return arrays

    def _random_styles(self, columns: int) -> Styles:
        random, shape = self._random, (columns, self._components)
        widest = min(40, self._bounds.function.dtype.b.max_exponent - 3)
        scale = random.uniform(-1, 1, shape) * random.choice([0, 0, 2, 4, 12, widest], shape)
        # The centre is zero, or the same in all rows, or follows the other profiles.
        kind = random.choice([0, 1, 1, 2, 2], (*shape, 1))
        is_used = kind == np.where(np.arange(_PROFILES), 2, 1)
        centres = random.choice(_CENTRES, (*shape, _PROFILES)) * is_used
        narrowing = random.choice(_NARROWINGS, shape) * (kind[..., 0] > 0)
        return Styles(scale, narrowing, random.random(shape) < 0.05, centres)

    @cached_property
    def _profiles(self) -> dict[tuple[int, int], list[Matrix]]:
        """For a component, the columns for which its products come nearest to being all ones.

        They give a positive density from a modal basis, or set one slice of rows apart.
        """
        from scipy.sparse.linalg import lsqr

        wanted: dict[Node, list[Matrix]] = defaultdict(list)
        solved: dict[tuple[str, bytes], Matrix] = {}
        for node in reversed(self._bounds.function.products):
            for a, operand in zip(node.matrices, node.operands, strict=True):
                if operand.kind in ("argument", "product"):
                    room = _PROFILES - 1 - len(wanted[operand])
                    for target in [np.ones(node.rows), *wanted[node]][:room]:
                        if (key := (a.hash, target.tobytes())) not in solved:
                            matrix = self._bounds.held[a.hash].values
                            solved[key] = lsqr(matrix, target, iter_lim=_SOLVER_STEPS)[0]
                        wanted[operand].append(solved[key])
        return {node.value: found for node, found in wanted.items() if node.kind == "argument"}
