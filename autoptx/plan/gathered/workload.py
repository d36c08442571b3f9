"""Counts the work in a candidate, from its outline alone."""

from typing import NamedTuple

from autoptx.integers import ceil_div, round_up
from autoptx.plan import roofline
from autoptx.plan.gathered.candidate import GatheredCandidate
from autoptx.plan.gathered.geometry import PACKET_BYTES, Geometry
from autoptx.plan.gathered.resources import Resources
from autoptx.plan.occupancy import LINE_BYTES
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

_KEPT_LITERALS = 24  # f64 constants that ptxas keeps in registers, two registers for each
_L1_BEYOND_SHARED = 28 << 10  # Hopper has 256 KiB for L1 and shared memory, and shares out 228
_WGMMA_INSTRUCTIONS = 14  # for a tile: six products, their descriptors, and the fences
_BULK_COPY_CLOCKS = 8  # for a producer warp to start the copy of one row
_WARP_COPY_BYTES = 512  # that a warp moves with one cp.async


class Workload(NamedTuple):
    """What one tile of columns asks of an SM, over all its blocks. `warp_` is the busiest warp."""

    columns: float
    blocks: float
    resident: float
    column_ns: float  # at the memory floor
    row_bytes: float
    store_bytes: float  # that a warp writes side by side
    write_share: float
    math_clocks: float
    instructions: float
    code: float
    line_accesses: float
    l2_bytes: float
    reread_bytes: float  # from L1 if they are still there, else from L2
    l1_pressure: float
    copy_clocks: float
    warp_instructions: float
    warp_math_clocks: float
    warp_reads: float  # one after another, each as slow as memory
    warp_lookups: float  # one after another, in tables
    warp_old_reads: float
    sweeps: float  # elements that one thread moves between global and shared memory
    barriers: float
    cluster_barriers: float
    persistent: float
    ring_depth: float  # tiles in flight
    register_share: float
    eager: float
    tensor: float


def _padded_steps(geometry: Geometry, steps: float, groups: float) -> float:
    """The compact form fills up the last round of each pass."""
    passes = groups / max(1, geometry.outline.most_held)
    return steps + passes * max(0, geometry.candidate.unroll - 1) / 2


def _tiles(geometry: Geometry) -> float:
    """The tiles that are multiplied. The compact form has one for every group at every step."""
    outline = geometry.outline
    if not geometry.candidate.is_compact:
        return outline.tiles
    steps = _padded_steps(geometry, outline.steps, geometry.counts.group_count)
    return steps * outline.most_held * geometry.counts.parts_per_tile


def _clocks_per_tile(geometry: Geometry) -> float:
    """The clocks that a whole SM takes to multiply one tile by one strip."""
    unit, target, mma = geometry.unit, geometry.target, geometry.unit.instruction
    products = unit.height * unit.depth * unit.across * unit.columns * unit.math_excess
    if mma is None:
        return products / roofline.fma_rate(unit.dtype, target)
    speedup = roofline.WGMMA_SPEEDUP if unit.uses_wgmma else 1
    return products / (roofline.mma_rate(unit.dtype, target, mma.sparse) * speedup)


def _coefficient_instructions(geometry: Geometry) -> int:
    """An f64 literal takes two of its own, unless A has so few that all stay in registers."""
    if geometry.candidate.is_compact:
        return 1
    return 2 * (geometry.unit.word_size == 8 and geometry.structure.magnitudes > _KEPT_LITERALS)


def _instructions(geometry: Geometry, tiles: float, steps: float, groups: float) -> float:
    candidate, unit, mma = geometry.candidate, geometry.unit, geometry.unit.instruction
    strips, wide = candidate.strips, unit.word_size // 4
    if mma is None:
        per_tile = strips * unit.sums + _coefficient_instructions(geometry)
    elif unit.uses_wgmma:
        per_tile = _WGMMA_INSTRUCTIONS
    else:
        products = unit.sums // (mma.m // 4) * (3 if unit.arithmetic == "3xtf32" else wide)
        per_tile = strips * products + (candidate.a_home != "registers")
    converts = unit.word_size == 4 and (mma is not None or unit.b_words != unit.columns)
    prepare = unit.operand_words * converts
    prepare += candidate.shuffled * unit.step_words * wide
    address = (1 if candidate.is_staged else 3) + (mma is not None) + candidate.is_compact
    per_step = len(unit.loads) * (address + strips) + strips * prepare
    guarded = candidate.is_staged and unit.columns > 1 and geometry.problem.beta == 0
    access = (1 + guarded * unit.columns + 4 * (mma is not None)) * len(unit.outputs[0].vectors)
    per_group = len(unit.outputs) * (4 + strips * access) * (1.5 if geometry.c_window else 1)
    return tiles * per_tile + steps * per_step + groups * per_group


