"""A problem's test data on a device, for each case and for timing."""

from functools import cached_property

from autoptx.gpu.device import Device
from autoptx.measure.device_reference import DeviceReference
from autoptx.measure.function_reference import FunctionReference, make_function_reference
from autoptx.measure.indexed_device_reference import IndexedDeviceReference
from autoptx.measure.indexed_reference import IndexedReference, make_indexed_reference
from autoptx.measure.mesh_indices import mesh_indices
from autoptx.measure.non_finite import with_non_finite
from autoptx.measure.period import period_for
from autoptx.measure.placement import Case
from autoptx.measure.reference import make_reference
from autoptx.measure.timed_indices import TimedIndices
from autoptx.problem.computation import Computation, has_indices
from autoptx.problem.function import Function
from autoptx.problem.indices import FunctionWithIndices
from autoptx.problem.product import Problem

OnDevice = DeviceReference | IndexedDeviceReference


class Inputs:
    """Makes a problem's references as they are needed, and keeps them on the device.

    For a function that no inputs are found for, that raises an `UnverifiableError`.
    """

    def __init__(self, device: Device, problem: Computation) -> None:
        self.device, self.problem = device, problem
        self.period = period_for(problem)
        self._references: dict[tuple[object, ...], OnDevice] = {}

    def reference_for(self, case: Case) -> OnDevice:
        key = case.runtime_beta, case.non_finite, case.other_values, case.indices
        if key not in self._references:
            self._references[key] = self._make(case)
        return self._references[key]

    @cached_property
    def for_timing(self) -> DeviceReference | TimedIndices:
        problem = self.problem
        if has_indices(problem):
            reference = self.of_function
            assert isinstance(reference, IndexedReference)
            if isinstance(problem, FunctionWithIndices):
                return TimedIndices(self.device, reference, problem.indices)
            return TimedIndices(self.device, reference, mesh_indices(reference.problem))
        data = self.reference_for(Case(1))
        assert isinstance(data, DeviceReference)
        return data

    @cached_property
    def of_function(self) -> FunctionReference | IndexedReference:
        """The reference from which those of all other cases follow."""
        assert isinstance(self.problem, Function)
        make = make_indexed_reference if self.problem.has_indices else make_function_reference
        return make(self.problem, self.period)

    def _make(self, case: Case) -> OnDevice:
        if isinstance(problem := self.problem, Problem):
            product = make_reference(problem, self.period, runtime_beta=case.runtime_beta)
            product = with_non_finite(product) if case.non_finite else product
            return DeviceReference(self.device, product)
        reference = self.of_function
        reference = reference.with_other_values() if case.other_values else reference
        reference = reference.with_non_finite() if case.non_finite else reference
        if isinstance(reference, FunctionReference):
            return DeviceReference(self.device, reference)
        if case.indices == "stray":
            reference = reference.with_strays()
        elif case.indices == "empty":
            reference = reference.with_empty_flats()
        return IndexedDeviceReference(self.device, reference)
