"""PyFR's task graphs, which are built only once it is known what is fused in them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyfr.backends.cuda.types import CUDAGraph

from autoptx.pyfr.endings import Endings
from autoptx.pyfr.launches import Launch
from autoptx.pyfr.memory import Access, Spans


class StandIn(NamedTuple):
    """One node of a graph in the place of some kernels. With no launch it only keeps the order."""

    kernels: tuple[Any, ...]
    launch: Launch | None


class Graph(CUDAGraph):  # type: ignore[misc]
    """Notes what PyFR asks for, and does it in `build`."""

    def __init__(self, backend: Any) -> None:
        super().__init__(backend)
        self.waits_for: dict[Any, list[Any]] = {}
        self.requests: list[tuple[Any, list[Any]]] = []  # of MPI, and the kernels they wait for
        self.stand_ins: dict[Any, StandIn] = {}
        self.access = Access()
        self.dropped: Spans = ()
        self.endings: Endings | None = None  # what has been moved to after this graph
        # Set where work has been moved from this graph into or past the next.
        self.successor: Graph | None = None
        self.predecessor: Graph | None = None
        self.is_empty = True

    def add(self, kern: Any, deps: Sequence[Any] = (), pdeps: Sequence[Any] = ()) -> None:
        self.waits_for[kern] = [*deps, *pdeps]

    def add_mpi_req(self, req: Any, deps: Sequence[Any] = ()) -> None:
        self.requests.append((req, list(deps)))

    def group(self, kerns: Sequence[Any], subs: Sequence[Any] = ()) -> None:
        """Only PyFR's OpenMP backend acts on this hint."""

    def commit(self) -> None:
        self.backend.unbuilt.append(self)

    def replace(self, kernels: Sequence[Any], launch: Launch | None) -> None:
        self.stand_ins |= dict.fromkeys(kernels, StandIn(tuple(kernels), launch))

    def build(self) -> None:
        for kernel in self.waits_for:
            self._node(kernel)
        for request, deps in self.requests:
            self.is_empty = False
            super().add_mpi_req(request, list({self._node(x): x for x in deps}.values()))
        super().commit()

    def _node(self, kernel: Any) -> Any:
        if kernel not in self.knodes:
            kernels, launch = self.stand_ins.get(kernel, ((kernel,), kernel))
            earlier = (x for each in kernels for x in self.waits_for[each] if x not in kernels)
            deps = list(dict.fromkeys(map(self._node, earlier)))  # CUDA refuses one given twice
            node = launch.add_to_graph(self, deps) if launch else self.graph.add_empty(deps)
            self.knodes |= dict.fromkeys(kernels, node)
            self.is_empty &= launch is None
        return self.knodes[kernel]
