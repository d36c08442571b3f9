"""Multiplies arrays by one matrix. A shape, type and device is checked once, and gets a plan."""

import itertools
import math
import weakref
from collections.abc import Callable, Hashable, MutableMapping
from functools import cached_property, partial
from typing import Any, ClassVar

from autoptx.api import Kernel
from autoptx.errors import UsageError
from autoptx.gpu.arrays import ArrayLibrary, View, library_of
from autoptx.gpu.arrays.library import not_on_gpu
from autoptx.gpu.launcher import KEPT_CALLS
from autoptx.integrations import columns, plans
from autoptx.integrations.columns import Matrices
from autoptx.integrations.kernel_source import KernelSource, OperatorSettings, cublas_is_faster
from autoptx.integrations.plans import CallPlan
from autoptx.lookup.key import RUNTIME
from autoptx.matrix.constant import ConstantMatrix

_LARGEST_DENSE = 4096 * 4096  # entries; an array library gets a larger A in CSR if it is sparse

# alpha and beta as a kernel has them: built in, or RUNTIME.
Scaling = tuple[float | str, float | str]
PLAIN: Scaling = 1, 0


def scaling_for(alpha: float, beta: float) -> Scaling:
    """Which of four kernels takes these factors, so that a varying time step needs no other."""
    if alpha == 1 and beta in (0, 1):
        return 1, beta
    return RUNTIME, RUNTIME if beta else 0  # with beta = 0, C may hold anything


