"""Arrays whose columns lie in runs, as PyFR's do."""

from dataclasses import replace

import pytest

from autoptx.errors import MatrixError
from autoptx.measure.placement import Case
from autoptx.measure.verify import Verifier
from autoptx.plan import Planner
from autoptx.problem.function import Array
from autoptx.problem.function_file import load_function, save_function
from autoptx.problem.target import find_target
from autoptx.templates import generate
from tests.fused.interpret import check
from tests.fused.test_verify import any_device, step  # noqa: F401

TARGET = find_target("sm_90")
INTERLEAVED = Array((2, 3), (1, 2, 0), run=32)


def first_kernel(function):
    return generate(function, TARGET, Planner(function, TARGET).first_choice(1000))


@pytest.mark.parametrize("order", [(1, 2, 0), (2, 0, 1)])
def test_a_kernel_is_verified_up_to_a_short_last_run(any_device, order):  # noqa: F811
    function = step(array=replace(INTERLEAVED, order=order), dtype="f32")
    kernel, verifier = first_kernel(function), Verifier(any_device, function)
    check(function, kernel, 70)
    with any_device.load(kernel) as loaded:
        assert verifier.verify(loaded, 70, Case(33, padded=True, in_place=True)).ok
        assert verifier.check_accuracy(loaded).ok
        too_many = verifier.verify(lambda operands: loaded(replace(operands, n=71)), 70)
        assert "the padding of result 0" in too_many.detail
        too_few = verifier.verify(lambda operands: loaded(replace(operands, n=69)), 70)
        assert "[0, 0, 69] of result 0" in too_few.detail


def test_a_file_keeps_the_run_if_it_is_a_power_of_two(tmp_path):
    save_function(step(array=INTERLEAVED), tmp_path / "f.npz")
    assert load_function(tmp_path / "f.npz").results == (INTERLEAVED,)
    with pytest.raises(MatrixError, match="no power of two"):
        save_function(step(array=replace(INTERLEAVED, run=24)), tmp_path / "f.npz")
