"""`examples/function`, from NumPy code to a C++ program."""

import runpy
import shutil

import numpy as np
import pytest

from autoptx.problem.function_file import load_function
from tests.cache.samples import ROOT, bits, events
from tests.cli.conftest import run
from tests.library import programs
from tests.library.conftest import cmake  # noqa: F401
from tests.saved.samples import store

pytestmark = pytest.mark.usefixtures("cmake", "gcc")

EMIT = "emit step.npz --n 1e4 --format library --name ops -o ops"


@pytest.fixture
def step():
    """The example's function, once it has been saved in the working directory."""
    for file in ("CMakeLists.txt", "solver.cpp", "step.py"):
        shutil.copy(ROOT / "examples/function" / file, file)
    return runpy.run_path("step.py", run_name="__main__")["step"]


def test_it_builds_and_launches_on_the_mock_driver(step, mock_driver, mocked_environment):
    store("cache.sqlite", load_function("step.npz"))
    run(EMIT)
    programs.build(".", "build", f"-DCUDA_DRIVER={mock_driver / 'libcuda.so.1'}")
    printed = programs.call("build/solver", env=mocked_environment | {"MOCK_ARGUMENTS": "8"})
    driver_lines, _, _ = printed.decode().partition("Tuned kernels give")
    first, second = (event["args"] for event in events(driver_lines) if "launch" in event)
    assert first[2:5] == [10_000, 8, 8] and first[6:] == [7, bits(0.1)]
    assert second[:2] == [first[1], first[0]]


@pytest.mark.gpu
def test_untuned_and_tuned_it_matches_numpy(step, device):
    u, k = (np.sin(np.arange(10_000.0 * rows)).reshape(-1, rows).T for rows in (8, 7))
    expected = np.square(step(step(u, k + 2, 0.1), k + 2, 0.05)).sum()

    def check(origin, flags=""):
        run(f"{EMIT} {flags}")
        programs.build(".", "build", f"-DCUDA_DRIVER={programs.driver_file()}")
        words = programs.call("build/solver").decode().split()
        assert words[0] == origin and float(words[-1]) == pytest.approx(expected, rel=1e-10)

    check("Untuned", "--fallback sm_80")
    run("tune step.npz --n 1e4 --budget 3s")
    check("Tuned")
    assert "match numpy" in run("cache verify --run").stdout
