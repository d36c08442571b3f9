"""The RMS error of f32 kernels on hardware, measured without the verifier."""

import numpy as np
import pytest

from autoptx.measure.verify import Verifier
from autoptx.options import make_problem
from autoptx.search import Job, tune_jobs
from tests.kernels.samples import with_one_accumulator

pytestmark = pytest.mark.gpu

DEPTHS, COLUMNS = (96, 384, 4000), 256


def problem_of_depth(k):
    return make_problem(np.random.default_rng(k).standard_normal((64, k), np.float32), dtype="f32")


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def errors(device, problem, kernel, cubin=None):
    """The kernel's error and the allowed one in units of 2^-24, for normal and for positive B."""
    a, launch = problem.a.dense(), kernel.launch
    normal = np.random.default_rng(0).standard_normal((problem.k, COLUMNS), np.float32)
    for b in (normal, np.abs(normal)):
        buffers = device.upload(b), device.upload(np.empty((len(a), COLUMNS), np.float32))
        with device.load(kernel, cubin) as loaded:
            args = [buffer.address for buffer in buffers] + [COLUMNS] * 3
            loaded.launch(launch.grid(COLUMNS), launch.block, args)
            got = device.download(buffers[1].address, len(a) * COLUMNS, "float32")
        exact, loop = a @ b, np.zeros((len(a), COLUMNS), np.float32)
        for column, row in zip(a.T, b, strict=True):
            loop = (np.outer(column, row) + loop).astype(np.float32)
        unit = 2.0**-24 * rms(exact)
        yield rms(got.reshape(exact.shape) - exact) / unit, max(8, 2 * rms(loop - exact) / unit)


def test_winners_are_as_accurate_as_fp32(device, tmp_path):
    sizes = (100_000, 100_000)
    jobs = [Job(problem_of_depth(k), (sizes,), compare=False, store=False) for k in DEPTHS]
    for outcome in tune_jobs(jobs, cache=tmp_path / "cache.sqlite"):
        problem, (winner,) = outcome.job.problem, outcome.tuning.winners
        for error, allowed in errors(device, problem, winner.kernel, winner.cubin):
            print(f"k = {problem.k}, {winner.kernel.candidate}: {error:.1f} of {allowed:.1f}")
            assert error <= allowed


def test_one_long_accumulator_is_rejected(device):
    if device.card.target.sm < 80:
        pytest.skip("3xTF32 needs sm_80")
    problem = problem_of_depth(384)
    kernel = with_one_accumulator(problem, device.card.target)
    assert all(error > allowed for error, allowed in errors(device, problem, kernel))
    with device.load(kernel) as loaded:
        verifier = Verifier(device, problem)
        assert verifier.verify(loaded, COLUMNS).ok
        assert "RMS error" in verifier.check_accuracy(loaded).detail
