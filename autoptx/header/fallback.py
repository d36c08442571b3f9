"""Untuned kernels, for cards whose architecture nobody has tuned on."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

from autoptx import templates
from autoptx.header.operators import Choice, untuned_choice
from autoptx.kernel import PtxKernel
from autoptx.plan import Candidate, Planner
from autoptx.problem import Problem
from autoptx.results import Ranges
from autoptx.target import Target, find_target, target_names

# The cost model is asked at sizes this far apart, which gives 1..1e6 three kernels at most.
_SIZE_RATIO = 100


def fallback_choices(
    problem: Problem, target: Target, ranges: Ranges, families: Collection[str], aligned: bool
) -> list[Choice]:
    """The cost model's choices for `target`, and stand-ins where a later card cannot run one."""
    sizes = sorted(set(_sizes(ranges)))
    if problem.single_kernel:
        sizes = sizes[-1:]
    first = _first_choices(problem, target, sizes, families, aligned)
    portable = _portable(target)
    unportable = [
        n
        for n, kernel in first
        if kernel.launch.shared_bytes > portable.shared_per_block
        or kernel.launch.target != portable.name
    ]
    stand_ins = _first_choices(problem, portable, unportable, families, aligned)
    return [untuned_choice(kernel, (n, n), target.sm) for n, kernel in first + stand_ins]


def _sizes(ranges: Ranges) -> Iterator[int]:
    for low, n in ranges:
        yield n
        while (n := n // _SIZE_RATIO) > low:
            yield n


def _portable(target: Target) -> Target:
    """`target` with only what every later architecture has. sm_86 has less than sm_80."""
    later = [each for each in map(find_target, target_names()) if each.sm >= target.sm]
    shared = min(each.shared_per_block for each in later)
    return replace(target, specific=False, shared_per_block=shared)


def _first_choices(
    problem: Problem, target: Target, sizes: Sequence[int], families: Collection[str], aligned: bool
) -> list[tuple[int, PtxKernel]]:
    planner = Planner(problem, target, families)

    @cache
    def generate(candidate: Candidate) -> PtxKernel:
        return templates.render(planner.plan(candidate)).complete(problem)

    return [(n, generate(planner.first_choice(n, aligned))) for n in sizes]
