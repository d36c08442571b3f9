"""PyFR's CUDA backend, with autoptx's kernels for its products.

Nothing is looked up until a graph first runs. By then PyFR has described all the graphs of a
right-hand side, so that sums can be found and all misses tuned together.
"""

import ctypes
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from pyfr.backends.cuda import CUDABackend
from pyfr.backends.cuda.driver import CUDAError
from pyfr.backends.cuda.provider import CUDAKernel
from pyfr.backends.cuda.types import CUDAGraph
from pyfr.mpiutil import mpi

from autoptx.errors import AutoptxError
from autoptx.gpu.contexts import explain_spills
from autoptx.lookup.kernel import TunedKernel
from autoptx.pyfr.fusion import GraphTask, Term, find_sums
from autoptx.pyfr.supplier import Need, Supplier


class BoundKernel:
    """A tuned kernel with its arguments."""

    def __init__(self, function: Any, kernel: TunedKernel, bs: Sequence[Any], c: Any) -> None:
        values = {"c": c.data, "n": c.ncol, "ldc": c.leaddim}
        for name, b in zip(("b", "b2"), bs, strict=False):
            values |= {name: b.data, f"ld{name}": b.leaddim}
        self._function = function
        self._params = function.make_params(kernel.grid(c.ncol), kernel.block, kernel.shared_bytes)
        self._params.set_args(*(values[name] for name in kernel.args))

    def add_to_graph(self, graph: Any, deps: list[Any]) -> Any:
        return graph.graph.add_kernel(self._params, deps)

    def run(self, stream: Any) -> None:
        self._function.exec_async(stream, self._params)


