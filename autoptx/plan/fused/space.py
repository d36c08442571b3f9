"""Lists the candidates of a function."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from autoptx.integers import ceil_div, round_up
from autoptx.plan.algorithm import Unfit
from autoptx.plan.fused.candidate import FusedCandidate, Staging
from autoptx.plan.fused.outline import Outline, main_layout, outlines, remember
from autoptx.plan.fused.resources import registers_needed
from autoptx.plan.fused.rewrite import Rewritten, Style
from autoptx.plan.fused.shared import least_bytes
from autoptx.plan.occupancy import WARP, resident_blocks
from autoptx.plan.roofline import mma_rate
from autoptx.problem.function import Function
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.target import Target

# The fastest axis is swept in between, since its lines are no good for reading global memory.
_ORDERS = {"col": [(1, 2, 0), (0, 2, 1)], "row": [(0, 1, 2)]}
_STAGINGS: tuple[Staging, ...] = ("", "operands", "ends", "all")
_MOST_TILES = 4000  # multiplied by a warp; each is a few instructions
_PADDING = 1.08  # of shared memory, against bank conflicts
_SPILLING = 1.1  # a thread may need this many times its registers, since the count is rough


def all_outlines(function: Function, target: Target, reasons: list[str]) -> Iterator[Outline]:
    """`reasons` gets why any way to compute it has none."""

    def attempt(unit: str, style: Style) -> list[Outline]:
        try:
            return [remember(function, each) for each in outlines(function, unit, style)]
        except Unfit as reason:
            reasons.append(str(reason))
            return []

    layout, seen = main_layout(function), set()
    for style in (Style(order, by_rows) for by_rows in (False, True) for order in _ORDERS[layout]):
        with suppress(Unfit):
            graph = tuple(Rewritten(function, style).stores)
            if graph in seen:
                continue
            seen.add(graph)
        yield from attempt("fma", style)
    if function.products and mma_rate(function.dtype, target):
        yield from attempt("mma", Style())


def candidates(outline: Outline, target: Target) -> Iterator[FusedCandidate]:
    stagings = {outline.staged(staging): staging for staging in reversed(_STAGINGS)}.values()
    shapes = _warp_shapes if outline.method.unit == "mma" else _block_shapes
    for shape, staging in product(shapes(outline), stagings):
        shared = {}
        for reuses in (False, True)[: 1 + (len(outline.phases) > 2)]:
            candidate = replace(shape, staging=staging, reuses=reuses)
            shared.setdefault(least_bytes(outline, candidate), candidate)
        for size, candidate in shared.items():
            for blocks in _blocks(outline, candidate, target, size):
                for prefetch in ("", "own", "ahead"):
                    yield replace(candidate, blocks=blocks, prefetch=prefetch)


def _blocks(
    outline: Outline, candidate: FusedCandidate, target: Target, team_bytes: int
) -> set[int]:
    """As many as have room, and fewer that have registers to spare for reading ahead."""
    shared = outline.tile_bytes + candidate.teams * team_bytes
    needed = registers_needed(outline, candidate.width)
    if candidate.is_tensor:
        return (
            {1} if resident_blocks(target, candidate.threads, needed / _SPILLING, shared) else set()
        )
    counts = {
        resident_blocks(
            target,
            candidate.threads,
            min(registers, max(255, needed / _SPILLING)),
            shared * _PADDING,
        )
        for registers in (needed, 1.3 * needed + 16)
    }
    return counts - {0}


def _warp_shapes(outline: Outline) -> Iterator[FusedCandidate]:
    if outline.lines[0].multiplications > _MOST_TILES:
        return
    widths = {8: (1, 2), 4: (2, 4), 2: (2, 4, 8)}[outline.dtype.b.size]
    for width, warps in product(widths, (2, 4, 6, 8, 12, 16, 20, 24, 32)):
        yield FusedCandidate(outline.method, width, 8 * width, WARP * warps, 1)


def _block_shapes(outline: Outline) -> Iterator[FusedCandidate]:
    """A thread has one line of a phase, or two, or the block is as large as is useful."""
    count = max(lines.count for lines in outline.lines)
    widths = [width for width in (1, 2, 4, 8) if width * outline.dtype.b.size <= VECTOR_BYTES]
    for width, groups in product(widths, (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64, 128, 256)):
        if outline.layout == "row" and groups & groups - 1:
            continue
        sizes = {round_up(ceil_div(count * groups, trips), WARP) for trips in (1, 2)}
        for threads in {size for size in sizes if size <= 1024} or {256, 512}:
            if count * groups >= WARP * 0.75:
                yield FusedCandidate(outline.method, width, width * groups, threads, 1)
