"""Lists the candidates of a function."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from autoptx.integers import ceil_div, round_up
from autoptx.plan.fused.candidate import FusedCandidate
from autoptx.plan.fused.outline import Outline
from autoptx.plan.fused.resources import registers_needed, ring_bytes, slot_bytes
from autoptx.plan.fused.shared import least_bytes
from autoptx.plan.occupancy import WARP, register_limit, resident_blocks
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.target import Target

_MOST_TILES = 4000  # multiplied by a warp; each is a few instructions
_PADDING = 1.08  # of shared memory, against bank conflicts
_SPILLING = 1.1  # a thread may need this many times its registers, since the count is rough


def candidates(outline: Outline, target: Target) -> Iterator[FusedCandidate]:
    if any(outline.arrays[name].run > 1 for name in outline.staged[""]):
        return  # columns that lie in runs cannot be copied to shared memory
    stagings = {names: key for key, names in reversed(outline.staged.items())}.values()
    shapes = _warp_shapes if outline.method.unit == "mma" else _block_shapes
    for shape, staging in product(shapes(outline), stagings):
        if registers_needed(outline, shape.width) > _SPILLING * register_limit(shape.threads):
            continue
        shared = dict[int, FusedCandidate]()
        for reuses in (False, True)[: 1 + (len(outline.phases) > 2)]:
            candidate = replace(shape, staging=staging, reuses=reuses)
            shared.setdefault(least_bytes(outline, candidate), candidate)
        for size, candidate in list(shared.items()):
            if candidate.is_tensor and outline.dtype.b.size > 2 and staging != "all":
                for slots in {
                    max(3, budget // slot_bytes(outline, candidate)) for budget in (4096, 10240)
                }:
                    ringed = replace(candidate, slots=slots)
                    shared[size + ring_bytes(outline, ringed)] = ringed
        for size, candidate in shared.items():
            for blocks in _blocks(outline, candidate, target, size):
                for prefetch, fences in product(("", "own", "ahead"), {False, candidate.is_tensor}):
                    yield replace(candidate, blocks=blocks, prefetch=prefetch, fences=fences)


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
            min(registers, register_limit(candidate.threads)),
            shared * _PADDING,
        )
        for registers in (needed, 1.3 * needed + 16)
    }
    return counts - {0}


def _warp_shapes(outline: Outline) -> Iterator[FusedCandidate]:
    if outline.lines[0].multiplications > _MOST_TILES:
        return
    widths = {8: (1, 2), 4: (2, 4), 2: (2, 4, 8)}[outline.dtype.b.size]
    for width, warps in product(widths, (2, 4, 8, 12, 16, 20, 24, 32)):
        yield FusedCandidate(outline.method, width, 8 * width, WARP * warps, 1)


def _block_shapes(outline: Outline) -> Iterator[FusedCandidate]:
    """A thread has one line of a phase, or two, or the block is as large as is useful."""
    count = max(lines.count for lines in outline.lines)
    widths = [width for width in (1, 2, 4, 8) if width * outline.dtype.b.size <= VECTOR_BYTES]
    for width, groups in product(widths, (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64, 128, 256)):
        if outline.layout == "row" and groups & groups - 1:
            continue
        sizes = {round_up(ceil_div(count * groups, trips), WARP) for trips in (1, 2, 3, 4)}
        for threads in {size for size in sizes if size <= 1024} or {256, 512}:
            if count * groups >= WARP * 0.75:
                yield FusedCandidate(outline.method, width, width * groups, threads, 1)
