"""A whole graph in the registers of a warp, with its products on tensor cores.

A warp computes C^T = B^T A^T. That gives each of four neighbouring lanes a quarter of the rows of
the same columns, so these lanes are four lines. The rows and columns of a constant A may be put in
any order, so a result is the next product's operand as it lies.
"""

from dataclasses import dataclass

import numpy as np

from autoptx.dtypes import DType
from autoptx.integers import ceil_div
from autoptx.matrix.constant import Indices
from autoptx.plan.algorithm import Unfit
from autoptx.plan.fused.lines import Lines, part_of_graph
from autoptx.plan.fused.rewrite import Rewritten
from autoptx.problem.graph import Node
from autoptx.problem.kernel import VECTOR_BYTES

QUAD = 4  # lanes that hold a column
_MOST_ROWS = 1024  # a product with more has tiles that no SM has room for


@dataclass(frozen=True, eq=False)
class WarpLines(Lines):
    """Past a node's last row, a lane has a copy of that row."""

    heights: dict[int, int]  # by a node's rows

    def height(self, node: Node) -> int:
        return self.heights[node.rows]


def step_slots(dtype: DType) -> int:
    """The rows of an operand that each lane gives to one instruction."""
    return 4 if dtype.b.size == 2 else 2


def warp_lines(graph: Rewritten, dtype: DType, layout: str) -> WarpLines:
    nodes, leaves = part_of_graph(graph.stores, ())
    if max(node.rows for node in nodes) > _MOST_ROWS:
        raise Unfit(f"a warp's registers cannot hold over {_MOST_ROWS} rows")
    heights, pieces = {}, {}
    for rows in {node.rows for node in nodes}:
        # Where rows are neighbours in memory, a lane has runs of them, and reads each at once.
        longest = VECTOR_BYTES // dtype.b.size if layout == "col" else 1
        run = max(
            each
            for each in (1, 2, 4, 8)
            if each == 1 or (each <= longest and rows % (QUAD * each) == 0)
        )
        slots = max(run, step_slots(dtype))
        heights[rows], pieces[rows] = QUAD * slots, _pieces(rows, run, slots)
    return WarpLines(
        QUAD, {node: pieces[node.rows] for node in nodes}, leaves, set(graph.stores), heights
    )


def _pieces(rows: int, run: int, slots: int) -> dict[int, Indices]:
    slot, lane = np.indices((ceil_div(rows, QUAD), QUAD))
    held = np.minimum((slot // run * QUAD + lane) * run + slot % run, rows - 1)
    return {QUAD * first: held[first : first + slots] for first in range(0, len(held), slots)}


def real_lanes(rows: Indices) -> int:
    """How many lanes of a slot have a row of their own."""
    return len(set(rows.tolist()))
