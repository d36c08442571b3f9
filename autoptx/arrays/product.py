"""Multiplies arrays by one matrix. A shape, type and device is checked once, and gets a plan."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from autoptx.arrays import columns, plans
from autoptx.arrays.columns import Matrices, Slabs
from autoptx.arrays.kernel_source import KernelSource, OperatorSettings, cublas_is_faster
from autoptx.arrays.launcher import KEPT_CALLS, whole_factor
from autoptx.arrays.libraries import library_of, only_for_library
from autoptx.arrays.library_matrix import LibraryMatrix
from autoptx.arrays.plans import CallPlan
from autoptx.arrays.prepared import PreparedCall
from autoptx.arrays.views import REAL_PARTS, OverlapCheck, View, check_writable
from autoptx.errors import UsageError
from autoptx.lookup.find import Cache
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.key import RUNTIME
from autoptx.matrix.constant import ConstantMatrix
from autoptx.matrix.real_form import real_form

# alpha and beta as a kernel has them: built in, or RUNTIME.
Scaling = tuple[float | str, float | str]
PLAIN: Scaling = 1, 0
_MOST_LONG_INNERS = 3


def scaling_for(alpha: float, beta: float) -> Scaling:
    """Which of four kernels takes these factors, so that a varying time step needs no other."""
    if alpha == 1 and beta in (0, 1):
        return 1, beta
    return RUNTIME, RUNTIME if beta else 0  # with beta = 0, C may hold anything


class Product:
    """A, with its kernels and plans. An `axis` is that of b which A is applied along, from 0."""

    def __init__(
        self,
        a: ConstantMatrix,
        cache: Cache,
        settings: OperatorSettings,
        imaginary: ConstantMatrix | None = None,
    ) -> None:
        self.shape, self.settings, self._is_complex = a.shape, settings, imaginary is not None
        self.source = KernelSource(real_form(a, imaginary) if imaginary else a, cache, settings)
        self.in_library = LibraryMatrix(a, imaginary)
        self._plans: dict[Hashable, CallPlan] = {}
        self._long_inners: set[int] = set()

    def new(self, b: Any, axis: int, alpha: float = 1) -> Any:
        """alpha*A*b, in a new array."""
        library = library_of(type(b))
        key = (library.key(b), axis, alpha == 1) if library.has_current_stream else None
        plan = self._plans.get(key) or self._make_plan(key, b, None, axis, scaling_for(alpha, 0))
        if plan.is_integer:
            whole_factor("alpha", alpha)
        c = plan.allocate()
        plan.run(b, c, alpha, 0)
        return c

    def plan(self, b: Any, c: Any, axis: int, alpha: float, beta: float) -> CallPlan:
        """The plan for c = alpha*A*b + beta*c."""
        library, key = library_of(type(b)), None
        scaling = PLAIN if alpha == 1 and beta == 0 else scaling_for(alpha, beta)
        if type(c) is not type(b) and type(library_of(type(c))) is not type(library):
            raise UsageError(f"b is a {_kind(b)}, but out is a {_kind(c)}")
        if library.has_current_stream:
            key = library.key(b), library.key(c), axis, scaling
        plan = self._plans.get(key) or self._make_plan(key, b, c, axis, scaling)
        if plan.is_integer:
            whole_factor("alpha", alpha)
            whole_factor("beta", beta)
        return plan

    def for_kernel(self, b: View, c: View, axis: int, scaling: Scaling) -> Matrices | None:
        """b and c as a kernel takes them, with all its options; or None if they need a copy."""
        if not self._is_complex and b.type_name in REAL_PARTS:
            b, c = columns.with_parts(b), columns.with_parts(c)  # two columns, to a real A
        slabs = columns.as_slabs(b, c, axis)
        if not (matrices := slabs and (columns.as_matrices(slabs) or self._along_middle(slabs))):
            return None
        dtype = columns.kernel_type(b.type_name)
        matrices.options.update(dtype=dtype, alpha=scaling[0], beta=scaling[1])
        return columns.for_real_form(matrices) if self._is_complex else matrices

    def _along_middle(self, slabs: Slabs) -> Matrices | None:
        """Each inner length has kernels of its own. One that keeps changing would keep a caller
        tuning, so after the first few the long ones go as a batch, whose kernels take any."""
        exact, batch, inner = columns.with_inner(slabs), columns.as_batch(slabs), slabs[1]
        if not (exact and batch and self.settings.on_miss == "tune"):
            return exact or batch
        if len(self._long_inners) < _MOST_LONG_INNERS:
            self._long_inners.add(inner)
        return exact if inner in self._long_inners else batch

    def library_is_faster(
        self, kernel: TunedKernel, n: int, type_name: str, has_half_products: bool
    ) -> bool:
        """Whether cuBLAS beat the kernel at the very product that the library would give it."""
        return (
            self.in_library.is_dense
            and cublas_is_faster(kernel, n)
            and (kernel.options["alpha"], kernel.options["beta"]) == PLAIN
            and "float" in type_name
            and self.in_library.working_type(type_name, has_half_products) == type_name
        )

    def _make_plan(self, key: Hashable, b: Any, c: Any, axis: int, scaling: Scaling) -> CallPlan:
        library = library_of(type(b))
        b_view = library.view("b", b)
        if not b_view.on_gpu and self.settings.on_miss != "library":
            raise only_for_library()
        c_view = columns.result_of(self.shape, b_view, axis)
        allocate = library.allocator(b, c_view) if c is None else None
        if c is not None:
            c_view = _checked_output(c, c_view)
        if 0 in b_view.shape:
            plan = CallPlan()
        else:
            if capturing := plans.is_being_captured(b_view):
                key = None  # a better kernel may be tuned later
            plan = self._choose(b, b_view, c_view, axis, scaling, c is None, capturing)
        plan.is_integer = c_view.type_name == "int32"
        if allocate:
            plan.allocate = allocate
        if key:
            if len(self._plans) >= KEPT_CALLS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _choose(
        self,
        like: Any,
        b: View,
        c: View,
        axis: int,
        scaling: Scaling,
        is_new: bool,
        capturing: bool,
    ) -> CallPlan:
        """A c that `is_new` cannot overlap b."""
        library, by_kernel = library_of(type(like)), None
        if b.on_gpu:
            for source, result in columns.arrangements(b, c, axis):
                if matrices := self.for_kernel(source, result, axis, scaling):
                    break
                if not library.has_current_stream:
                    raise UsageError(
                        f"b has strides {b.strides} and out has {c.strides}, in elements. Arrays "
                        f"of {_kind(like)} must be contiguous, and in the same order: pass copies"
                    )
            assert matrices
            (n, steps, options, items), device = matrices, plans.device_holding(b)
            if found := self.source.launcher(device, n, options, capturing):
                is_copied, runtime = source is not b or result is not c, scaling.count(RUNTIME)
                apart = None if is_new or is_copied else OverlapCheck(b, c, ("b", "c"))
                call = PreparedCall(found, device, (n, *steps), items, apart)
                if not library.has_current_stream:
                    return plans.AnyLibraryPlan(call, runtime)
                by_kernel = plans.KernelPlan(library, call, runtime)
                if is_copied:
                    return plans.GuardedPlan(by_kernel, like, (b, c), (source, result))
                has_half_products = library.has_half_products
                if not self.library_is_faster(found.kernel, n, b.type_name, has_half_products):
                    return by_kernel
        if not library.has_current_stream:
            raise UsageError("there is no kernel for b, and its library has no product to use")
        return self._by_library(like, b, c, axis, by_kernel)

    def _by_library(
        self, like: Any, b: View, c: View, axis: int, in_capture: CallPlan | None
    ) -> CallPlan:
        for arranged in columns.arrangements(b, c, axis):
            slabs = columns.as_slabs(*arranged, axis)
            if matrices := slabs and columns.as_matrices(slabs):
                break
        assert matrices
        is_by_rows = matrices.options["layout"] == "row"
        b_matrix, c_matrix = (
            view.reshaped((view.shape[axis], matrices.n), (ld, 1) if is_by_rows else (1, ld))
            for view, ld in zip(arranged, matrices.steps, strict=True)
        )
        upload = partial(self.in_library.upload, b.type_name)
        plan = plans.LibraryPlan(library_of(type(like)), (b_matrix, c_matrix), upload, in_capture)
        return plans.GuardedPlan(plan, like, (b, c), arranged)


def _checked_output(out: Any, wanted: View) -> View:
    view = library_of(type(out)).view("out", out)
    columns.check_output(view, wanted)
    if view.on_gpu != wanted.on_gpu or len({view.device, wanted.device} - {None}) > 1:
        raise UsageError("b and out are on different devices")
    if 0 not in view.shape:
        check_writable("out", view)
    return view


def _kind(array: Any) -> str:
    return f"{type(array).__module__}.{type(array).__name__}"
