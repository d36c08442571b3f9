"""Cards that the tables do not describe, from what their drivers report."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from autoptx.errors import UsageError
from autoptx.gpu import CudaError, device, driver
from autoptx.lookup.gpu import Gpu
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.problem.target import find_target, target_for_gpu
from autoptx.templates import generate
from tests.benchmarks.fake_driver import CARD, FakeDriver

LIMITS = {
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 << 10,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
    "L2_CACHE_SIZE": 50 << 20,
}
RATIO = "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"


@pytest.fixture
def describe(monkeypatch):
    def card(capability, version=13000, **reported):
        def attribute(_, name):
            if name not in LIMITS | reported:
                raise CudaError("CUDA_ERROR_INVALID_VALUE", 1)
            return (LIMITS | reported)[name]

        monkeypatch.setattr(driver, "_attribute", attribute)
        monkeypatch.setattr(driver, "list_gpus", lambda: [Gpu("Card", capability, 148)])
        monkeypatch.setattr(driver, "driver_version", lambda: version)
        for name in ("cuDeviceGet", "cuDeviceTotalMem"):
            monkeypatch.setattr(driver.cuda, name, lambda _: (0, 1))
        return driver.describe_gpu()

    return card


@pytest.mark.parametrize(
    ("capability", "reported", "fma", "mma"),
    [
        ((7, 5), {RATIO: 32}, 2, 0),
        ((8, 0), {RATIO: 2}, 32, 64),
        ((9, 0), {RATIO: 2}, 64, 128),
        ((9, 0), {}, 64, 128),
        ((10, 0), {RATIO: 64}, 2, 2),
        ((10, 3), {RATIO: 64}, 2, 2),
        ((10, 3), {}, 2, 2),
        ((13, 0), {RATIO: 2}, 64, 64),
    ],
)
def test_the_rates_of_f64_are_the_drivers(describe, capability, reported, fma, mma):
    target = describe(capability, **reported).target
    assert (target.fp64_fma, target.fp64_mma) == (fma, mma)


def test_the_bandwidth_is_the_drivers_where_it_knows_one(describe):
    h200 = describe((9, 0), MEMORY_CLOCK_RATE=3_201_000, GLOBAL_MEMORY_BUS_WIDTH=6016)
    h100 = describe((9, 0), MEMORY_CLOCK_RATE=1_593_000, GLOBAL_MEMORY_BUS_WIDTH=5120)
    silent = describe((9, 0), MEMORY_CLOCK_RATE=0, GLOBAL_MEMORY_BUS_WIDTH=256)
    rates = [card.target.bandwidth_gb_s for card in (h200, h100, silent)]
    assert rates == pytest.approx([4170, 1766, 4170], rel=1e-3)


@pytest.mark.parametrize(("version", "has_fence"), [(12020, False), (12060, False), (12070, True)])
def test_an_old_driver_is_spared_the_fence_of_ptx_8_6(describe, version, has_fence):
    assert describe((9, 0), version).target.has_shared_fence == has_fence


def test_a_b300_does_not_multiply_the_zeros_of_a_sparse_matrix_in_f64():
    random = np.random.default_rng(0)
    problem = make_problem(sparse.csr_array(random.random((2000, 2000)) < 0.05, dtype=float))
    b200, b300 = (target_for_gpu(Gpu("Card", (10, minor), 148)) for minor in (0, 3))
    tried = [{x.algorithm for x in Planner(problem, t).shortlist(10**4)} for t in (b200, b300)]
    assert tried[0] > tried[1] == {"rows"}


def test_a_gpu_that_shares_the_hosts_memory_takes_a_quarter_of_it(describe, monkeypatch, tmp_path):
    assert [describe((12, 1), INTEGRATED=x).shares_host_memory for x in (0, 1)] == [False, True]
    FakeDriver(monkeypatch, seconds=lambda ptx: 0)
    assert device.Device().arena_limit() > 0.8 * CARD.memory_bytes
    monkeypatch.setattr(device, "describe_gpu", lambda _: replace(CARD, shares_host_memory=True))
    monkeypatch.setattr("autoptx.host_limits._PROC", tmp_path)
    meminfo = tmp_path / "meminfo"
    meminfo.write_text(f"MemFree: {4 << 20} kB\nMemAvailable: {100 << 20} kB\nCached: 5 kB\n")
    assert 24 << 30 < device.Device().arena_limit() <= 25 << 30


def test_a_card_can_be_limited_to_older_features_but_not_given_newer_ones():
    hopper, ampere = find_target("sm_90a"), find_target("sm_80")
    limited = hopper.with_features_of(ampere)
    assert (limited.sm_count, limited.shared_per_block) == (132, 163 << 10)
    problem = make_problem(np.ones((512, 512)), dtype="f16")
    ptx = generate(problem, limited, Planner(problem, limited).first_choice(10**5)).ptx
    assert ".target sm_80\n" in ptx and "wgmma" not in ptx
    for card in (ampere, find_target("sm_100")):
        with pytest.raises(UsageError, match="does not have the features of sm_90a"):
            card.with_features_of(hopper)