class ConstantMultiply(CUDAKernel):  # type: ignore[misc]
    """What PyFR gets for a multiply by a constant matrix. `stock` makes PyFR's own kernel."""

    def __init__(
        self,
        backend: "Backend",
        stock: Callable[[], Any],
        a: Any,
        b: Any,
        out: Any,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> None:
        if (a.nrow, a.ncol, b.ncol) != (out.nrow, b.nrow, out.ncol):
            raise ValueError(f"shapes do not fit the product with {_label(a)}")
        super().__init__(mats=[a, b, out])
        self._backend, self._stock = backend, stock
        self.a, self.b, self.c = a, b, out
        place = out.offset, out.nrow, out.ncol, out.leaddim
        self.term = Term(b.basedata, out.basedata, place, float(alpha), float(beta))

    def add_to_graph(self, graph: "Graph", deps: list[Any]) -> Any:
        if self not in graph.stand_ins:
            return self._kernel.add_to_graph(graph, deps)
        launch = graph.stand_ins[self]
        return launch.add_to_graph(graph, deps) if launch else graph.graph.add_empty(deps)

    def run(self, stream: Any) -> None:
        self._kernel.run(stream)

    @cached_property
    def _kernel(self) -> Any:
        self._backend.settle([[self]])
        return self._backend.launch([self]) or self._stock()


class Graph(CUDAGraph):  # type: ignore[misc]
    """Notes what PyFR asks for, and does it in `build`."""

    def __init__(self, backend: "Backend") -> None:
        super().__init__(backend)
        self.waits_for: dict[Any, list[Any]] = {}
        self.exchanges = False
        # The sum that takes a product's place, or None for the product that it has absorbed.
        self.stand_ins: dict[ConstantMultiply, BoundKernel | None] = {}
        # Set where a product has been moved from this graph into the next.
        self.successor: Graph | None = None
        self.predecessor: Graph | None = None
        self._calls: list[Callable[[], None]] = []

    def add(self, kern: Any, deps: Sequence[Any] = (), pdeps: Sequence[Any] = ()) -> None:
        self.waits_for[kern] = [*deps, *pdeps]
        self._calls.append(partial(super().add, kern, list(deps), list(pdeps)))

    def add_mpi_req(self, req: Any, deps: Sequence[Any] = ()) -> None:
        self.exchanges = True
        self._calls.append(partial(super().add_mpi_req, req, list(deps)))

    def group(self, kerns: Sequence[Any], subs: Sequence[Any] = ()) -> None:
        self._calls.append(partial(super().group, list(kerns), subs))

    def commit(self) -> None:
        self.backend.unbuilt.append(self)

    def build(self) -> None:
        for call in self._calls:
            call()
        self._calls.clear()
        super().commit()


class Backend(CUDABackend):  # type: ignore[misc]
    """The backend without its settings, which `define_backend` adds in a subclass."""

    name = "cuda-autoptx-base"
    supplier: Supplier
    fuse: bool
    everything: bool

    def __init__(self, cfg: Any) -> None:
        self.name = "cuda"  # PyFR finds its templates by this
        super().__init__(cfg)
        self.supplier.join(mpi.COMM_WORLD)
        self.graph_cls = Graph
        self.unbuilt: list[Graph] = []
        self._products: list[ConstantMultiply] = []
        self._needs: dict[Hashable, Need] = {}
        self._functions: dict[TunedKernel, Any] = {}
        self._unfinished: Graph | None = None

    def kernel(self, name: str, *args: Any, **kwargs: Any) -> Any:
        stock = partial(super().kernel, name, *args, **kwargs)
        if name != "mul" or "const" not in args[0].tags:
            return stock()
        self._products.append(ConstantMultiply(self, stock, *args, **kwargs))
        return self._products[-1]

    def run_graph(self, graph: Graph, wait: bool = False) -> None:
        if self.unbuilt:
            self._build_graphs()
        self.supplier.store_arrivals()
        self._check_turn(graph.predecessor)
        self._unfinished = graph if graph.successor else None
        super().run_graph(graph, wait)

    def run_kernels(self, kernels: Sequence[Any], wait: bool = False) -> None:
        self._check_turn(None)
        super().run_kernels(kernels, wait)

    def settle(self, sums: Sequence[Sequence[ConstantMultiply]]) -> None:
        """Look up or tune a kernel for each sum of one or two products."""
        if self.everything:
            sums = [*sums, *([product] for product in self._products)]
        self.wait()
        self.supplier.settle([self._need(terms) for terms in sums], self.cuda.dev)

    def launch(self, terms: Sequence[ConstantMultiply]) -> BoundKernel | None:
        """The kernel of a settled sum, bound to its operands, or None if it has none."""
        if (kernel := self._need(terms).kernel) is None:
            return None
        if kernel not in self._functions:
            self._functions[kernel] = self._load(kernel)
        return BoundKernel(self._functions[kernel], kernel, [term.b for term in terms], terms[0].c)

    def _load(self, kernel: TunedKernel) -> Any:
        entry = kernel.entry, [ctypes.c_uint64] * len(kernel.args)
        try:
            function = self.cuda.load_module(kernel.cubin).get_function(*entry)
        except CUDAError:  # the cubin is newer than this driver
            function = self.cuda.load_module(kernel.ptx.encode()).get_function(*entry)
            if function.local_mem:
                raise explain_spills(kernel) from None
        function.set_shared_size(dynm_shared=kernel.shared_bytes)
        return function

    def _need(self, terms: Sequence[ConstantMultiply]) -> Need:
        first = terms[0]
        alpha, beta, n = first.term.alpha, first.term.beta, first.c.ncol
        key = *(term.a.mid for term in terms), alpha, beta, n
        if key not in self._needs:
            options = {"dtype": np.dtype(first.a.dtype).name, "alpha": alpha, "beta": beta}
            if len(terms) > 1:
                options["b_rows"] = tuple(term.b.nrow for term in terms)
            a = np.hstack([term.a.get() for term in terms], dtype=np.float64)
            label = " with ".join(_label(term.a) for term in terms)
            self._needs[key] = Need(f"PyFR {label}", a, n, options)
        return self._needs[key]

    def _build_graphs(self) -> None:
        graphs, self.unbuilt = self.unbuilt, []
        kernels = _describe(graphs)
        exchanges = [graph.exchanges for graph in graphs]
        pairs = list(find_sums(list(kernels), exchanges)) if self.fuse else []
        paired = {task for pair in pairs for task in pair}
        sums = [[kernels[task] for task in pair] for pair in pairs]
        singles = [
            [leaf]
            for task, kernel in kernels.items()
            for leaf in _leaves(kernel)
            if task not in paired and isinstance(leaf, ConstantMultiply)
        ]
        self.settle(sums + singles)
        for (first, second), terms in zip(pairs, sums, strict=True):
            apart = [self._need([term]) for term in terms]
            if self.supplier.is_faster_apart(self._need(terms), apart):
                continue
            if launch := self.launch(terms):
                earlier, later = graphs[first.graph], graphs[second.graph]
                earlier.stand_ins[terms[0]], later.stand_ins[terms[1]] = None, launch
                if earlier is not later:
                    earlier.successor, later.predecessor = later, earlier
        for graph in graphs:
            graph.build()

    def _check_turn(self, predecessor: Graph | None) -> None:
        """Check that graphs which were described together run together, as fusion assumes."""
        if self._unfinished is not predecessor:
            raise AutoptxError("PyFR ran its graphs in an order that fusion cannot serve")


def define_backend(supplier: Supplier, fuse: bool, everything: bool = False) -> Any:
    """A class that PyFR can find by its name. `everything` settles unused products too."""
    settings = {"supplier": supplier, "fuse": fuse, "everything": everything}
    return type("AutoptxBackend", (Backend,), {"name": "cuda-autoptx", **settings})


def _describe(graphs: Sequence[Graph]) -> dict[GraphTask, Any]:
    kernels = {}
    for number, graph in enumerate(graphs):
        tasks: dict[Any, GraphTask] = {}
        for kernel, deps in graph.waits_for.items():
            after = frozenset(task for dep in deps for task in (tasks[dep], *tasks[dep].after))
            term = kernel.term if isinstance(kernel, ConstantMultiply) else None
            tasks[kernel] = GraphTask(number, after, _allocations(kernel), term)
            kernels[tasks[kernel]] = kernel
    return kernels


def _leaves(kernel: Any) -> Iterator[Any]:
    if hasattr(kernel, "kernels"):
        for part in kernel.kernels:
            yield from _leaves(part)
    else:
        yield kernel


def _allocations(kernel: Any) -> frozenset[Hashable] | None:
    found: list[Any] = []
    for leaf in _leaves(kernel):
        if not (leaf.mats or leaf.views):
            return None
        for operands in (leaf.mats, leaf.views):
            # A pointwise kernel maps each name to a position and an operand.
            found += [x for _, x in operands.values()] if isinstance(operands, dict) else operands
    return frozenset(getattr(operand, "view", operand).basedata for operand in found)


def _label(a: Any) -> str:
    expression = " ".join(sorted(a.tags - {"const", "align"}))
    return f"{expression} ({a.nrow} x {a.ncol})".strip()
