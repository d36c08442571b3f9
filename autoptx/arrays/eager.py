"""An operator's calls, for a library that neither traces nor differentiates."""

from collections.abc import Callable
from typing import Any

from autoptx.arrays.family import Family, real_factor


def apply(family: Family, form: int, b: Any, axis: int, out: Any, alpha: Any, beta: Any) -> Any:
    product = family.product(form)
    if type(alpha) is not int or type(beta) is not int:
        alpha, beta = real_factor("alpha", alpha), real_factor("beta", beta)
    if out is None:
        return product.new(b, axis, alpha)
    product.plan(b, out, axis, alpha, beta).run(b, out, alpha, beta)
    return out


def bind(
    family: Family, form: int, b: Any, axis: int, out: Any, alpha: Any, beta: Any
) -> Callable[[], None]:
    alpha, beta = real_factor("alpha", alpha), real_factor("beta", beta)
    return family.product(form).plan(b, out, axis, alpha, beta).bind(b, out, alpha, beta)
