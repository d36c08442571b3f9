"""Puts fused runs and sums into graphs that PyFR has described together, and builds those."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from autoptx.pyfr.c_reader import Unreadable
from autoptx.pyfr.describe import describe, leaves
from autoptx.pyfr.endings import Ending, Endings
from autoptx.pyfr.fusion import (
    GraphTask,
    Tasks,
    can_run_last,
    dead_fields,
    find_runs,
    find_sums,
    operations_of,
)
from autoptx.pyfr.graphs import Graph
from autoptx.pyfr.launches import Launch
from autoptx.pyfr.memory import Field, in_turn
from autoptx.pyfr.operations import Multiply
from autoptx.pyfr.products import ConstantMultiply, Products
from autoptx.pyfr.runs import Fuser, Run
from autoptx.pyfr.supplier import Need

# Graphs without this kernel are no right-hand side, and run too seldom to repay a search.
_LAST_KERNEL = "negdivconf"


class Services(NamedTuple):
    products: Products
    fuser: Fuser
    settle: Callable[[Sequence[Need]], None]


class _Served(NamedTuple):
    """Tasks that one launch serves: a fused run, a sum, or a kernel as it is."""

    tasks: Tasks
    launch: Launch
    dropped: tuple[Field, ...] = ()


class Rewriter:
    """Unless it `awaits_updates`, the last run of a right-hand side stays in its graph."""

    def __init__(
        self, graphs: Sequence[Graph], services: Services, fuse: bool, awaits_updates: bool
    ) -> None:
        self._graphs, self._services, self._awaits_updates = graphs, services, awaits_updates
        self._kernels: dict[GraphTask, Any] = {}
        self._before_send: set[GraphTask] = set()
        self._names: set[str] = set()
        self._unread: list[tuple[str, str]] = []
        for number, graph in enumerate(graphs):
            self._add_tasks(number, graph)
        self._tasks = list(self._kernels)
        self._exchanges = [bool(graph.requests) for graph in graphs]
        self._sums = list(find_sums(self._tasks, self._exchanges)) if fuse else []
        self._has_runs = fuse and _LAST_KERNEL in self._names

    def build(self) -> None:
        runs = dict(self._runs()) if self._has_runs else {}
        needs = [need for run in runs.values() for need in self._services.fuser.needs(run)]
        parts = *runs, self._all_but(list(runs))
        self._services.settle([need for part in parts for need in self._needs(part)] + needs)
        fused = [served for tasks, run in runs.items() if (served := self._fuse(tasks, run))]
        rest = self._serve(self._all_but([served.tasks for served in fused]))
        for served in fused:
            graph = self._graphs[served.tasks[0].graph]
            graph.replace(self._kernels_of(served.tasks), served.launch)
            graph.dropped += tuple(field.span for field in served.dropped)
        for served in rest:
            self._move(served.tasks[:-1], served.tasks[-1].graph)
            self._replace(served.tasks[-1], served.launch)
        if self._has_runs:
            self._hold_back(sorted(fused + rest, key=lambda x: self._tasks.index(x.tasks[-1])))
        for graph in self._graphs:
            graph.build()

    def _add_tasks(self, number: int, graph: Graph) -> None:
        tasks: dict[Any, GraphTask] = {}
        for kernel, deps in graph.waits_for.items():
            after = frozenset(task for dep in deps for task in (tasks[dep], *tasks[dep].after))
            name, access, operations, why_not = describe(kernel)
            task = GraphTask(number, after, access, getattr(kernel, "term", None), operations)
            tasks[kernel], self._kernels[task] = task, kernel
            self._names.add(name)
            self._unread += [(name, why_not)] * bool(why_not)
        graph.access = in_turn(task.access for task in tasks.values())
        for _, deps in graph.requests:
            self._before_send.update(task for dep in deps for task in tasks[dep].after)
            self._before_send.update(tasks[dep] for dep in deps)

    def _runs(self) -> Iterator[tuple[Tasks, Run]]:
        """Those that are decided now. A last run that drops nothing waits for its update."""
        decline = self._services.fuser.decline
        for name, why_not in self._unread:
            decline(name, f"it {why_not}")
        for tasks in find_runs(self._tasks):
            operations = operations_of(tasks)
            try:
                run = Run(self._kernels_of(tasks), operations, dead_fields(tasks, self._tasks))
                has_numbers = any(region.formulas for region in run.regions)
            except Unreadable as error:
                decline(", ".join(dict.fromkeys(x.name for x in operations)), f"it {error}")
                continue
            is_last = self._is_last(tasks)
            if has_numbers and not is_last:
                decline(run.name, "it takes run-time numbers, and has to stay in its graph")
            elif run.dropped or not is_last:
                yield tasks, run

    def _is_last(self, tasks: Tasks) -> bool:
        """Whether they end in pointwise work of the last graph, and can run after that graph."""
        return (
            self._awaits_updates
            and tasks[-1].graph == len(self._graphs) - 1
            and any(not isinstance(x, Multiply) for x in tasks[-1].operations)
            and can_run_last(tasks, self._tasks, self._exchanges)
        )

    def _fuse(self, tasks: Tasks, run: Run) -> _Served | None:
        # A send would wait for all of a fused run, so that must beat what the send waits for now.
        awaited = tuple(task for task in tasks if task in self._before_send)
        rivals = partial(self._launches, awaited or tasks)
        launch = self._services.fuser.launch(run, rivals, before_send=bool(awaited))
        return _Served(tasks, launch, run.dropped) if launch else None

    def _launches(self, tasks: Tasks) -> list[Launch]:
        return [served.launch for served in self._serve(tasks)]

    def _serve(self, tasks: Tasks) -> list[_Served]:
        """With no fused run, in the order in which they run."""
        self._services.settle(self._needs(tasks))
        served = {task: _Served((task,), self._kernels[task]) for task in tasks}
        for pair in self._sums_among(tasks):
            if launch := self._services.products.launch(self._kernels_of(pair)):
                del served[pair[0]]
                served[pair[1]] = _Served(pair, launch)
        return list(served.values())

    def _needs(self, tasks: Tasks) -> list[Need]:
        pairs = self._sums_among(tasks)
        singles = [task for task in tasks if not any(task in pair for pair in pairs)]
        parts = (leaf for kernel in self._kernels_of(singles) for leaf in leaves(kernel))
        alone = [(leaf,) for leaf in parts if isinstance(leaf, ConstantMultiply)]
        return list(map(self._services.products.need, [*map(self._kernels_of, pairs), *alone]))

    def _hold_back(self, served: Sequence[_Served]) -> None:
        """Take out of the graphs each last pointwise kernel, with the products that lead to it."""
        endings = []
        for last in served:
            if not self._is_last(last.tasks):
                continue
            parts, tasks = [last], last.tasks
            for earlier in served[: served.index(last)][::-1]:
                if _leads_to(earlier.tasks, tasks) and self._is_last(earlier.tasks + tasks):
                    parts, tasks = [earlier, *parts], earlier.tasks + tasks
            if len(tasks) > 1:
                run = Run(self._kernels_of(tasks), operations_of(tasks), last.dropped)
                access = in_turn(task.access for task in tasks)
                endings.append(Ending(run, access, tuple(part.launch for part in parts)))
                self._move(tasks, len(self._graphs) - 1)
        self._graphs[-1].endings = Endings(endings) if endings else None

    def _move(self, tasks: Tasks, destination: int) -> None:
        """Leave empty nodes for tasks whose work is done in, or just after, a later graph."""
        for task in tasks:
            self._replace(task, None)
            for earlier, later in pairwise(self._graphs[task.graph : destination + 1]):
                earlier.successor, later.predecessor = later, earlier

    def _replace(self, task: GraphTask, launch: Launch | None) -> None:
        self._graphs[task.graph].replace([self._kernels[task]], launch)

    def _sums_among(self, tasks: Tasks) -> list[tuple[GraphTask, GraphTask]]:
        return [pair for pair in self._sums if set(pair) <= set(tasks)]

    def _all_but(self, runs: Sequence[Tasks]) -> Tasks:
        return tuple(task for task in self._tasks if not any(task in run for run in runs))

    def _kernels_of(self, tasks: Sequence[GraphTask]) -> tuple[Any, ...]:
        return tuple(self._kernels[task] for task in tasks)


def _leads_to(earlier: Tasks, later: Tasks) -> bool:
    """Whether the earlier are products, whose result the first of the later goes on with."""
    (first, *_), operations = later[0].operations, operations_of(earlier)
    return all(task.operations for task in earlier) and all(
        isinstance(x, Multiply) and x.c.field in first.fields for x in operations
    )
