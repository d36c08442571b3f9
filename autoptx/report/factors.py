"""What `inspect` says about a matrix's Kronecker factors."""

from typing import Any

from autoptx.dtypes import F32, F64
from autoptx.matrix.constant import ConstantMatrix
from autoptx.matrix.kronecker import NotFactored, find_factors


def report_factors(a: ConstantMatrix) -> tuple[dict[str, Any] | None, list[str]]:
    """As JSON and as lines: the factors for f64, or else how near they came and those for f32."""
    near_miss = None
    for sums, dtypes in ((F64, ["f64", "f32"]), (F32, ["f32"])):
        try:
            factoring = find_factors(a, sums)
        except NotFactored as reason:
            if not reason.is_near_miss:
                break
            near_miss = near_miss or str(reason)
        else:
            facts = factoring.facts() | {"dtypes": dtypes, "near_miss": near_miss}
            lines = [f"In f32 only: {factoring.describe()}", near_miss] if near_miss else []
            return facts, lines or [factoring.describe()]
    if not near_miss:
        return None, []  # it is not even near a product
    facts = {"arrangement": None, "terms": [], "dtypes": [], "near_miss": near_miss}
    return facts, [near_miss]
