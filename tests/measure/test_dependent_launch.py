"""A kernel that promises dependent launch must wait before it touches B or C."""

from dataclasses import replace

import numpy as np
import pytest

from autoptx import plan, templates
from autoptx.assembler.ptxas import assemble
from autoptx.measure import verify
from autoptx.measure.late_copy import LATE_COPY_PTX
from autoptx.measure.verify import Verifier
from autoptx.options import make_problem
from tests.gpu.interpreted import InterpretedDevice, InterpretedKernel
from tests.search.handmade import make_kernel

A = np.random.default_rng(0).standard_normal((3, 5))
WAIT = "griddepcontrol.wait;"


def promising(kernel):
    return replace(kernel, launch=kernel.launch._replace(dependent_launch=True))


def test_the_late_copy_assembles(ptxas):
    assert assemble(LATE_COPY_PTX, "sm_90", ptxas).startswith(b"\x7fELF")


@pytest.mark.parametrize("waits", [True, False])
def test_the_operands_arrive_only_after_the_kernel_has_started(waits, monkeypatch):
    problem, device, copies = make_problem(A, beta=2), InterpretedDevice(), []

    def finish_copy():
        _, destination, source, size = copies.pop()
        device.view(destination, size, np.uint8)[:] = device.view(source, size, np.uint8)

    class Overlapping(InterpretedKernel):
        def launch(self, grid, block, args, dependent=False):
            if dependent and waits:
                finish_copy()
            super().launch(grid, block, args)

    monkeypatch.setattr(verify, "copy_late", lambda *args: copies.append(args))
    kernel = Overlapping(device, promising(make_kernel(problem, max_tiles=1)))
    verdict = Verifier(device, problem).check_awkward(kernel)
    assert verdict.ok == waits
    assert verdict.detail.startswith("in a dependent launch") != waits


@pytest.fixture
def hopper(device):
    if device.card.gpu.capability < (9, 0):
        pytest.skip("dependent launch needs sm_90")
    return device


def check(device, problem, kernel, ptx):
    with device.load(replace(kernel, ptx=ptx)) as loaded:
        return Verifier(device, problem).check_awkward(loaded)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"dtype": "f32", "beta": 1, "batch": True}], ids=str)
def test_a_generated_kernel_without_its_wait_is_caught(hopper, options):
    problem, target = make_problem(A, **options), hopper.card.target
    candidate = plan.Planner(problem, target).first_choice(999)
    kernel = templates.generate(problem, target, candidate)
    assert WAIT in kernel.ptx
    verdict = check(hopper, problem, kernel, kernel.ptx)
    assert verdict.ok, verdict.detail
    verdict = check(hopper, problem, kernel, kernel.ptx.replace(WAIT, ""))
    assert verdict.detail.startswith("in a dependent launch")


def wait_before(kernel, line):
    """The handmade kernel's PTX for sm_90, with a wait before the first line that starts so."""
    ptx = kernel.ptx.replace(".version 6.0", ".version 7.8").replace("sm_70", "sm_90")
    return ptx.replace(f"\n{line}", f"\n{WAIT}\n{line}", 1).replace(
        "ld.global", "ld.volatile.global"
    )


@pytest.mark.gpu
def test_a_read_of_b_before_the_wait_is_caught(hopper):
    problem = make_problem(A)
    kernel = promising(make_kernel(problem, max_tiles=4))
    verdict = check(hopper, problem, kernel, wait_before(kernel, "next:"))
    assert verdict.ok, verdict.detail
    verdict = check(hopper, problem, kernel, wait_before(kernel, "mad.lo.u64 out"))
    assert verdict.detail.startswith("in a dependent launch, C[")