class Product:
    """A, with its kernels and plans. `name` finds it again in `Product.named` while it lives."""

    named: ClassVar[MutableMapping[str, "Product"]] = weakref.WeakValueDictionary()
    _serials = itertools.count()

    def __init__(
        self, a: ConstantMatrix, settings: OperatorSettings, transpose_of: "Product | None" = None
    ) -> None:
        self.settings = settings
        if transpose_of is None:
            self.a, self.shape, self.name = a, a.shape, f"{a.hash[:16]}-{next(self._serials)}"
            self.transpose: Product = Product(a, settings, self)
        else:
            self.shape, self.name = a.shape[::-1], f"{transpose_of.name}.T"
            self.transpose = transpose_of
        self.named[self.name] = self
        self.source = KernelSource(lambda: self.a, settings)
        self._plans: dict[Hashable, CallPlan] = {}
        self._uploaded: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def a(self) -> ConstantMatrix:
        """The matrix. That of `op.T` is made on first use, which most operators never reach."""
        return self.transpose.a.transposed()

    def new(self, b: Any, alpha: float = 1) -> Any:
        """alpha*A*b, in a new array."""
        library, scaling = library_of(type(b)), PLAIN if alpha == 1 else scaling_for(alpha, 0)
        key = (library.key(b), alpha == 1) if library.has_current_stream else None
        plan = self._plans.get(key) or self._make_plan(key, b, None, scaling)
        if plan.is_integer:
            columns.whole_factors(alpha, 0)
        c = plan.allocate()
        plan.run(b, c, alpha, 0)
        return c

    def plan(self, b: Any, c: Any, alpha: float, beta: float) -> CallPlan:
        """The plan for c = alpha*A*b + beta*c."""
        library, scaling = library_of(type(b)), scaling_for(alpha, beta)
        if type(c) is not type(b) and type(library_of(type(c))) is not type(library):
            raise UsageError(f"b is a {_kind(b)}, but out is a {_kind(c)}")
        key = (library.key(b), library.key(c), scaling) if library.has_current_stream else None
        plan = self._plans.get(key) or self._make_plan(key, b, c, scaling)
        if plan.is_integer:
            columns.whole_factors(alpha, beta)
        return plan

    @cached_property
    def is_sparse_in_library(self) -> bool:
        entries = math.prod(self.shape)
        return entries > _LARGEST_DENSE and 2 * self.a.nnz < entries

    def for_library(self) -> Any:
        """A as a numpy array or a SciPy CSR array."""
        if not self.is_sparse_in_library:
            entries = self.a.entries  # CSR if a side is over 4096, however few entries there are
            return entries.toarray() if hasattr(entries, "toarray") else entries
        from scipy.sparse import csr_array

        starts, indices, values = self.a.csr()
        return csr_array((values, indices, starts), self.shape)

    def library_type(self, type_name: str) -> str:
        """The type in which an array library multiplies: b's own, if all of them can."""
        if "int" in type_name:
            return "float64"  # which holds every sum of s32 exactly
        is_half = type_name.endswith("float16")
        return "float32" if is_half and self.is_sparse_in_library else type_name

    def _make_plan(self, key: Hashable, b: Any, c: Any, scaling: Scaling) -> CallPlan:
        library = library_of(type(b))
        b_view = library.view("b", b)
        if not b_view.on_gpu and self.settings.on_miss != "library":
            raise not_on_gpu("b")
        c_view = columns.result_of(self.shape, b_view)
        allocate = library.allocator(b, c_view) if c is None else None
        if c is not None:
            c_view, wanted = library_of(type(c)).view("out", c), c_view
            columns.check_output(c_view, wanted)
            if c_view.on_gpu != b_view.on_gpu or len({c_view.device, b_view.device} - {None}) > 1:
                raise UsageError("b and out are on different devices")
        plan, lasting = CallPlan(), True
        if 0 not in b_view.shape:
            matrices = columns.as_matrices(b_view, c_view)
            lasting = not plans.is_being_captured(b_view)  # a better kernel may be tuned later
            plan = self._choose(library, matrices, scaling, capturing=not lasting)
        plan.is_integer = c_view.type_name == "int32"
        if allocate:
            plan.allocate = allocate
        if key and lasting:
            if len(self._plans) >= KEPT_CALLS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _choose(
        self, library: ArrayLibrary, matrices: Matrices, scaling: Scaling, capturing: bool
    ) -> CallPlan:
        b, c = columns.as_real(matrices.b), columns.as_real(matrices.c)
        plan: CallPlan | None = None
        if b.on_gpu:
            device = plans.device_holding(b)
            options = kernel_options(matrices, scaling)
            if kernel := self.source.kernel(device, b.shape[1], options, capturing):
                if not library.has_current_stream:
                    return plans.AnyLibraryPlan(kernel, b, c)
                plan = plans.KernelPlan(library, kernel, b, c)
                if not self.library_is_faster(kernel, b.shape[1], matrices.b.type_name):
                    return plan
        if not library.can_multiply:
            raise UsageError("there is no kernel for b, and its library has no product to use")
        return plans.LibraryPlan(library, matrices, partial(self._upload, matrices.b), plan)

    def library_is_faster(self, kernel: Kernel, n: int, type_name: str) -> bool:
        """Whether cuBLAS beat the kernel at the very product that the library would give it."""
        same = (kernel.options["alpha"], kernel.options["beta"]) == PLAIN and "float" in type_name
        return same and cublas_is_faster(kernel, n) and not self.is_sparse_in_library

    def _upload(self, view: View, b: Any) -> Any:
        key = type(b).__module__, str(b.device), view.type_name
        if key not in self._uploaded:
            a, type_name = self.for_library(), self.library_type(view.type_name)
            self._uploaded[key] = library_of(type(b)).upload(a, b, type_name)
        return self._uploaded[key]


def kernel_options(matrices: Matrices, scaling: Scaling) -> dict[str, Any]:
    dtype = columns.kernel_type(matrices.b.type_name)
    return {"dtype": dtype, "layout": matrices.layout, "alpha": scaling[0], "beta": scaling[1]}


def apply(product: Product, b: Any, out: Any, alpha: float, beta: float) -> Any:
    """What `Operator.__call__` does for a library that neither traces nor differentiates."""
    if out is None:
        return product.new(b, alpha)
    product.plan(b, out, alpha, beta).run(b, out, alpha, beta)
    return out


def bind(product: Product, b: Any, out: Any, alpha: float, beta: float) -> Callable[[], None]:
    return product.plan(b, out, alpha, beta).bind(b, out, alpha, beta)


def _kind(array: Any) -> str:
    return f"{type(array).__module__}.{type(array).__name__}"
