"""Multiplies arrays by one matrix. A shape, type and device is checked once, and gets a plan."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from autoptx.arrays import columns, plans
from autoptx.arrays.columns import Matrices
from autoptx.arrays.kernel_source import KernelSource, OperatorSettings, cublas_is_faster
from autoptx.arrays.launcher import KEPT_CALLS, whole_factor
from autoptx.arrays.libraries import ArrayLibrary, library_of, not_on_gpu
from autoptx.arrays.library_matrix import LibraryMatrix
from autoptx.arrays.plans import CallPlan
from autoptx.arrays.views import OverlapCheck, View, check_writable
from autoptx.errors import UsageError
from autoptx.lookup.find import Cache
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.key import RUNTIME
from autoptx.matrix.constant import ConstantMatrix

# alpha and beta as a kernel has them: built in, or RUNTIME.
Scaling = tuple[float | str, float | str]
PLAIN: Scaling = 1, 0


def scaling_for(alpha: float, beta: float) -> Scaling:
    """Which of four kernels takes these factors, so that a varying time step needs no other."""
    if alpha == 1 and beta in (0, 1):
        return 1, beta
    return RUNTIME, RUNTIME if beta else 0  # with beta = 0, C may hold anything


class Product:
    """A, with its kernels and plans. An `axis` is that of b which A is applied along, from 0."""

    def __init__(self, a: ConstantMatrix, cache: Cache, settings: OperatorSettings) -> None:
        self.shape, self.settings = a.shape, settings
        self.source, self.in_library = KernelSource(a, cache, settings), LibraryMatrix(a)
        self._plans: dict[Hashable, CallPlan] = {}

    def new(self, b: Any, axis: int, alpha: float = 1) -> Any:
        """alpha*A*b, in a new array."""
        library, scaling = library_of(type(b)), PLAIN if alpha == 1 else scaling_for(alpha, 0)
        key = (library.key(b), axis, alpha == 1) if library.has_current_stream else None
        plan = self._plans.get(key) or self._make_plan(key, b, None, axis, scaling)
        if plan.is_integer:
            whole_factor("alpha", alpha)
        c = plan.allocate()
        plan.run(b, c, alpha, 0)
        return c

    def plan(self, b: Any, c: Any, axis: int, alpha: float, beta: float) -> CallPlan:
        """The plan for c = alpha*A*b + beta*c."""
        library, scaling, key = library_of(type(b)), scaling_for(alpha, beta), None
        if type(c) is not type(b) and type(library_of(type(c))) is not type(library):
            raise UsageError(f"b is a {_kind(b)}, but out is a {_kind(c)}")
        if library.has_current_stream:
            key = library.key(b), library.key(c), axis, scaling
        plan = self._plans.get(key) or self._make_plan(key, b, c, axis, scaling)
        if plan.is_integer:
            whole_factor("alpha", alpha)
            whole_factor("beta", beta)
        return plan

    def library_is_faster(
        self, kernel: TunedKernel, n: int, type_name: str, has_half_products: bool
    ) -> bool:
        """Whether cuBLAS beat the kernel at the very product that the library would give it."""
        return (
            self.in_library.is_dense
            and (kernel.options["alpha"], kernel.options["beta"]) == PLAIN
            and "float" in type_name
            and self.in_library.working_type(type_name, has_half_products) == type_name
            and cublas_is_faster(kernel, n)
        )

    def _make_plan(self, key: Hashable, b: Any, c: Any, axis: int, scaling: Scaling) -> CallPlan:
        library = library_of(type(b))
        b_view = library.view("b", b)
        if not b_view.on_gpu and self.settings.on_miss != "library":
            raise not_on_gpu("b")
        c_view = columns.result_of(self.shape, b_view, axis)
        allocate = library.allocator(b, c_view) if c is None else None
        if c is not None:
            c_view, wanted = library_of(type(c)).view("out", c), c_view
            columns.check_output(c_view, wanted)
            if c_view.on_gpu != b_view.on_gpu or len({c_view.device, b_view.device} - {None}) > 1:
                raise UsageError("b and out are on different devices")
        plan, lasting = CallPlan(), True
        if 0 not in b_view.shape:
            check_writable("out", c_view)
            lasting = not plans.is_being_captured(b_view)  # a better kernel may be tuned later
            plan = self._arrange(b, b_view, c_view, axis, scaling, capturing=not lasting)
        plan.is_integer = c_view.type_name == "int32"
        if allocate:
            plan.allocate = allocate
        if key and lasting:
            if len(self._plans) >= KEPT_CALLS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _arrange(
        self, like: Any, b: View, c: View, axis: int, scaling: Scaling, capturing: bool
    ) -> CallPlan:
        """The plan that copies the least."""
        library = library_of(type(like))
        for source, result in columns.arrangements(b, c, axis):
            if matrices := columns.as_matrices(source, result, axis):
                break
            if not library.has_current_stream:
                raise UsageError(
                    f"b has strides {b.strides} and out has {c.strides}, in elements. Arrays of "
                    f"{_kind(like)} must be matrices with contiguous rows, or both with contiguous "
                    "columns: pass copies"
                )
        assert matrices
        plan = self._choose(library, matrices, scaling, capturing)
        if source is b and result is c and not isinstance(plan, plans.LibraryPlan):
            return plan
        new_b = None if source is b else library.allocator(like, source)
        new_c = None if result is c else library.allocator(like, result)
        return plans.GuardedPlan(library, plan, OverlapCheck(b, c, ("b", "out")), new_b, new_c)

    def _choose(
        self, library: ArrayLibrary, matrices: Matrices, scaling: Scaling, capturing: bool
    ) -> CallPlan:
        b, c = columns.as_real(matrices.b), columns.as_real(matrices.c)
        n, type_name = b.shape[1], matrices.b.type_name
        plan: CallPlan | None = None
        if b.on_gpu:
            device = plans.device_holding(b)
            options = kernel_options(matrices, scaling)
            if launcher := self.source.launcher(device, n, options, capturing):
                if not library.has_current_stream:
                    return plans.AnyLibraryPlan(launcher, b, c)
                plan = plans.KernelPlan(library, launcher, b, c)
                has_half_products = library.has_half_products
                if not self.library_is_faster(launcher.kernel, n, type_name, has_half_products):
                    return plan
        if not library.has_current_stream:
            raise UsageError("there is no kernel for b, and its library has no product to use")
        upload = partial(self.in_library.upload, type_name)
        return plans.LibraryPlan(library, matrices, upload, plan)


def kernel_options(matrices: Matrices, scaling: Scaling) -> dict[str, Any]:
    dtype = columns.kernel_type(matrices.b.type_name)
    return {"dtype": dtype, "layout": matrices.layout, "alpha": scaling[0], "beta": scaling[1]}


def _kind(array: Any) -> str:
    return f"{type(array).__module__}.{type(array).__name__}"
