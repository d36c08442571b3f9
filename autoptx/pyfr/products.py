"""PyFR's multiplies by a constant matrix, alone or as the two terms of a sum."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pyfr.backends.cuda.provider import CUDAKernel

from autoptx.pyfr.describe import expression_of, span_of
from autoptx.pyfr.fusion import Term
from autoptx.pyfr.launches import BoundKernel, Loader
from autoptx.pyfr.supplier import Need, Supplier


class ConstantMultiply(CUDAKernel):  # type: ignore[misc]
    """What PyFR gets for such a multiply. Nothing is looked up or made until it is needed."""

    def __init__(
        self,
        products: "Products",
        make_stock: Callable[[], Any],
        a: Any,
        b: Any,
        out: Any,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> None:
        if (a.nrow, a.ncol, b.ncol) != (out.nrow, b.nrow, out.ncol):
            raise ValueError(f"shapes do not fit the product with {_label(a)}")
        super().__init__(mats=[a, b, out])
        self._products, self._make_stock = products, make_stock
        self.a, self.b, self.c = a, b, out
        place = out.offset, out.nrow, out.ncol, out.leaddim
        self.term = Term(span_of(b), span_of(out), place, float(alpha), float(beta))

    def add_to_graph(self, graph: Any, deps: list[Any]) -> Any:
        return self._kernel.add_to_graph(graph, deps)

    def run(self, stream: Any) -> None:
        self._kernel.run(stream)

    @cached_property
    def stock(self) -> Any:
        """PyFR's own kernel."""
        return self._make_stock()

    @cached_property
    def _kernel(self) -> Any:
        return self._products.launch([self]) or self.stock


class Products:
    """Gives sums of one or two products their kernels. `settle` looks needs up, or tunes them."""

    def __init__(
        self, supplier: Supplier, loader: Loader, settle: Callable[[Sequence[Need]], None]
    ) -> None:
        self._supplier, self._loader, self._settle = supplier, loader, settle
        self._needs: dict[Hashable, Need] = {}

    def need(self, terms: Sequence[ConstantMultiply]) -> Need:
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

    def launch(self, terms: Sequence[ConstantMultiply]) -> BoundKernel | None:
        """None if it has no kernel, or is a sum whose terms are faster apart."""
        self._settle([need := self.need(terms)])
        apart = [self.need([term]) for term in terms]
        if not need.kernel or (len(terms) > 1 and self._supplier.is_faster_apart(need, apart)):
            return None
        c = terms[0].c
        values = {"c": c.data, "n": c.ncol, "ldc": c.leaddim}
        for name, term in zip(("b", "b2"), terms, strict=False):
            values |= {name: term.b.data, f"ld{name}": term.b.leaddim}
        return self._loader.bind(need.kernel, values)


def _label(a: Any) -> str:
    return f"{expression_of(a)} ({a.nrow} x {a.ncol})".strip()
