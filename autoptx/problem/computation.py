"""What one kernel computes, and the counts by which a search judges either kind."""

from typing import NamedTuple

from autoptx.problem.function import Function
from autoptx.problem.indices import FunctionWithIndices
from autoptx.problem.product import Problem

Computation = Problem | Function


class Counts(NamedTuple):
    """For one column."""

    inputs: int
    outputs: int
    nonzeros: int  # the multiply-adds of its products
    dense: int  # the same with their zeros, and one for each entry of any other node


def counts_of(problem: Computation) -> Counts:
    if isinstance(problem, Problem):
        return Counts(problem.k, problem.m, problem.a.nnz, problem.m * problem.k)
    matrices = [a for node in problem.products for a in node.matrices]
    gathered, scattered = (
        sum(x.rows for x in problem.nodes if x.kind == kind) for kind in ("gather", "scatter")
    )
    return Counts(
        gathered + sum(array.size for array in problem.arguments),
        scattered + sum(array.size for array in problem.results),
        sum(a.nnz for a in matrices),
        sum(a.shape[0] * a.shape[1] for a in matrices) + sum(node.rows for node in problem.nodes),
    )


def has_indices(problem: Computation) -> bool:
    return isinstance(problem, Function) and problem.has_indices


def matrix_bytes(problem: Computation) -> int:
    """The memory that its constants, and any indices that it carries, take on the host."""
    if isinstance(problem, Problem):
        return problem.a.nbytes
    indices = problem.indices.arrays.values() if isinstance(problem, FunctionWithIndices) else ()
    return sum(a.nbytes for a in problem.matrices) + sum(x.nbytes for x in indices)
