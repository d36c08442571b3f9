import shutil

import pytest

from tests.cache.conftest import gcc, mock_driver, mocked_environment, no_attached_gpu  # noqa: F401


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    """The default cache, in a working directory of the test's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOPTX_CACHE", str(tmp_path / "cache.sqlite"))
    return tmp_path / "cache.sqlite"


@pytest.fixture
def gfortran():
    if not shutil.which("gfortran"):
        pytest.skip("needs gfortran")


@pytest.fixture
def cmake():
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")
