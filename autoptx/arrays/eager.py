"""An operator's calls, for a library that neither traces nor differentiates."""

from collections.abc import Callable
from typing import Any

from autoptx.arrays.family import Family, complex_type, real_factor
from autoptx.arrays.libraries import library_of
from autoptx.arrays.libraries.base import name_of
from autoptx.arrays.views import REAL_PARTS


def apply(family: Family, form: int, b: Any, axis: int, out: Any, alpha: Any, beta: Any) -> Any:
    product = family.products[form]
    if type(alpha) is not int or type(beta) is not int:
        alpha, beta = real_factor("alpha", alpha), real_factor("beta", beta)
    if family.imaginary:
        b = _as_complex(b)
    if out is None:
        return product.new(b, axis, alpha)
    product.plan(b, out, axis, alpha, beta).run(b, out, alpha, beta)
    return out


def bind(
    family: Family, form: int, b: Any, axis: int, out: Any, alpha: Any, beta: Any
) -> Callable[[], None]:
    alpha, beta = real_factor("alpha", alpha), real_factor("beta", beta)
    source = _as_complex(b) if family.imaginary else b
    run = family.products[form].plan(source, out, axis, alpha, beta).bind(source, out, alpha, beta)
    if source is b:
        return run
    copy = library_of(type(b)).copy

    def step() -> None:
        copy(b, source)
        run()

    return step


def _as_complex(b: Any) -> Any:
    if name_of(getattr(b, "dtype", None)) in REAL_PARTS:  # a view is slow to make
        return b
    library = library_of(type(b))
    type_name = library.view("b", b).type_name
    if (wanted := complex_type(type_name)) != type_name:
        return library.converted(b, wanted)
    return b
