"""Estimates the time of a fused kernel, from how busy it keeps each unit of an SM."""

from autoptx.plan import roofline
from autoptx.plan.fused.candidate import FusedCandidate
from autoptx.plan.fused.outline import Outline
from autoptx.plan.fused.plan import blocks_per_tile
from autoptx.plan.fused.resources import registers_needed
from autoptx.plan.fused.workload import count_work
from autoptx.plan.occupancy import register_limit
from autoptx.problem.function import Function
from autoptx.problem.target import Target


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
        3,
        mem,
        fma + mma,
        w.instructions / 4,
        lsu,
        l2,
        serial / (candidate.blocks * candidate.teams),
    )
    return float(t / candidate.columns * max(1, need / limit) ** 2)
