"""A problem's test data on a device: what goes into B and C, and what must come out."""

from functools import cached_property

from autoptx.dtypes import F64, Element, Matrix
from autoptx.gpu.buffers import Operands
from autoptx.gpu.device import Device
from autoptx.measure.non_finite import with_non_finite
from autoptx.measure.pattern import Pattern, fill, period_for, upload_pattern
from autoptx.measure.placement import Case, Placement
from autoptx.measure.reference import Reference, make_reference
from autoptx.problem.kernel import Arithmetic
from autoptx.problem.product import Problem


class DeviceReference:
    """A reference product whose columns have been copied to the device."""

    def __init__(self, device: Device, reference: Reference) -> None:
        self._device, self.reference = device, reference
        dtype = reference.problem.dtype
        self.b = self.upload(reference.b, dtype.b)
        self.c = self.upload(reference.c, dtype.c) if reference.beta else None
        self._bounds: dict[tuple[Arithmetic, int], Pattern] = {}

    def upload(self, values: Matrix, element: Element) -> Pattern:
        return upload_pattern(self._device, values, element, self.reference.problem.layout)

    def fill(self, arena: int, placement: Placement) -> list[Operands]:
        """Write B and C into the arena, and return the arguments for each set of them."""
        fill(self._device, arena, placement, self.b, self.c)
        return placement.operands(arena, self.reference.alpha, self.reference.beta)

    def expected_and_bound(self, arithmetic: Arithmetic, k_parts: int) -> tuple[Pattern, Pattern]:
        """The expected C, and the bound on the error of each entry."""
        key = arithmetic, k_parts
        if key not in self._bounds:
            self._bounds[key] = self.upload(self.reference.bound(*key), F64)
        return self._expected, self._bounds[key]

    @cached_property
    def _expected(self) -> Pattern:
        return self.upload(self.reference.expected, F64)


class Inputs:
    """Makes a problem's references as they are needed, and keeps them on the device."""

    def __init__(self, device: Device, problem: Problem) -> None:
        self.device, self.problem = device, problem
        self.period = period_for(problem)
        self._references: dict[tuple[float | None, bool], DeviceReference] = {}

    def reference_for(self, case: Case) -> DeviceReference:
        key = case.runtime_beta, case.non_finite
        if key not in self._references:
            reference = make_reference(self.problem, self.period, runtime_beta=case.runtime_beta)
            if case.non_finite:
                reference = with_non_finite(reference)
            self._references[key] = DeviceReference(self.device, reference)
        return self._references[key]