def code_size(geometry: Geometry) -> float:
    """Instructions in one copy of all the warps' programs."""
    candidate, outline = geometry.candidate, geometry.outline
    if candidate.is_compact:
        held = outline.most_held
        return _instructions(geometry, candidate.unroll * held, candidate.unroll, held)
    groups = geometry.counts.group_count * candidate.k_parts
    return _instructions(geometry, outline.tiles, outline.steps, groups)


def table_bytes(geometry: Geometry) -> int:
    tiles, unit = round(_tiles(geometry)), geometry.unit
    if unit.instruction:
        return geometry.packets_for(tiles) * PACKET_BYTES
    return tiles * unit.height * unit.word_size * geometry.candidate.is_compact


def _swept_elements(geometry: Geometry) -> float:
    rows = geometry.outline.most_block_rows * geometry.has_partials / geometry.cluster
    if geometry.problem.layout == "row":
        return rows * geometry.vectors
    return (rows + geometry.slots * (not geometry.candidate.producers)) * geometry.tile_columns


def count_work(problem: Problem, target: Target, candidate: GatheredCandidate) -> Workload:
    return workload_of(Geometry(problem, target, candidate))


def workload_of(geometry: Geometry) -> Workload:
    problem, target, candidate = geometry.problem, geometry.target, geometry.candidate
    resources, unit = Resources(geometry), geometry.unit
    counts = _Counts.of(geometry, resources)
    return Workload(
        columns=geometry.tile_columns,
        blocks=geometry.blocks_per_tile,
        resident=resources.resident_blocks,
        column_ns=problem.bytes_per_column / target.bandwidth_gb_s,
        row_bytes=geometry.row_bytes,
        store_bytes=unit.across * candidate.strips * unit.columns * problem.dtype.c.size,
        write_share=problem.m * problem.dtype.c.size / problem.bytes_per_column,
        persistent=candidate.is_persistent,
        ring_depth=max(1, candidate.stages - 1) / geometry.chunks,
        register_share=resources.registers / resources.available_registers,
        eager=candidate.eager,
        tensor=unit.instruction is not None,
        **_arithmetic(geometry, resources, counts),
        **_traffic(geometry, resources, counts),
        **_waits(geometry, counts),
    )


class _Counts(NamedTuple):
    """What the three parts of a workload share, for one tile of columns."""

    tiles: float
    steps: float
    warp_tiles: float
    warp_steps: float
    roles: int
    a_bytes: float  # of A, that are read from outside the registers
    a_copied: float  # of A, that are copied to shared memory

    @staticmethod
    def of(geometry: Geometry, resources: Resources) -> "_Counts":
        candidate, outline = geometry.candidate, geometry.outline
        warp_steps = _padded_steps(geometry, outline.most_steps, outline.most_groups)
        warp_tiles = warp_steps * outline.most_held if candidate.is_compact else outline.most_tiles
        roles = candidate.row_warps * candidate.k_warps * geometry.blocks_per_tile
        in_registers = roles * resources.register_packets * PACKET_BYTES
        return _Counts(
            tiles=_tiles(geometry),
            steps=_padded_steps(geometry, outline.steps, geometry.counts.group_count),
            warp_tiles=warp_tiles / candidate.k_warps,
            warp_steps=warp_steps / candidate.k_warps,
            roles=roles,
            a_bytes=max(0, table_bytes(geometry) - in_registers),
            a_copied=resources.shared_packets * PACKET_BYTES * geometry.blocks_per_tile,
        )

    @property
    def a_global(self) -> float:
        """The bytes of A that are read from global memory each time."""
        return max(0, self.a_bytes - self.a_copied)


