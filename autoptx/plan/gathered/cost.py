"""Predicts the time of a candidate. It only ranks them; the GPU decides.

The time is a smooth maximum of what memory, each of an SM's units, and the waits of one block
would take alone. The weights in `configs/cost.toml` are fitted to timings.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from autoptx.config import read_config
from autoptx.plan.gathered.candidate import GatheredCandidate
from autoptx.plan.gathered.geometry import Geometry
from autoptx.plan.gathered.workload import Workload
from autoptx.plan.roofline import smooth_max
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

# With an odd pitch, the ends of each run of C share their 32-byte sectors with another warp's.
_RAGGED_STORE_BYTES = 24


def estimate_ns(
    problem: Problem, target: Target, candidates: Sequence[GatheredCandidate], n: int, aligned: bool
) -> list[float]:
    config = read_config("cost")
    work = _workloads(problem, target, tuple(candidates))
    times = predict_ns(work, n, target.sm_count, config["weights"])
    if not aligned:
        ends = 1 / work.store_bytes + 4 / work.row_bytes
        times *= 1 + work.write_share * _RAGGED_STORE_BYTES * ends
    factors = (config["designs"][candidate.design] for candidate in candidates)
    return [float(time * factor) for time, factor in zip(times, factors, strict=True)]


@lru_cache(32)
def _workloads(problem: Problem, target: Target, candidates: tuple[GatheredCandidate, ...]) -> Any:
    return stack_workloads([Geometry(problem, target, each) for each in candidates])


def stack_workloads(geometries: Sequence[Geometry]) -> SimpleNamespace:
    """The fields of their `Workload`s, as arrays."""
    rows = [vars(Workload(each)) for each in geometries]
    return SimpleNamespace(**{key: np.array([row[key] for row in rows], float) for key in rows[0]})


def _switch(value: Any, middle: float) -> Any:
    """Rises from 0 to 1 as `value` passes `middle`."""
    return value**3 / (value**3 + middle**3)


def predict_ns(work: SimpleNamespace, n: Any, sm_count: int, weights: Mapping[str, float]) -> Any:
    """`n` may be an array, as the fields of `work` are."""
    w = weights
    tiles = np.ceil(n / work.columns)
    blocks_per_sm = np.ceil(tiles * work.blocks / sm_count)
    resident = np.minimum(blocks_per_sm, work.resident)

    unevenness = w["narrow_rows"] / work.row_bytes + w["persistence"] * work.persistent
    writing = w["writing"] + w["narrow_stores"] / work.store_bytes + w["tensor"] * work.tensor
    memory = n * work.column_ns * (w["memory"] + unevenness + writing * work.write_share)

    misses = _switch(work.code, w["code_cache"]) * work.code
    rereads = work.reread_bytes * _switch(work.l1_pressure, w["l1_cache"])
    spills = 1 + w["spills"] * _switch(work.register_share, w["register_share"]) * (1 + work.eager)
    per_tile = smooth_max(
        w["unit_sharpness"],
        w["math"] * work.math_clocks,
        w["instruction"] * work.instructions,
        w["line"] * work.line_accesses * spills,
        w["l2_byte"] * work.l2_bytes + w["reread_byte"] * rereads,
        w["fetch"] * misses * work.blocks / resident ** w["fetch_sharing"],
        w["copy"] * work.copy_clocks / resident,
        w["block"] * work.blocks * (1 - work.persistent),
    )
    units = blocks_per_sm / work.blocks * per_tile

    fetching = w["warp_fetch"] * _switch(work.code, w["code_cache"])
    fetching += w["warp_far_fetch"] * _switch(work.code * work.blocks, w["far_code_cache"])
    patience = 1 + w["late_reads"] * (1 - work.eager)
    busy = (
        (w["warp_instruction"] + fetching) * work.warp_instructions
        + w["warp_math"] * work.warp_math_clocks
        + w["warp_lookup"] * work.warp_lookups
        + w["warp_old_read"] * work.warp_old_reads
        + w["sweep"] * work.sweeps
        + w["barrier"] * work.barriers
        + w["cluster_barrier"] * work.cluster_barriers
    )
    reading = w["read"] + w["warp_read"] * work.warp_reads * patience
    lap = np.where(
        work.persistent, smooth_max(2, busy, w["ring_read"] / work.ring_depth), busy + reading
    )
    waits = blocks_per_sm / resident * lap

    # Nothing overlaps the first block, whose code and tables are not yet in the SM.
    start = (
        w["launch"]
        + w["first_busy"] * busy
        + w["first_read"] * reading
        + w["first_code"] * work.code
        + w["first_persistent"] * work.persistent
        + w["first_tile"] * per_tile / work.blocks
    )
    return start + smooth_max(w["sharpness"], memory, units, waits)
