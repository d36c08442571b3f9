"""What a GPU's worker does for each trial, over the fake driver."""

import math

import numpy as np
import pytest

from autoptx.measure.placement import Case
from autoptx.options import make_problem
from autoptx.results import Status
from autoptx.search.workers import gpu_tasks
from autoptx.tables import BareKernel
from tests.benchmarks.fake_driver import COPY_BYTES_PER_SECOND, FakeDriver
from tests.search.handmade import make_kernel

A = np.random.default_rng(0).standard_normal((3, 5))
TASKS = gpu_tasks.GpuTasks(0)


@pytest.fixture
def driver(monkeypatch):
    gpu_tasks._state.cache_clear()
    yield FakeDriver(monkeypatch, lambda ptx: 2e-4)
    gpu_tasks._state.cache_clear()


def code(problem, flaw="right"):
    kernel = make_kernel(problem, flaw, max_tiles=1)
    return BareKernel(kernel).with_cubin(kernel.ptx.encode())


def test_a_kernel_is_verified_and_timed(driver):
    problem, case = make_problem(A), Case(40)
    assert TASKS.open() == pytest.approx(COPY_BYTES_PER_SECOND)
    assert TASKS.largest_n(problem, 40, 16) == 40
    trials = [
        TASKS.screen(problem, code(problem), case, True, math.inf),
        TASKS.screen(problem, code(problem), case, False, 1e-4),
        *TASKS.final(problem, [code(problem)], case),
    ]
    assert [trial.status for trial in trials] == [Status.OK, Status.CUT_SHORT, Status.OK]
    assert [trial.seconds for trial in trials] == pytest.approx([2e-4] * 3)
    wrong = TASKS.screen(problem, code(problem, "rounds-to-f32"), case, False, math.inf)
    assert (wrong.status, wrong.seconds) == (Status.WRONG, None)
