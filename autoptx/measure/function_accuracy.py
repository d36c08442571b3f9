"""Checks that a function's f32 kernel is about as accurate as plain FP32 arithmetic.

The graph is evaluated with random errors of half the size that each node is allowed: for a product,
the RMS error that `accuracy.py` allows. A kernel's RMS error may be twice that of this evaluation.
Errors count as shares of their bounds, so that a few ill-conditioned entries do not decide.
"""

import math
from dataclasses import replace

import numpy as np

from autoptx.dtypes import F32, Matrix
from autoptx.measure.function_reference import FunctionReference, as_rows
from autoptx.measure.operator_errors import relative_error
from autoptx.problem.graph import OPERATORS, Node

_UNIT = F32.unit_roundoff
_ALLOWED_RATIO = 2
_PRODUCT_UNITS = 4
_VARIANCE_OF_ROUNDING = 0.18  # in squared units, on average over the numbers of a binade
_LEAST_ENTRIES = 24  # the RMS of fewer is a matter of chance
_KINDS = "general", "positive"


class FunctionProbe:
    """Inputs to run a kernel on, in `reference`, and the judge of its results.

    Odd columns have absolute values, on which the errors of truncating sums add up.
    """

    def __init__(self, reference: FunctionReference) -> None:
        arguments = [x.copy() for x in reference.arguments]
        for x in arguments:
            x[..., 1::2] = np.abs(x[..., 1::2])
        self.reference = reference = replace(reference, arguments=arguments)
        bounds, results = reference.bounds, reference.problem.results
        outputs = bounds.enclose(arguments, reference.factors, "3xtf32", spans_jumps=False)
        self._expected, self._bound = reference.as_results(outputs)

        self._random = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            pairs = zip(bounds.walk(self._with_errors), outputs, strict=True)
            noisy = as_rows(results, [np.broadcast_to(x, y.value.shape) for x, y in pairs])
            self._counts = np.isfinite(noisy + self._expected + self._bound) & (self._bound > 0)
        owners = [np.full((rows, 1), index) for index, rows in enumerate(bounds.rows())]
        # Each output has two samples, one for each kind of column.
        samples = 2 * as_rows(results, owners) + np.arange(noisy.shape[1]) % 2
        self._samples = samples[self._counts].astype(np.int64)
        self._allowed = _ALLOWED_RATIO * self._errors(noisy)
        self._is_judged = (np.bincount(self._samples, minlength=1) >= _LEAST_ENTRIES) & (
            self._allowed > 0
        )

    def share(self, got: Matrix) -> float:
        """The RMS error of `got` as a share of what is allowed: at most 1 passes."""
        return float(self._shares(got).max())

    def describe(self, got: Matrix) -> str:
        output, kind = divmod(int(self._shares(got).argmax()), 2)
        return (
            f"the RMS error of output {output} with {_KINDS[kind]} arguments is "
            f"{self.share(got):.1f} times what f32 allows"
        )

    def _shares(self, got: Matrix) -> Matrix:
        shares = self._errors(got) / np.where(self._is_judged, self._allowed, 1.0)
        return np.where(self._is_judged, np.nan_to_num(shares, nan=math.inf), 0.0)

    def _errors(self, got: Matrix) -> Matrix:
        """The root of each sample's sum of squares."""
        counts = self._counts
        shares = (got[counts] - self._expected[counts]) / self._bound[counts]
        return np.asarray(np.sqrt(np.bincount(self._samples, shares**2, minlength=1)))

    def _with_errors(self, node: Node, operands: list[Matrix]) -> Matrix:
        reference = self.reference
        if not operands:
            return reference.bounds.leaf(node, reference.arguments, reference.factors)
        shape = node.rows, reference.arguments[0].shape[-1]
        if node.kind == "product":
            value, deviation = self._product(node, operands, shape[1])
        else:
            value = np.asarray(OPERATORS[node.kind].function(*operands), np.float64)
            worst = relative_error(node.kind, reference.problem.dtype, operands)
            deviation = np.minimum(worst, np.maximum(_UNIT, worst / 3)) * np.abs(value)
            deviation += F32.smallest_normal * (deviation > 0)
        noise = np.nan_to_num(deviation, posinf=0) * self._random.standard_normal(shape)
        return np.asarray(value + noise)

    def _product(self, node: Node, operands: list[Matrix], columns: int) -> tuple[Matrix, Matrix]:
        """Its value, and the larger of the fixed error and that of an FP32 loop."""
        value, squares = np.zeros((2, node.rows, columns))
        lengths = np.zeros((node.rows, 1))
        for a, x in zip(node.matrices, operands, strict=True):
            held = self.reference.bounds.held[a.hash]
            x = np.broadcast_to(np.where(np.isfinite(x), x, 0.0), (a.shape[1], columns))
            value += held.values @ x
            squares += held.values**2 @ x**2
            lengths += held.rounded.row_lengths[:, None]
        # Along a row, a sum's variance grows in a line, and the square of its mean in a parabola.
        loop = _VARIANCE_OF_ROUNDING * lengths * (squares / 2 + value**2 / 3)
        fixed = _PRODUCT_UNITS**2 * np.maximum(squares, value**2)
        return value, _UNIT * np.sqrt(np.maximum(loop, fixed)) + F32.smallest_normal * (squares > 0)
