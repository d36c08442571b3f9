"""A problem's test data on a device: what goes into B and C, and what must come out."""

from autoptx.dtypes import F64, Element, Matrix
from autoptx.gpu.buffers import Operands
from autoptx.gpu.device import Device
from autoptx.measure.function_reference import FunctionReference, make_function_reference
from autoptx.measure.non_finite import with_non_finite
from autoptx.measure.pattern import Pattern, fill, period_for, upload_pattern
from autoptx.measure.placement import Case, Placement
from autoptx.measure.reference import Reference, make_reference
from autoptx.problem.computation import Computation
from autoptx.problem.kernel import Arithmetic
from autoptx.problem.product import Problem


class DeviceReference:
    """A reference whose columns have been copied to the device."""

    def __init__(self, device: Device, reference: Reference | FunctionReference) -> None:
        self._device, self.reference = device, reference
        problem, old_c = reference.problem, reference.old_c
        self._layout = problem.layout if isinstance(problem, Problem) else problem.results[0].layout
        self.b = self.upload(reference.b, problem.dtype.b)
        self.c = None if old_c is None else self.upload(old_c, problem.dtype.c)
        self._tables: dict[tuple[Arithmetic, int], tuple[Pattern, Pattern]] = {}
        self._latest: tuple[Matrix, Pattern] | None = None

    def upload(self, values: Matrix, element: Element) -> Pattern:
        return upload_pattern(self._device, values, element, self._layout)

    def fill(self, arena: int, placement: Placement) -> list[Operands]:
        """Write B and C into the arena, and return the arguments for each set of them."""
        fill(self._device, arena, placement, self.b, self.c)
        return placement.operands(arena, *self.reference.factors)

    def expected_and_bound(self, arithmetic: Arithmetic, k_parts: int) -> tuple[Pattern, Pattern]:
        """The expected C, and the bound on the error of each entry."""
        key = arithmetic, k_parts
        if key not in self._tables:
            expected, bound = self.reference.expected_and_bound(*key)
            if not self._latest or self._latest[0] is not expected:  # a product has only one
                self._latest = expected, self.upload(expected, F64)
            self._tables[key] = self._latest[1], self.upload(bound, F64)
        return self._tables[key]


class Inputs:
    """Makes a problem's references as they are needed, and keeps them on the device."""

    def __init__(self, device: Device, problem: Computation) -> None:
        self.device, self.problem = device, problem
        self.period = period_for(problem)
        self._references: dict[tuple[float | None, bool, bool], DeviceReference] = {}

    def reference_for(self, case: Case) -> DeviceReference:
        """For a function that no inputs are found for, it raises an `UnverifiableError`."""
        key = case.runtime_beta, case.non_finite, case.other_values
        if key not in self._references:
            self._references[key] = DeviceReference(self.device, self._make(case))
        return self._references[key]

    def _make(self, case: Case) -> Reference | FunctionReference:
        if isinstance(problem := self.problem, Problem):
            product = make_reference(problem, self.period, runtime_beta=case.runtime_beta)
            return with_non_finite(product) if case.non_finite else product
        if not (case.non_finite or case.other_values):
            return make_function_reference(problem, self.period)
        reference = self.reference_for(Case(case.n)).reference
        assert isinstance(reference, FunctionReference)
        reference = reference.with_other_values() if case.other_values else reference
        return reference.with_non_finite() if case.non_finite else reference
