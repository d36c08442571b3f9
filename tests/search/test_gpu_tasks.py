"""What a GPU's worker does for each trial, over the fake driver."""

import math
from dataclasses import replace

import numpy as np
import pytest

from autoptx.gpu.device import Device, LoadedKernel
from autoptx.gpu.libraries import LibraryError
from autoptx.measure import cublas, cusparse
from autoptx.measure.placement import Case
from autoptx.measure.timing import LONGEST_SECONDS
from autoptx.options import make_problem
from autoptx.problem.results import Status
from autoptx.problem.tables import BareKernel, Table
from autoptx.search.workers import gpu_tasks, loaded_kernels
from tests.benchmarks.fake_driver import COPY_BYTES_PER_SECOND, FakeCublas, FakeCusparse, FakeDriver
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


def test_a_long_launch_is_not_repeated(driver):
    problem, launches = make_problem(A), []
    driver.seconds = lambda ptx: launches.append(ptx) or 0.5 if ".entry product" in ptx else 0
    slow = TASKS.screen(problem, code(problem), Case(40), False, 1e-3)
    assert (slow.status, slow.seconds, len(launches)) == (Status.CUT_SHORT, pytest.approx(0.5), 1)
    top = TASKS.time_once(problem, code(problem), Case(40))
    assert (top.status, top.seconds, len(launches)) == (Status.OK, pytest.approx(0.5), 2)
    assert TASKS.time_once(problem, code(problem, "rounds-to-f32"), Case(40)).status is Status.WRONG


def test_libraries_are_timed_alone_and_beside_a_kernel(driver, monkeypatch):
    monkeypatch.setattr(cublas, "_library", lambda: FakeCublas(driver, 3e-4))
    problem = make_problem(A)
    assert TASKS.time_libraries(problem, Case(40)) == {"cuBLAS": pytest.approx(3e-4)}
    (both,) = TASKS.compare(problem, code(problem), Case(40))
    assert (both.winner_seconds, both.seconds) == pytest.approx((2e-4, 3e-4))
    monkeypatch.setattr(cublas, "_DENSE_ENTRIES", 0)
    monkeypatch.setattr(cublas, "_ENTRIES_PER_NONZERO", 0)
    with pytest.raises(LibraryError, match="too large to be made dense"):
        TASKS.compare(problem := make_problem(A), code(problem), Case(40))


def test_a_comparison_has_a_library_that_the_search_gave_up(driver, monkeypatch):
    sparse = FakeCusparse(driver, 2e-4, 1)
    monkeypatch.setattr(cublas, "_library", lambda: FakeCublas(driver, 0.01))
    monkeypatch.setattr(cusparse, "_library", lambda: sparse)
    problem = make_problem(np.diag(np.arange(1.0, 7)))
    assert [len(TASKS.time_libraries(problem, Case(n))) for n in (256, 257)] == [2, 1]
    compared = TASKS.compare(problem, code(problem), Case(257))
    assert [one.library for one in compared] == ["cuSPARSE", "cuBLAS"]


def test_no_task_launches_for_longer_than_the_bound(driver, monkeypatch):
    problem, case, column_seconds = make_problem(A), Case(10**6), 3e-3
    launch, columns = LoadedKernel.__call__, []

    def slow_launch(kernel, operands, **how):
        columns.append(operands.n)
        assert operands.n * column_seconds <= LONGEST_SECONDS
        driver.spend(operands.n * column_seconds)
        launch(kernel, operands, **how)

    monkeypatch.setattr(LoadedKernel, "__call__", slow_launch)
    driver.seconds = lambda ptx: 0
    screened = TASKS.screen(problem, code(problem), case, False, math.inf)
    (final,) = TASKS.final(problem, [code(problem)], case)
    assert [screened.seconds, final.seconds] == pytest.approx([case.n * column_seconds] * 2)
    top = TASKS.time_once(problem, code(problem), case)
    assert (top.status, top.n, top.seconds) == (Status.OK, 256, pytest.approx(256 * column_seconds))
    assert TASKS.check_awkward(problem, code(problem), case) is None
    assert max(columns) >= 256


def test_the_latest_kernels_with_large_tables_stay_loaded(driver, monkeypatch):
    monkeypatch.setattr(loaded_kernels, "_KEPT_BYTES", 16)
    problem, kernels = make_problem(A), loaded_kernels.LoadedKernels(Device())

    def load(name):
        bare = replace(code(problem), tables=(Table.of(name, np.zeros(1)),))
        with kernels.using(problem, [bare]) as (kernel,):
            return kernel

    first, second = load("first"), load("second")
    assert load("first") is first
    load("third")
    assert load("first") is first and load("second") is not second
