"""Predicts the time of a packed candidate, in order to rank it.

The numbers are in clocks. They are reasoned from Hopper's rates, and not fitted to timings.
"""

from autoptx.integers import ceil_div
from autoptx.plan import roofline
from autoptx.plan.gathered.workload import Workload
from autoptx.plan.occupancy import LINE_BYTES
from autoptx.plan.packed.geometry import (
    PackedGeometry,
    as_slabs,
    moved_bytes,
    piece_bytes,
    used_range,
)

_LOAD, _STORE = 1800, 600  # until a copy has arrived, and has left, while memory is busy
_COPY_BYTES = 40  # that one SM can move in a clock
_BARRIER = 250  # for a block to drain, start its copies and fill its pipelines again
_BLOCK, _BULK_COPY = 60, 12  # of the SM, to start one
_PIECE_INSTRUCTIONS, _TILE_INSTRUCTIONS = 12, 60  # of a warp
_ISSUE, _WARP_ISSUE = 0.3, 2.5  # for an instruction: of the SM, and of a warp that runs alone
_L2_BYTES = 24  # that L2 can give an SM in a clock, beside B and C
_L1_BYTES = 16 << 10  # of A, that stay in what shared memory leaves of L1
# Instructions that each level of their cache holds, and the clocks to fetch one from beyond it.
_CODE_CACHES = ((2000, 0.6), (8000, 2.0))
_SPILLING_SHARE = 0.95  # of the registers


def estimate_ns(geometry: PackedGeometry, n: int) -> float:
    problem, target, candidate = geometry.problem, geometry.target, geometry.candidate
    work = Workload(geometry)
    tiles = ceil_div(ceil_div(n, geometry.used_columns), target.sm_count)  # for each SM
    resident = min(tiles, work.resident)

    piece_instructions = _piece_instructions(geometry)
    busy = _WARP_ISSUE * (work.warp_instructions + piece_instructions / candidate.warps)
    barriers = _BARRIER * (1 + candidate.one_c)
    busy = roofline.smooth_max(2, busy, work.warp_math_clocks) + barriers
    units = _unit_clocks(geometry, work, piece_instructions)
    # Only other blocks can fill the gaps that a block leaves at its barriers.
    units += barriers / resident**2
    load = _LOAD + problem.k * geometry.row_bytes / _COPY_BYTES
    if candidate.is_persistent:
        lap = max(busy, (load + busy) / candidate.stages)
    else:
        lap = load + busy + _STORE + problem.m * geometry.row_bytes / _COPY_BYTES
    column_bytes = moved_bytes(problem, skips_unused=not geometry.loads_in_bulk)
    memory = n * column_bytes / target.bandwidth_gb_s * roofline.CLOCK_GHZ
    steady = roofline.smooth_max(4, memory, tiles * units, tiles * lap / resident)
    spills = 1 + max(0, work.register_share - _SPILLING_SHARE)
    return float(roofline.LAUNCH_NS + (load + busy + steady * spills) / roofline.CLOCK_GHZ)


def _piece_instructions(geometry: PackedGeometry) -> float:
    """Those that all warps spend on copying one tile."""
    problem = geometry.problem
    b, c = (as_slabs(each, problem.inner) for each in (problem.signature.b, problem.signature.c))
    b_pieces = len(used_range(problem)) / piece_bytes(b)
    c_pieces = problem.m / piece_bytes(c)
    pieces = (b_pieces + c_pieces * (problem.beta != 0)) * (not geometry.loads_in_bulk)
    pieces += c_pieces * (not geometry.stores_in_bulk)
    return _PIECE_INSTRUCTIONS * pieces * geometry.row_bytes / 32


def _unit_clocks(geometry: PackedGeometry, work: Workload, piece_instructions: float) -> float:
    """The time for one tile, if only the SM's units set it."""
    problem, candidate = geometry.problem, geometry.candidate
    instructions = work.instructions + piece_instructions + _TILE_INSTRUCTIONS * candidate.warps
    c_passes = 2 if problem.beta == 0 else 4
    rows = geometry.outline.steps * geometry.unit.depth + problem.k + c_passes * problem.m
    a_reads = candidate.column_warps / (4 if geometry.unit.uses_wgmma else 1)
    copies = geometry.runs * (geometry.loads_in_bulk + geometry.stores_in_bulk)
    return float(
        roofline.smooth_max(
            3,
            work.math_clocks,
            _ISSUE * instructions,
            (rows * geometry.row_bytes + work.a_bytes * a_reads) / LINE_BYTES,
            max(0, work.a_global - _L1_BYTES) / _L2_BYTES,
            max(clocks * work.code * (work.code > held) for held, clocks in _CODE_CACHES),
            _BULK_COPY * copies + _BLOCK * (not candidate.is_persistent),
        )
    )
