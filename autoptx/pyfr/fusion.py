"""Finds pairs C = A1*B1, then C += A2*B2, in task graphs that run one after another.

The pair becomes one sum in the place of the second, so the first product is delayed. That is
safe if no task which follows the first, without also following the second, touches C or B1. A
task that follows neither cannot use C or change B1, or it would race with the first already.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product


@dataclass(frozen=True)
class Term:
    """What fusion needs to know of a product. Operands are compared by allocation."""

    b: Hashable
    c: Hashable
    place: Hashable  # which part of that allocation C is
    alpha: float
    beta: float


@dataclass(frozen=True, eq=False)
class GraphTask:
    """A kernel in a graph. `after` holds the earlier tasks that it waits for, directly or not.

    `touches` is the allocations that it reads or writes, or None if they are not known.
    """

    graph: int
    after: frozenset["GraphTask"]
    touches: frozenset[Hashable] | None
    term: Term | None = None

    def follows(self, other: "GraphTask") -> bool:
        return self.graph > other.graph or other in self.after


def find_sums(
    tasks: Sequence[GraphTask], exchanges: Sequence[bool]
) -> Iterator[tuple[GraphTask, GraphTask]]:
    """The pairs that can be fused. `exchanges` marks the graphs whose work hides MPI traffic."""
    taken: set[GraphTask] = set()
    products = [task for task in tasks if task.term]
    for first, second in product(products, repeat=2):
        reach = 0 if exchanges[first.graph] else 1
        if (
            second.follows(first)
            and second.graph - first.graph <= reach
            and taken.isdisjoint((first, second))
            and _can_delay(first, second, tasks)
        ):
            taken |= {first, second}
            yield first, second


def _can_delay(first: GraphTask, second: GraphTask, tasks: Sequence[GraphTask]) -> bool:
    one, two = first.term, second.term
    assert one and two
    if (one.c, one.place, one.alpha) != (two.c, two.place, two.alpha) or two.beta != 1:
        return False
    return one.c not in (one.b, two.b) and all(
        task.touches is not None and task.touches.isdisjoint((one.b, one.c))
        for task in tasks
        if task.follows(first) and task is not second and not task.follows(second)
    )
