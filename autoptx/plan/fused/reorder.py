"""Moves some of a thread's steps, once they have been put in order."""

from collections.abc import Callable, Container, Sequence

import numpy as np

from autoptx.plan.fused.nodes import source_of
from autoptx.plan.fused.schedule import Cell, Step, live_sizes
from autoptx.problem.graph import Node

_PAIRING_REACH = 40  # steps; a product that waits longer for another holds too many registers


def read_early(steps: Sequence[Step], is_slow: Callable[[Node], bool], room: float) -> list[Step]:
    """Move each gather and each slow read up, as far as cells of the size `room` can be held."""
    live, earliest = live_sizes(steps), 0
    keys = [(index, 2) for index in range(len(steps))]
    made: dict[Cell, int] = {}
    for index, step in enumerate(steps):
        cell = (step.results or step.operands)[0]
        is_gather = step.kind == "compute" and cell.node.kind == "gather"
        if is_gather or (step.kind == "read" and is_slow(cell.node)):
            earliest = max([earliest, *(made[indices] for indices in step.operands)])
            full = np.flatnonzero(live[earliest:index] + cell.size > room)
            earliest += int(full[-1]) + 1 if full.size else 0
            live[earliest:index] += cell.size
            keys[index] = earliest, is_gather
        if step.kind == "read":
            made[cell] = keys[index][0] + (keys[index][1] == 2)
    return [steps[index] for index in sorted(range(len(steps)), key=keys.__getitem__)]


def write_after_inputs(
    steps: Sequence[Step], stores: Container[Node], arguments: Container[Node]
) -> list[Step]:
    """Move the writes of some stores below the last operand, and the last read of `arguments`."""
    inputs = (
        index
        for index, step in enumerate(steps)
        if step.kind == "prepare"
        or (step.kind == "read" and source_of(step.results[0].node) in arguments)
    )
    end = max(inputs, default=-1) + 1
    head = sorted(
        steps[:end], key=lambda step: step.kind == "write" and step.operands[0].node in stores
    )
    return [*head, *steps[end:]]


def write_late(steps: Sequence[Step], overwritten: dict[Node, Node]) -> list[Step]:
    """Move each write of a store below the reads of the argument that it overwrites."""
    reads = {
        (s.results[0].node, s.results[0].piece): i for i, s in enumerate(steps) if s.kind == "read"
    }

    def place(index: int) -> tuple[int, bool]:
        step = steps[index]
        if step.kind == "write" and (cell := step.operands[0]).node in overwritten:
            return max(index, reads.get((overwritten[cell.node], cell.piece), 0)), True
        return index, False

    return [steps[index] for index in sorted(range(len(steps)), key=place)]


def pair_products(steps: Sequence[Step]) -> list[Step]:
    """Join products by the same tiles of A in twos, such as those of two components.

    A lane that has one column can then use an instruction for two, which is no slower.
    """
    made: dict[Cell, int] = {}
    finished = {step.results[0]: i for i, step in enumerate(steps) if step.kind == "compute"}
    waiting: dict[object, int] = {}
    moved: list[Step | None] = list(steps)
    for index, step in enumerate(steps):
        if step.kind == "prepare":
            made[step.results[0]] = index
        if step.kind != "multiply":
            continue
        tiles = (
            step.operands[0].piece,
            *(
                (each.total.node.value.terms[each.term].digest, each.total.piece)
                for each in step.products
            ),
        )
        earlier = waiting.pop(tiles, None)
        if earlier is not None and index - earlier <= _PAIRING_REACH:
            first = steps[earlier]
            can_rise = made[step.operands[0]] < earlier
            can_sink = all(finished[total] > index for total in first.results)
            if (can_rise or can_sink) and set(first.results).isdisjoint(step.results):
                moved[earlier] = moved[index] = None
                moved[earlier if can_rise else index] = Step(
                    "multiply",
                    first.results + step.results,
                    first.operands + step.operands,
                    first.products + step.products,
                )
                continue
        waiting[tiles] = index
    return [step for step in moved if step]


def fetch_early(
    steps: Sequence[Step], is_fetched: Callable[[Node], bool], slots: int
) -> list[Step]:
    """Add a fetch for some of the reads, as soon as a ring of so many slots has room for it."""
    cells = [s.results[0] for s in steps if s.kind == "read" and is_fetched(s.results[0].node)]
    fetches = [Step("fetch", (cell,)) for cell in cells]
    # The slot that was read last is left alone, as its load may not have ended.
    following = dict(zip(cells, fetches[slots - 1 :], strict=False))
    moved = fetches[: slots - 1]
    for step in steps:
        moved.append(step)
        if step.kind == "read" and step.results[0] in following:
            moved.append(following[step.results[0]])
    return moved
