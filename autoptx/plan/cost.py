"""Predicts what a candidate costs to build and to run. It only ranks; the GPU decides."""

from autoptx.plan.geometry import COMPACT_UNROLL, PACKET_BYTES, Geometry, ceil_div
from autoptx.plan.units import TensorUnit

_CLOCK = 1.75e9


def _products_per_tile(geometry: Geometry) -> int:
    """Instructions that multiply one tile by one strip."""
    unit = geometry.unit
    if not isinstance(unit, TensorUnit):
        return unit.columns
    return unit.sums // (unit.instruction.m // 4) * (3 if unit.arithmetic == "3xtf32" else 1)


def _instructions(geometry: Geometry, tiles: float, steps: float, groups: float) -> float:
    unit, strips = geometry.unit, geometry.candidate.strips
    coefficient = 1 if unit.instruction else 2 * (unit.word_size == 8)
    prepare = (
        0
        if geometry.problem.dtype.name == "f64" or unit.operand_words == unit.b_words
        else unit.operand_words
    )
    read = len(unit.loads) * (strips + (1 if geometry.candidate.is_staged else 3))
    write = len(unit.outputs) * (strips + 3) * (1 + (geometry.problem.beta != 0))
    return (
        tiles * (strips * _products_per_tile(geometry) + coefficient)
        + steps * (read + strips * prepare)
        + groups * write
    )


def code_size(geometry: Geometry) -> float:
    """Instructions in one copy of all the warps' programs."""
    candidate, outline = geometry.candidate, geometry.outline
    if candidate.feed == "compact":
        return _instructions(
            geometry, COMPACT_UNROLL * candidate.held, COMPACT_UNROLL, candidate.held
        )
    return _instructions(
        geometry, outline.tiles, outline.steps, len(geometry.structure.groups) * candidate.k_parts
    )


def _tiles(geometry: Geometry) -> int:
    compact = geometry.candidate.feed == "compact"
    return geometry.outline.steps * geometry.candidate.held if compact else geometry.outline.tiles


def table_bytes(geometry: Geometry) -> int:
    if geometry.unit.instruction:
        return geometry.packets_for(_tiles(geometry)) * PACKET_BYTES
    return _tiles(geometry) * geometry.unit.word_size * (geometry.candidate.feed == "compact")


def predict_seconds(geometry: Geometry, n: int, aligned: bool = True) -> float:
    c, unit, o, problem, target = (
        geometry.candidate,
        geometry.unit,
        geometry.outline,
        geometry.problem,
        geometry.target,
    )
    strips = c.strips * c.column_warps
    tiles = _tiles(geometry)
    macs = (
        unit.height
        * unit.depth
        * unit.across
        * unit.columns
        * (3 if unit.arithmetic == "3xtf32" else 1)
    )
    if unit.instruction:
        rate = (
            target.fp64_mma
            if unit.word_size == 8
            else target.tf32_mma
            * unit.instruction.per_register
            * (1.5 if unit.instruction.sparse else 1)
        )
    else:
        rate = target.fp64_fma if unit.word_size == 8 else 128
    math = tiles * strips * macs / rate
    groups = len(geometry.structure.groups)
    issue = _instructions(geometry, tiles, o.steps, groups * c.k_parts) * c.column_warps / 4
    roles = c.row_warps * c.k_warps * geometry.blocks_per_tile
    packets = max(0, geometry.packets_for(tiles) - roles * geometry.register_packets)
    shared = (
        o.steps * unit.depth * geometry.row_bytes
        + o.rows_read * geometry.row_bytes
        + packets * 512 * c.column_warps
        + problem.m * geometry.row_bytes * (1 + 2 * c.k_parts * geometry.has_partials)
    ) / 128
    l2 = (
        o.rows_read * geometry.row_bytes
        + problem.m * geometry.row_bytes
        + geometry.global_packets * 512 * (geometry.global_packets > 100)
    ) / 32
    column_tiles = ceil_div(n, geometry.tile_columns)
    per_sm = ceil_div(column_tiles * geometry.blocks_per_tile, target.sm_count)
    sm = per_sm / geometry.blocks_per_tile * (math**3 + issue**3 + shared**3 + l2**3) ** (1 / 3)
    dram = (
        n
        * problem.bytes_per_column
        / (target.bandwidth_gb_s * 1e9)
        * _CLOCK
        * (1 + 12 / geometry.row_bytes)
    )
    serial = (
        3
        * _instructions(geometry, o.most_tiles / c.k_warps, o.most_steps / c.k_warps, o.most_groups)
        + 4 * o.most_tiles / c.k_warps * c.strips * macs / rate
    )
    if c.is_persistent:
        wait = 1500 + per_sm / geometry.resident_blocks * max(
            serial, 1200 * geometry.chunks / (c.stages - 1)
        )
    else:
        trips = 1 if c.is_staged else max(1, o.most_steps / c.k_warps / (geometry.b_window + 1))
        wait = ceil_div(per_sm, geometry.resident_blocks) * (
            serial + 1000 * trips + 300 * geometry.has_partials
        )
    return float(1e-6 + (sm**3 + dram**3 + wait**3) ** (1 / 3) / _CLOCK)
