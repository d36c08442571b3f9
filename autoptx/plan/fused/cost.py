"""Estimates the time of a fused kernel, from how busy it keeps each unit of an SM."""

import numpy as np

from autoptx.matrix.constant import ConstantMatrix
from autoptx.plan import roofline
from autoptx.plan.fused.candidate import FusedCandidate
from autoptx.plan.fused.methods import methods_of
from autoptx.plan.fused.outline import Outline
from autoptx.plan.fused.phases import MOST_MULTIPLICATIONS
from autoptx.plan.fused.plan import blocks_per_tile
from autoptx.plan.fused.resources import registers_needed
from autoptx.plan.fused.workload import count_work
from autoptx.plan.occupancy import register_limit
from autoptx.problem.function import Function
from autoptx.problem.target import Target

_BY_ROWS_RATE = 8  # multiply-adds for each clock and SM, each of which reads memory twice


def estimate(
    function: Function, outline: Outline, candidate: FusedCandidate, target: Target, n: int
) -> float:
    w = count_work(outline, candidate, blocks_per_tile(outline, candidate))
    dt = outline.dtype
    mem = (
        function.bytes_per_column
        * candidate.columns
        / (target.bandwidth_gb_s / target.sm_count / 1.75)
    )
    if outline.layout == "row":
        mem *= 1 + 0.15 * (32 / (candidate.columns * candidate.teams * dt.b.size)) ** 2
    fma = w.fma * 32 / roofline.fma_rate(dt, target)
    mma = w.tensor_products / (roofline.mma_rate(dt, target) or 1)
    lsu = w.shared_clocks + w.lines
    l2 = (w.read_sectors / 2 + w.written_sectors) / 2
    limit, need = (
        register_limit(candidate.threads * candidate.blocks),
        registers_needed(outline, candidate.width),
    )
    spare = max(limit - need, 0) + 8
    waits = sum(max(1, r / spare) for r in w.read_registers) + bool(candidate.staging)
    serial = (
        2 * w.serial_instructions
        + 150 * len(outline.phases)
        + waits * (500 if candidate.prefetch else 800)
        + 500
    )
    t = roofline.smooth_max(
        min(3, 1.5 + 0.6 * np.log2(candidate.blocks * candidate.teams)),
        mem,
        fma + mma,
        w.instructions / 4,
        lsu,
        l2,
        serial / (candidate.blocks * candidate.teams),
    )
    return float(t / candidate.columns * max(1, need / limit) ** 2)


def least_product_ns(function: Function, a: ConstantMatrix, target: Target) -> float:
    """For one column, by the best way to multiply that has room for the matrix."""
    (m, k), dtype = a.shape, function.dtype
    ways = [(a.nnz, _BY_ROWS_RATE)]
    if a.nnz <= MOST_MULTIPLICATIONS:
        ways.append((a.nnz, roofline.fma_rate(dtype, target)))
    if 2 * m * k * dtype.b.size <= target.shared_per_block and roofline.mma_rate(dtype, target):
        ways.append((m * k, roofline.mma_rate(dtype, target)))
    if terms := methods_of(function).factors.terms(a):
        sides = sum(width for term in terms for _, width in term.shapes)
        ways.append((min(m, k) * sides, roofline.fma_rate(dtype, target)))
    return min(roofline.math_ns(target, *way) for way in ways)
