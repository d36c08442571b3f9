"""Libraries against numpy, on hardware."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from autoptx.cache.store import Store
from autoptx.lookup.gpu import Gpu
from autoptx.options import make_problem
from autoptx.search import Job, tune_jobs
from tests.cache.samples import operator
from tests.cli.conftest import run
from tests.library import programs
from tests.library.programs import FALLBACK, SIMILAR, TUNED

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cmake", "gcc")]

MATRICES = {"tall": operator(0, (35, 10)), "wide": operator(1, (21, 56))}
N = 10_001


def check_library(origin, flags):
    run(f"emit tall.npy wide.npy --layout col --format library --name ops -o ops {flags}")
    programs.build("ops", "ops/build")
    for n in (33, N):
        for found, error in programs.multiply_all(Path("ops").absolute(), MATRICES, n).values():
            assert found == origin and error < 1e-13


def test_tuned_similar_and_fallback_kernels_match_numpy(path, device):
    for name, a in MATRICES.items():
        np.save(name, a)
    problems = [make_problem(a, layout="col") for a in MATRICES.values()]
    jobs = [Job(problem, ((N, N),), budget_seconds=2, compare=False) for problem in problems]
    for outcome in tune_jobs(jobs, cache=str(path)):
        other = Gpu("Another card", outcome.gpu.capability, outcome.gpu.sm_count)
        Store("other.sqlite").save(replace(outcome.tuning, gpu=other), "")
    oldest = f"--fallback sm_{min(device.card.target.sm, 80)}"
    check_library(TUNED, oldest)
    check_library(SIMILAR, f"--cache other.sqlite {oldest}")
    check_library(FALLBACK, f"--cache empty.sqlite {oldest}")


def test_the_example(device):
    a = programs.copy_example()
    fallback = f"--fallback sm_{device.card.target.sm}"
    run(f"emit operators.toml --format library --name ops -o ops {fallback}")
    programs.build(".", "build", f"-DCUDA_DRIVER={programs.driver_file()}")
    u = np.arange(1.0, 10_000 * a.shape[1] + 1).reshape(10_000, -1)
    for language in ("cpp", "fortran")[: 1 + bool(shutil.which("gfortran"))]:
        printed = programs.call(f"build/solver_{language}")
        assert float(printed.split()[-1]) == pytest.approx((u + u @ a.T @ a).sum(), rel=1e-10)
