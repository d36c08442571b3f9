"""A for an array library's own product, in a form that keeps the promises of a kernel."""

import math
from typing import Any

from autoptx.arrays import columns
from autoptx.arrays.libraries import library_of
from autoptx.matrix.constant import ConstantMatrix
from autoptx.options import make_problem
from autoptx.problem.product import may_spread_nan


class LibraryMatrix:
    def __init__(self, a: ConstantMatrix, imaginary: ConstantMatrix | None) -> None:
        self._parts = [a, imaginary] if imaginary else [a]
        pattern = ConstantMatrix(abs(a.entries) + abs(imaginary.entries)) if imaginary else a
        # A dense product multiplies the zeros too, and so spreads an inf or NaN of B.
        self.is_dense = pattern.nnz == math.prod(a.shape) or may_spread_nan(pattern)
        self._uploaded: dict[tuple[str, str, str], Any] = {}

    def on_host(self, type_name: str) -> Any:
        """A numpy array or a SciPy CSR array, rounded for a b of that type."""
        from scipy.sparse import csr_array

        dtype = columns.kernel_type(type_name)
        a, *imaginary = (make_problem(part, dtype=dtype).rounded.entries for part in self._parts)
        if imaginary:
            a = a + 1j * imaginary[0]
        if not self.is_dense:
            return csr_array(a)
        # It is CSR if a side is over 4096, however full it is.
        return a.toarray() if hasattr(a, "toarray") else a

    def working_type(self, type_name: str, has_half_products: bool) -> str:
        """The type in which to multiply: b's own, if the sums are then as wide as a kernel's."""
        if "int" in type_name:
            return "float64"  # which holds every sum exactly
        is_half = type_name.endswith("float16")
        return "float32" if is_half and not (has_half_products and self.is_dense) else type_name

    def upload(self, type_name: str, b: Any) -> Any:
        """On the device of b, which holds `type_name`."""
        key = type(b).__module__, str(b.device), type_name
        if key not in self._uploaded:
            library = library_of(type(b))
            has_half_products = library.has_half_products and library.view("b", b).on_gpu
            working_type = self.working_type(type_name, has_half_products)
            self._uploaded[key] = library.upload(self.on_host(type_name), b, working_type)
        return self._uploaded[key]
