"""What `inspect` says about a saved function."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem.function import Function
from autoptx.problem.function_json import arrays_json
from autoptx.problem.graph import OPERATORS
from autoptx.report.factors import report_factors


def function_facts(function: Function) -> dict[str, Any]:
    return {
        "hash": function.hash,
        "dtype": function.dtype.name,
        **arrays_json(function),
        "products": [list(map(_matrix_facts, node.matrices)) for node in function.products],
        "pointwise": _count_pointwise(function),
        "indexed": _count_indexed(function),
        "bytes_per_column": function.bytes_per_column,
    }


def function_lines(function: Function) -> Iterator[str]:
    signature = function.signature
    yield f"function    {function.dtype.name}, {function.bytes_per_column:,} bytes a column"
    for operand, array in zip(signature.b, function.arguments, strict=True):
        yield f"argument    {operand.name}: {array.describe()}"
    for number, (operand, array) in enumerate(zip(signature.c, function.results, strict=True)):
        shared = [signature.b[one].name for result, one in function.overwrites if result == number]
        may_be = f", which may be {' or '.join(shared)}" if shared else ""
        zeroed = ", and which must be zeroed first" * array.is_flat
        yield f"result      {operand.name}: {array.describe()}{may_be}{zeroed}"
    if signature.factors:
        yield f"numbers     {', '.join(signature.factors)}"
    products = (" + ".join(map(_describe_matrix, node.matrices)) for node in function.products)
    for text, count in Counter(products).items():
        yield f"product     {text}" + f", {count} times" * (count > 1)
    for kind, count in _count_indexed(function).items():
        yield f"{kind:<12}{count:,} entries a column"
    if counts := _count_pointwise(function):
        yield f"pointwise   {', '.join(f'{count} {kind}' for kind, count in counts.items())}"
    yield f"hash        {function.hash}"


def _count_pointwise(function: Function) -> dict[str, int]:
    kinds = Counter(node.kind for node in function.nodes if node.kind in OPERATORS)
    return dict(kinds.most_common())


def _count_indexed(function: Function) -> dict[str, int]:
    """The entries that it gathers and scatters for each column."""
    counts: Counter[str] = Counter()
    for node in function.nodes:
        if node.kind in ("gather", "scatter"):
            counts[node.kind] += node.rows
    return dict(counts)


def _matrix_facts(a: ConstantMatrix) -> dict[str, Any]:
    return {"shape": a.shape, "nnz": a.nnz, "factors": report_factors(a)[0]}


def _describe_matrix(a: ConstantMatrix) -> str:
    factors = report_factors(a)[0]
    kind = ", Kronecker" if factors and factors["terms"] else ""
    return f"{a.shape[0]} x {a.shape[1]} ({a.nnz:,} nonzeros{kind})"
