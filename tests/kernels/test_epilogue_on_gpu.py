"""A function's pointwise work in the epilogue of each algorithm, on hardware."""

import numpy as np
import pytest

from autoptx.measure.verify import Verifier
from autoptx.plan import Planner
from autoptx.templates import generate
from tests.kernels.epilogue_samples import CASES, FUNCTIONS, WITH_EPILOGUE
from tests.kernels.samples import any_matrix

pytestmark = pytest.mark.gpu


def check(device, function, kernel):
    verifier = Verifier(device, function)
    with device.load(kernel) as loaded:
        for verdict in (verifier.check_awkward(loaded), verifier.check_accuracy(loaded)):
            assert verdict.ok, (kernel.candidate, verdict.detail)


@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize("name", CASES)
def test_each_place_that_writes_c(device, name, kind):
    if device.card.target.name != "sm_90a":
        pytest.skip("the cases include Hopper's own instructions")
    check(device, *CASES[name](kind, device.card.target))


@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize("layout", ["row", "col"])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_the_first_choices_for_a_layer_with_two_zeros_in_four(device, dtype, layout, kind):
    if device.card.target.sm < 80:
        pytest.skip("a function needs sm_80")
    a = any_matrix(520, 392, dtype, 1.0) * (np.arange(392) % 2)
    function, target = FUNCTIONS[kind](a, dtype, layout), device.card.target
    planner = Planner(function, target, algorithms=WITH_EPILOGUE)
    for n in (8, 8192):
        check(device, function, generate(function, target, planner.first_choice(n)))
