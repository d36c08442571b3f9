"""Counts the work in a candidate, from its outline alone."""

from typing import NamedTuple

from autoptx.integers import ceil_div, round_up
from autoptx.plan.geometry import PACKET_BYTES, Geometry

_LINE = 128  # bytes that shared memory and L1 serve in a clock
_KEPT_LITERALS = 24
_L1_BEYOND_SHARED = 28 << 10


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
    """Those that are multiplied: in the compact form, every group of a pass at every step."""
    outline = geometry.outline
    if not geometry.candidate.is_compact:
        return outline.tiles
    steps = _padded_steps(geometry, outline.steps, len(geometry.structure.groups))
    return steps * outline.most_held * geometry.structure.parts_per_tile


def _clocks_per_tile(geometry: Geometry) -> float:
    """Of a whole SM's arithmetic, for one strip."""
    unit, target, mma = geometry.unit, geometry.target, geometry.unit.instruction
    products = unit.height * unit.depth * unit.across * unit.columns
    if mma is None:
        return products / (target.fp64_fma if unit.word_size == 8 else 128)
    if unit.word_size == 8:
        return products / target.fp64_mma
    speedup = 1.8 if unit.uses_wgmma else 1.5 if mma.sparse else 1
    passes = 3 if unit.arithmetic == "3xtf32" else 1
    return passes * products / (target.tf32_mma * mma.per_register * speedup)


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
        per_tile = 14
    else:
        products = unit.sums // (mma.m // 4) * (3 if unit.arithmetic == "3xtf32" else wide)
        per_tile = strips * products + (candidate.a_home != "registers")
    converts = unit.word_size == 4 and (mma is not None or unit.b_words != unit.columns)
    prepare = unit.operand_words * (converts and not unit.uses_ldmatrix)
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
    groups = len(geometry.structure.groups) * candidate.k_parts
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


def measure(geometry: Geometry) -> Workload:
    candidate, outline, unit = geometry.candidate, geometry.outline, geometry.unit
    problem, target = geometry.problem, geometry.target
    groups, tiles = len(geometry.structure.groups), _tiles(geometry)
    steps = _padded_steps(geometry, outline.steps, groups)
    warp_steps = (
        _padded_steps(geometry, outline.most_steps, outline.most_groups) / candidate.k_warps
    )
    warp_tiles = (
        warp_steps * outline.most_held
        if candidate.is_compact
        else outline.most_tiles / candidate.k_warps
    )
    strip_clocks = _clocks_per_tile(geometry) * candidate.strips
    math = tiles * strip_clocks * candidate.column_warps
    if geometry.resident_blocks == 1:
        # An SM's four quarters each have their own warps, and nothing evens out their loads.
        busiest = round_up(candidate.warps, 4) * geometry.blocks_per_tile * warp_tiles
        math = (math + busiest * strip_clocks) / 2

    step_bytes = steps * unit.depth * geometry.row_bytes
    b_bytes = outline.rows_read * geometry.row_bytes
    c_bytes = problem.m * geometry.tile_columns * problem.dtype.c.size
    scattered = unit.instruction is not None and not candidate.is_staged
    b_lines = step_bytes * ((2 if candidate.shuffled else 4) if scattered else 1) + b_bytes
    c_lines = c_bytes * (1 + (unit.instruction is not None) + (problem.beta != 0))
    c_lines += 2 * candidate.k_parts * c_bytes * geometry.has_partials
    if problem.layout == "col":
        # Staging turns a tile element by element; without it each lane has lines of its own.
        spread = 1 if candidate.is_staged or unit.instruction else 8
        b_lines = b_lines * spread + 3 * b_bytes * candidate.is_staged
        c_lines *= 2 * spread
    roles = candidate.row_warps * candidate.k_warps * geometry.blocks_per_tile
    table = table_bytes(geometry)
    a_bytes = max(0, table - roles * geometry.register_packets * PACKET_BYTES)
    a_lines = a_bytes * candidate.column_warps * (0.5 if unit.uses_wgmma else 1)
    a_copied = geometry.shared_packets * PACKET_BYTES * geometry.blocks_per_tile
    a_global = max(0, a_bytes - a_copied)

    rereads = a_global + (0 if candidate.is_staged else max(0, step_bytes - b_bytes))
    in_l1 = a_global + (
        0 if candidate.is_staged else b_bytes / geometry.blocks_per_tile * geometry.resident_blocks
    )
    shared = geometry.resident_blocks * (
        geometry.fragments_at + a_copied / geometry.blocks_per_tile
    )
    l1_bytes = target.shared_per_sm + _L1_BEYOND_SHARED - shared

    window = candidate.unroll or geometry.b_window + 1
    rounds = ceil_div(round(warp_steps), window)
    passes = outline.most_groups / max(1, outline.most_held)
    copies = outline.rows_read * (8 if candidate.feed == "bulk" else geometry.row_bytes / 512)
    accesses = outline.most_groups * len(unit.outputs)
    limit, _ = geometry.register_split or (geometry.register_limit(geometry.resident_blocks), 0)
    # The sums of each window are added to the totals.
    adds = bool(unit.window_words) * candidate.strips * unit.sums / unit.window
    return Workload(
        columns=geometry.tile_columns,
        blocks=geometry.blocks_per_tile,
        resident=geometry.resident_blocks,
        column_ns=problem.bytes_per_column / target.bandwidth_gb_s,
        row_bytes=geometry.row_bytes,
        store_bytes=unit.across * candidate.strips * unit.columns * problem.dtype.c.size,
        write_share=problem.m * problem.dtype.c.size / problem.bytes_per_column,
        math_clocks=math,
        instructions=(
            _instructions(geometry, tiles, steps, groups * candidate.k_parts) + adds * tiles
        )
        * candidate.column_warps,
        code=(code_size(geometry) + adds * tiles * (not candidate.is_compact))
        / geometry.blocks_per_tile,
        line_accesses=(b_lines + c_lines + a_lines) / _LINE,
        l2_bytes=b_bytes
        + c_bytes * (1 + (problem.beta != 0))
        + a_copied * (not candidate.is_persistent),
        reread_bytes=rereads,
        l1_pressure=in_l1 / l1_bytes,
        copy_clocks=copies / candidate.producers if candidate.producers else 0,
        warp_instructions=_instructions(geometry, warp_tiles, warp_steps, outline.most_groups)
        + adds * warp_tiles,
        warp_math_clocks=4 * warp_tiles * strip_clocks,
        warp_reads=1 if candidate.is_staged else max(1, rounds),
        warp_lookups=(rounds + passes) / (4 if a_copied else 1)
        if candidate.is_compact
        else a_global / roles / PACKET_BYTES / 4,
        warp_old_reads=accesses / geometry.c_window
        if geometry.c_window
        else (problem.beta != 0) * 4,
        sweeps=_swept_elements(geometry) / geometry.consumers,
        barriers=candidate.is_staged * geometry.chunks + geometry.has_partials,
        cluster_barriers=geometry.cluster > 1,
        persistent=candidate.is_persistent,
        ring_depth=max(1, candidate.stages - 1) / geometry.chunks,
        register_share=geometry.registers / limit,
        eager=candidate.eager,
        tensor=unit.instruction is not None,
    )
