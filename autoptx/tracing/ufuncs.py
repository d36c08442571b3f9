"""The ufuncs of NumPy and SciPy that can be traced, which Python's operators also come to."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autoptx.problem.graph import Node
from autoptx.tracing.algebra import operate, power, sign
from autoptx.tracing.errors import TraceError
from autoptx.tracing.pointwise import as_operand, is_bool, is_sparse, pointwise
from autoptx.tracing.products import matmul
from autoptx.tracing.values import UFUNCS, Rule, Traced


def _one(kind: str) -> Rule:
    return partial(operate, kind)


def _logistic(x: Node) -> Node:
    return operate("div", 1, operate("add", 1, operate("exp", operate("neg", x))))


_ARITHMETIC: dict[str, Rule] = {
    "add": _one("add"),
    "subtract": _one("sub"),
    "multiply": _one("mul"),
    "divide": _one("div"),
    "negative": _one("neg"),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "absolute": _one("abs"),
    "fabs": _one("abs"),
    "sign": sign,
    "square": lambda x: operate("mul", x, x),
    "reciprocal": lambda x: operate("div", 1, x),
    "sqrt": _one("sqrt"),
    "power": power,
    "float_power": power,
    "exp": _one("exp"),
    "expit": _logistic,
    "log": _one("log"),
    "log2": lambda x: operate("div", operate("log", x), math.log(2)),
    "log10": lambda x: operate("div", operate("log", x), math.log(10)),
    "tanh": _one("tanh"),
    "erf": _one("erf"),
    "minimum": _one("min"),
    "maximum": _one("max"),
}
_COMPARISONS: dict[str, Rule] = {
    "less": _one("lt"),
    "less_equal": _one("le"),
    "greater": lambda x, y: operate("lt", y, x),
    "greater_equal": lambda x, y: operate("le", y, x),
    "equal": _one("eq"),
    "not_equal": _one("ne"),
    "isnan": lambda x: operate("ne", x, x),
    "isinf": lambda x: operate("eq", operate("abs", x), math.inf),
    "isfinite": lambda x: operate("lt", operate("abs", x), math.inf),
}
_LOGIC: dict[str, Rule] = {
    "logical_and": _one("mul"),
    "logical_or": _one("max"),
    "logical_xor": _one("ne"),
    "logical_not": lambda x: operate("eq", x, 0),
}
_BITWISE = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
# What NumPy's arithmetic means if every operand is a truth value.
_ON_TRUTH_VALUES = {
    "add": "logical_or",
    "maximum": "logical_or",
    "multiply": "logical_and",
    "minimum": "logical_and",
    "absolute": "logical_or",
}


def _truth(value: Any) -> Any:
    operand = as_operand(value)
    return operand if is_bool(operand) else as_operand(operand != 0)


def _arithmetic(name: str, *inputs: Any) -> Any:
    if name == "multiply" and any(isinstance(each, Traced) for each in inputs):
        if any(isinstance(each, np.matrix) for each in inputs):
            raise TraceError("`*` with a numpy.matrix is a product: write `@`, or use an array")
        if any(is_sparse(each) and type(each).__name__.endswith("matrix") for each in inputs):
            return matmul(*inputs)  # as SciPy's older classes have it
    operands = list(map(as_operand, inputs))
    if name in _ON_TRUTH_VALUES and all(map(is_bool, operands)):
        return _logic(_ON_TRUTH_VALUES[name], operands[0], operands[-1])
    return pointwise(_ARITHMETIC[name], operands, name)


def _compare(name: str, *inputs: Any) -> Any:
    return pointwise(_COMPARISONS[name], list(map(as_operand, inputs)), name, is_bool=True)


def _logic(name: str, *inputs: Any) -> Any:
    return pointwise(_LOGIC[name], list(map(_truth, inputs)), name, is_bool=True)


def _bitwise(name: str, *inputs: Any) -> Any:
    if not all(is_bool(as_operand(each)) for each in inputs):
        raise TraceError("& | ^ and ~ need comparisons, each in brackets: (x > 0) & (y > 0)")
    return _logic(_BITWISE[name], *inputs)


def where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise TraceError("np.where needs a condition and two values")
    x, y = map(as_operand, choices)
    return pointwise(_one("where"), [_truth(condition), x, y], "where", is_bool(x) and is_bool(y))


_KINDS: list[tuple[Callable[..., Any], dict[str, Any]]] = [
    (_arithmetic, _ARITHMETIC),
    (_compare, _COMPARISONS),
    (_logic, _LOGIC),
    (_bitwise, _BITWISE),
]
UFUNCS.update({name: partial(kind, name) for kind, names in _KINDS for name in names})
UFUNCS.update(matmul=matmul, where=where)
