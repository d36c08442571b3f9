import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

from tests.cache.samples import ROOT

HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache.sqlite"


@pytest.fixture(autouse=True)
def no_attached_gpu(request, monkeypatch):
    """The made-up entries are for no real card, so a real one must not be taken as meant."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("autoptx.lookup.gpu.attached_gpu", lambda: None)


@pytest.fixture(scope="session")
def gcc():
    if not (shutil.which("gcc") and shutil.which("g++")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs gcc and g++")

    def compile_with(*arguments, compiler="gcc"):
        done = subprocess.run([compiler, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return compile_with


@pytest.fixture(scope="session")
def mock_driver(gcc, tmp_path_factory):
    """A folder with the mock as `mock.o` and as `libcuda.so.1`."""
    folder = tmp_path_factory.mktemp("driver")
    gcc("-c", "-fPIC", HERE / "mock_driver.c", "-o", folder / "mock.o")
    library = folder / "libcuda.so.1"
    gcc("-shared", "-Wl,-soname,libcuda.so.1", folder / "mock.o", "-o", library, "-ldl")
    return folder


@pytest.fixture
def mocked_environment(mock_driver):
    """For a process whose driver is the mock."""
    return os.environ | {"LD_LIBRARY_PATH": str(mock_driver)}


def from_history(*command):
    """What a git command prints about the repository."""
    done = shutil.which("git") and subprocess.run(["git", *command], cwd=ROOT, capture_output=True)
    if not done or done.returncode:
        pytest.skip("needs the repository's history")
    return done.stdout


@pytest.fixture
def run_0_1_0(tmp_path):
    """Runs a script with release 0.1.0 of the package."""
    archive = from_history("archive", "8a60c13", "autoptx", "configs", "tests/cache")
    (folder := tmp_path / "old").mkdir()
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    (folder / "tests/__init__.py").touch()
    return lambda *words: subprocess.run([sys.executable, "-c", *words], cwd=folder, check=True)


@pytest.fixture(scope="session")
def reader_0_2_0():
    """The lone reader of release 0.2.0, as solvers hold it."""
    module = ModuleType("reader")
    exec(from_history("show", "8499d05:autoptx/cache/reader.py"), vars(module))
    return module
