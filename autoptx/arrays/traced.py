"""An operator's calls inside a function that is being traced."""

from typing import Any, NoReturn

import numpy as np

from autoptx.arrays.family import TRANSPOSED, Family
from autoptx.tracing import TraceError
from autoptx.tracing.products import along
from autoptx.tracing.values import Value


def apply(family: Family, form: int, b: Any, axis: int, out: Any, alpha: Any, beta: Any) -> Any:
    if family.imaginary:
        raise TraceError("a fused function is real: multiply by the two parts of A separately")
    c = alpha * along(family.a.transposed() if form & TRANSPOSED else family.a, b, axis)
    if out is None:
        return c
    return np.add(c, beta * out if isinstance(beta, Value) or beta else 0, out=out)


def bind(*_: Any) -> NoReturn:
    raise TraceError("nothing can be bound inside a fused function: write `op @ b`")