def _arithmetic(geometry: Geometry, resources: Resources, counts: _Counts) -> dict[str, float]:
    candidate, unit = geometry.candidate, geometry.unit
    strip_clocks = _clocks_per_tile(geometry) * candidate.strips
    math = counts.tiles * strip_clocks * candidate.column_warps
    if resources.resident_blocks == 1:
        # An SM's four quarters each have their own warps, and nothing evens out their loads.
        busiest = round_up(candidate.warps, 4) * geometry.blocks_per_tile * counts.warp_tiles
        math = (math + busiest * strip_clocks) / 2
    # The sums of each window are added to the totals.
    adds = bool(unit.window_words) * candidate.strips * unit.sums / unit.window
    groups = geometry.counts.group_count * candidate.k_parts
    every = _instructions(geometry, counts.tiles, counts.steps, groups) + adds * counts.tiles
    warp = _instructions(
        geometry, counts.warp_tiles, counts.warp_steps, geometry.outline.most_groups
    )
    code = code_size(geometry) + adds * counts.tiles * (not candidate.is_compact)
    return {
        "math_clocks": math,
        "instructions": every * candidate.column_warps,
        "code": code / geometry.blocks_per_tile,
        "warp_instructions": warp + adds * counts.warp_tiles,
        "warp_math_clocks": 4 * counts.warp_tiles * strip_clocks,
    }


def _traffic(geometry: Geometry, resources: Resources, counts: _Counts) -> dict[str, float]:
    candidate, unit, problem = geometry.candidate, geometry.unit, geometry.problem
    step_bytes = counts.steps * unit.depth * geometry.row_bytes
    b_bytes = geometry.outline.rows_read * geometry.row_bytes
    c_bytes = problem.m * geometry.tile_columns * problem.dtype.c.size
    # A tensor core's lanes read four rows at once; shuffled, eight lanes share each line.
    scattered = unit.instruction is not None and not candidate.is_staged
    b_lines = step_bytes * ((2 if candidate.shuffled else 4) if scattered else 1) + b_bytes
    c_lines = c_bytes * (1 + (unit.instruction is not None) + (problem.beta != 0))
    c_lines += 2 * candidate.k_parts * c_bytes * geometry.has_partials
    if problem.layout == "col":
        # Staging turns a tile element by element; without it each lane has lines of its own.
        spread = 1 if candidate.is_staged or unit.instruction else 8
        b_lines = b_lines * spread + 3 * b_bytes * candidate.is_staged
        c_lines *= 2 * spread
    a_lines = counts.a_bytes * candidate.column_warps * (0.5 if unit.uses_wgmma else 1)

    direct, blocks = not candidate.is_staged, geometry.blocks_per_tile
    in_l1 = counts.a_global + direct * b_bytes / blocks * resources.resident_blocks
    shared = resources.resident_blocks * (geometry.fragments_at + counts.a_copied / blocks)
    row_clocks = (
        _BULK_COPY_CLOCKS if candidate.feed == "bulk" else geometry.row_bytes / _WARP_COPY_BYTES
    )
    copies = geometry.outline.rows_read * row_clocks
    return {
        "line_accesses": (b_lines + c_lines + a_lines) / LINE_BYTES,
        "l2_bytes": b_bytes
        + c_bytes * (1 + (problem.beta != 0))
        + counts.a_copied * (not candidate.is_persistent),
        "reread_bytes": counts.a_global + direct * max(0, step_bytes - b_bytes),
        "l1_pressure": in_l1 / (geometry.target.shared_per_sm + _L1_BEYOND_SHARED - shared),
        "copy_clocks": copies / candidate.producers if candidate.producers else 0,
    }


def _waits(geometry: Geometry, counts: _Counts) -> dict[str, float]:
    candidate, outline = geometry.candidate, geometry.outline
    rounds = ceil_div(round(counts.warp_steps), candidate.unroll or geometry.b_window + 1)
    passes = outline.most_groups / max(1, outline.most_held)
    # About four lookups overlap where A is read ahead, or lies in shared memory.
    if candidate.is_compact:
        lookups = (rounds + passes) / (4 if counts.a_copied else 1)
    else:
        lookups = counts.a_global / counts.roles / PACKET_BYTES / 4
    accesses = outline.most_groups * len(geometry.unit.outputs)
    old_reads = (
        accesses / geometry.c_window if geometry.c_window else 4 * (geometry.problem.beta != 0)
    )
    return {
        "warp_reads": 1 if candidate.is_staged else max(1, rounds),
        "warp_lookups": lookups,
        "warp_old_reads": old_reads,
        "sweeps": _swept_elements(geometry) / geometry.consumers,
        "barriers": candidate.is_staged * geometry.chunks + geometry.has_partials,
        "cluster_barriers": geometry.cluster > 1,
    }
