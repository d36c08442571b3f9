"""The pointwise work of a function, as the kernel of its one product sees it."""

from typing import NamedTuple

from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem.function import Step
from autoptx.problem.graph import Node
from autoptx.problem.operands import Operand, Signature


class View(NamedTuple):
    """One component of a function's array, as a matrix. With one row, it steps down by nothing."""

    array: Operand
    start: Step
    down: Step
    across: Step

    def suits(self, layout: str) -> bool:
        """Whether it lies as B and C do in that layout."""
        return self.across == Step(0, 1) if layout == "row" else self.down in (Step(), Step(0, 1))


class PointwiseWork(NamedTuple):
    """Takes the place of alpha and beta. A plain product has none of any of these.

    `outputs` has a node for each of `stores`, and then one for C. Their inputs are the run-time
    numbers, "sum", "load0", "load1"... for the `loads`, and "row0", "row1"... for the `row_values`.
    The loads and the stores are called *side arrays*.
    """

    outputs: tuple[Node, ...] = ()
    b: View | None = None
    c: View | None = None
    loads: tuple[View, ...] = ()
    stores: tuple[View, ...] = ()
    row_values: tuple[ConstantMatrix, ...] = ()
    signature: Signature | None = None  # the function's

    @property
    def side_arrays(self) -> tuple[View, ...]:
        return self.loads + self.stores
