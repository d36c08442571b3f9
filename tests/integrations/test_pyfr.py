"""The released PyFR under `autoptx pyfr`. Each run is a process, since MPI starts only once."""

import json
import os
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from autoptx.errors import UsageError
from autoptx.integrations.pyfr import import_pyfr

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "pyfr"
FAKE_GPU = "-m", "tests.integrations.fake_gpu"

needs_pyfr = pytest.mark.skipif(not find_spec("pyfr"), reason="PyFR is not installed")


def python(folder, *args, status=0, **environment):
    path = os.pathsep.join([str(ROOT), *sys.path])
    environment |= {"PYTHONPATH": path, "AUTOPTX_CACHE": "cache.sqlite", "UCX_TLS": "self,sm"}
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done


def write_case(folder, shape):
    """One Euler step at first order."""
    python(folder, EXAMPLE / "box.py", shape, 2, "box.msh")
    python(folder, "-m", "pyfr", "import", "box.msh", "box.pyfrm")
    text = (EXAMPLE / "vortex.ini").read_text().replace("order = 3", "order = 1")
    text = text.replace("rk4", "euler").replace("tend = 0.0244140625", "tend = 0.000244140625")
    (folder / "case.ini").write_text(text)


def autoptx_pyfr(folder, command, *options, **settings):
    args = "autoptx", "pyfr", command, "box.pyfrm", "case.ini", *options
    return python(folder, *FAKE_GPU, *args, **settings).stderr.splitlines()[-1]


@needs_pyfr
def test_run_gives_what_stock_pyfr_does(tmp_path):
    write_case(tmp_path, "tet")
    stock = "pyfr", "run", "-b", "cuda", "box.pyfrm", "case.ini"
    python(tmp_path, *FAKE_GPU, *stock, SNAPSHOT="stock")
    for options, tally in [
        # M0, the two sums, and then the four terms of these.
        (["--record-misses", "misses"], "hits: 0, misses: 7 (0 tuned), fallbacks to PyFR: 5"),
        ([], "hits: 0, misses: 3 (3 tuned), fallbacks to PyFR: 0"),
        (["--no-fuse"], "hits: 1, misses: 4 (4 tuned), fallbacks to PyFR: 0"),
    ]:
        assert autoptx_pyfr(tmp_path, "run", *options, SNAPSHOT="ours") == f"autoptx: {tally}"
        ours, expected = (np.load(tmp_path / f"{name}.npy") for name in ("ours", "stock"))
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-12)
    assert len(list((tmp_path / "misses").glob("*"))) >= 7


@needs_pyfr
def test_tune_fills_the_cache_and_writes_no_solution(tmp_path):
    write_case(tmp_path, "pri")
    assert "misses: 7 (7 tuned)" in autoptx_pyfr(tmp_path, "tune")
    assert not list(tmp_path.glob("*.pyfrs"))
    args = "fused", "box.pyfrm", "case.ini", "cache.sqlite", 2, 0
    result = json.loads(python(tmp_path, *FAKE_GPU, "benchmarks.pyfr_case", *args).stdout)
    assert (result["hits"], result["misses"]) == (3, 0)


@needs_pyfr
def test_failure_inside_pyfr_is_named_as_such(tmp_path):
    write_case(tmp_path, "hex")
    (tmp_path / "case.ini").write_text("[solver]\n")
    assert autoptx_pyfr(tmp_path, "run", status=1).startswith("Error: PyFR failed: NoOptionError")


@pytest.mark.parametrize("version", ["3.0", "3.10", "4.1"])
def test_other_releases_are_refused(monkeypatch, version):
    monkeypatch.setattr(metadata, "version", lambda _: version)
    with pytest.raises(UsageError, match=rf"works with PyFR 3\.1, not {version}"):
        import_pyfr()
