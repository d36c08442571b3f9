"""Finds what may be fused in task graphs that run one after another.

All of it rests on one fact: PyFR's graphs have no race, so two tasks of which neither follows the
other may run in any order.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import product

from autoptx.pyfr.compose import effect_of
from autoptx.pyfr.memory import Access, Field, overlap
from autoptx.pyfr.operations import Multiply, Operation, Pointwise


@dataclass(frozen=True)
class Term:
    """What a sum needs to know of a product."""

    b: range  # of addresses
    c: range
    place: Hashable  # which of those addresses C is
    alpha: float
    beta: float


@dataclass(frozen=True, eq=False)
class GraphTask:
    """A kernel in a graph. `after` holds the earlier tasks that it waits for, directly or not.

    It has `operations` if it stays within an element and could be read.
    """

    graph: int
    after: frozenset["GraphTask"]
    access: Access
    term: Term | None = None
    operations: tuple[Operation, ...] = ()

    def follows(self, other: "GraphTask") -> bool:
        return self.graph > other.graph or other in self.after


Tasks = tuple[GraphTask, ...]


def operations_of(tasks: Sequence[GraphTask]) -> tuple[Operation, ...]:
    return tuple(operation for task in tasks for operation in task.operations)


def find_sums(
    tasks: Sequence[GraphTask], exchanges: Sequence[bool]
) -> Iterator[tuple[GraphTask, GraphTask]]:
    """The pairs C = A1*B1, then C += A2*B2, that can be one sum in the place of the second.

    `exchanges` marks the graphs whose work hides MPI traffic.
    """
    taken: set[GraphTask] = set()
    products = [task for task in tasks if task.term]
    for first, second in product(products, repeat=2):
        reach = 0 if exchanges[first.graph] else 1
        if (
            second.follows(first)
            and second.graph - first.graph <= reach
            and taken.isdisjoint((first, second))
            and _is_sum(first, second)
            and _can_follow(first, [x for x in tasks if x is not second and not x.follows(second)])
        ):
            taken |= {first, second}
            yield first, second


def find_runs(tasks: Sequence[GraphTask]) -> list[Tasks]:
    """Sets of products and pointwise kernels in one graph that pass arrays on to each other.

    A run can be one task, which waits for all that its parts wait for: no other task has to come
    between two of them.
    """
    groups: list[Tasks] = [(task,) for task in tasks]
    for task, earlier in product(tasks, repeat=2):
        if (
            task.operations
            and earlier.operations
            and earlier in task.after
            and task.access.conflicts_with(earlier.access)
        ):
            members = {x for group in groups if task in group or earlier in group for x in group}
            merged = [group for group in groups if members.isdisjoint(group)]
            merged.append(tuple(x for x in tasks if x in members))
            if _has_an_order(merged):
                groups = merged
    kinds = {Multiply, Pointwise}
    runs = [group for group in groups if set(map(type, operations_of(group))) == kinds]
    return sorted(runs, key=lambda run: tasks.index(run[0]))


def dead_fields(run: Tasks, tasks: Sequence[GraphTask]) -> tuple[Field, ...]:
    """What a run need not write: it sets all of each before it reads it, and no other task does."""
    effect = effect_of(operations_of(run))
    read_elsewhere = tuple(span for x in tasks if x not in run for span in x.access.reads)
    return tuple(
        field
        for field in effect.consumed
        if field not in effect.reads and not overlap((field.span,), read_elsewhere)
    )


def can_run_last(
    late: Collection[GraphTask], tasks: Sequence[GraphTask], exchanges: Sequence[bool]
) -> bool:
    """Whether some tasks may leave their graphs, and run after all the others."""
    others = [task for task in tasks if task not in late]
    return all(not exchanges[task.graph] and _can_follow(task, others) for task in late)


def _is_sum(first: GraphTask, second: GraphTask) -> bool:
    one, two = first.term, second.term
    assert one and two
    if (one.c, one.place, one.alpha) != (two.c, two.place, two.alpha) or two.beta != 1:
        return False
    return not overlap((one.c,), (one.b, two.b))


def _can_follow(task: GraphTask, others: Sequence[GraphTask]) -> bool:
    """Whether it may be put off until after those of the others that now wait for it."""
    return not any(x.follows(task) and x.access.conflicts_with(task.access) for x in others)


def _has_an_order(groups: Sequence[Tasks]) -> bool:
    numbers = {task: number for number, group in enumerate(groups) for task in group}
    waits_for = {
        number: {numbers[earlier] for task in group for earlier in task.after} - {number}
        for number, group in enumerate(groups)
    }
    try:
        TopologicalSorter(waits_for).prepare()
    except CycleError:
        return False
    return True
