"""The released PyFR under `autoptx pyfr`. Each run is a process, since MPI starts only once."""

import json
import os
import subprocess
import sys
from collections import Counter
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from autoptx.cache.catalog import Catalog
from autoptx.errors import UsageError
from autoptx.pyfr import import_pyfr
from tests.cache.samples import execute

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "pyfr"
FAKE_GPU = "-m", "tests.pyfr.fake_gpu"
STOCK = "pyfr", "run", "-b", "cuda", "box.pyfrm", "case.ini"
MPIEXEC = Path(sys.executable).with_name("mpiexec")

needs_pyfr = pytest.mark.skipif(not find_spec("pyfr"), reason="PyFR is not installed")
needs_mpiexec = pytest.mark.skipif(not MPIEXEC.exists(), reason="MPICH is not installed")


def python(folder, *args, status=0, ranks=1, **environment):
    path = os.pathsep.join([str(ROOT), *sys.path])
    environment |= {"PYTHONPATH": path, "AUTOPTX_CACHE": "cache.sqlite", "UCX_TLS": "self,sm"}
    command = [sys.executable, *map(str, args)]
    if ranks > 1:
        command = [MPIEXEC, "-launcher", "fork", "-n", str(ranks), *command]
        environment["MPIEXEC_TIMEOUT"] = "300"  # ends a deadlock
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done


DUAL_TIME = """formulation = dual
scheme = backward-euler
pseudo-scheme = euler
pseudo-controller = none
pseudo-dt = 0.0001
pseudo-niters-min = 2
pseudo-niters-max = 2
pseudo-resid-tol = 1e-9"""
MULTIGRID = """
[solver-dual-time-integrator-multip]
pseudo-dt-fact = 1.75
cycle = [(1, 1), (0, 1), (1, 1)]
"""


def write_case(folder, shape, multigrid=False, cubes=2):
    """One step at first order."""
    python(folder, EXAMPLE / "box.py", shape, cubes, "box.msh")
    python(folder, "-m", "pyfr", "import", "box.msh", "box.pyfrm")
    text = (EXAMPLE / "vortex.ini").read_text().replace("order = 3", "order = 1")
    text = text.replace("scheme = rk4", DUAL_TIME if multigrid else "scheme = euler")
    text = text.replace("0.0244140625", "0.000244140625")
    (folder / "case.ini").write_text(text + MULTIGRID * multigrid)


def autoptx_pyfr(folder, command, *options, **settings):
    args = "autoptx", "pyfr", command, "box.pyfrm", "case.ini", *options
    return python(folder, *FAKE_GPU, *args, **settings).stderr.splitlines()[-1]


@needs_pyfr
def test_run_gives_what_stock_pyfr_does(tmp_path):
    write_case(tmp_path, "tet")
    python(tmp_path, *FAKE_GPU, *STOCK, SNAPSHOT="stock")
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

    slow_sums = "SELECT id FROM tunings WHERE options LIKE '%b_rows\":[%'"
    execute(
        tmp_path / "cache.sqlite", f"UPDATE entries SET seconds = 1 WHERE tuning IN ({slow_sums})"
    )
    assert "hits: 7, misses: 0" in autoptx_pyfr(tmp_path, "run", SNAPSHOT="apart")
    np.testing.assert_array_equal(np.load(tmp_path / "apart.npy"), ours)


@needs_pyfr
@needs_mpiexec
@pytest.mark.slow
def test_two_ranks_of_different_sizes_fill_an_empty_cache(tmp_path):
    write_case(tmp_path, "tet", cubes=3)
    python(tmp_path, "-m", "tests.pyfr.partition", "box.pyfrm", "1:3")
    python(tmp_path, *FAKE_GPU, *STOCK, ranks=2, SNAPSHOT="stock")
    tally = autoptx_pyfr(tmp_path, "run", ranks=2, SNAPSHOT="ours")
    assert tally == "autoptx: hits: 0, misses: 8 (8 tuned), fallbacks to PyFR: 0"
    sizes = Counter(entry.n_range for entry in Catalog(tmp_path / "cache.sqlite").entries())
    assert list(sizes.values()) == [4, 4]
    for rank in range(2):
        ours, expected = (np.load(tmp_path / f"{name}{rank}.npy") for name in ("ours", "stock"))
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-12)


@needs_pyfr
@pytest.mark.slow
def test_multigrid_asks_for_products_in_mid_run(tmp_path):
    write_case(tmp_path, "tet", multigrid=True)
    python(tmp_path, *FAKE_GPU, *STOCK, SNAPSHOT="stock")
    assert autoptx_pyfr(tmp_path, "run", SNAPSHOT="ours").endswith("fallbacks to PyFR: 0")
    ours, expected = (np.load(tmp_path / f"{name}.npy") for name in ("ours", "stock"))
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-14 * np.abs(expected).max())


@needs_pyfr
@pytest.mark.gpu
@pytest.mark.parametrize("multigrid", [False, True])
def test_run_tunes_its_misses_on_hardware(tmp_path, multigrid):
    import h5py

    def solution(number):
        with h5py.File(tmp_path / f"vortex-{number}.pyfrs") as file:
            return file["soln/p1-tet"][...]

    write_case(tmp_path, "tet", multigrid)
    python(tmp_path, "-m", *STOCK)
    start, expected = solution(0), solution(1)
    (tmp_path / "vortex-1.pyfrs").unlink()
    ours = "autoptx", "pyfr", "run", "box.pyfrm", "case.ini", "--budget", "1s"
    assert python(tmp_path, "-m", *ours).stderr.endswith("fallbacks to PyFR: 0\n")
    assert np.abs(expected - start).max() > 1e-6
    np.testing.assert_allclose(solution(1), expected, rtol=0, atol=1e-12)


@needs_pyfr
@pytest.mark.slow
def test_tune_fills_the_cache_and_writes_no_solution(tmp_path):
    write_case(tmp_path, "pri")
    assert "misses: 7 (7 tuned)" in autoptx_pyfr(tmp_path, "tune")
    assert not list(tmp_path.glob("*.pyfrs"))
    args = "fused", "box.pyfrm", "case.ini", "cache.sqlite", 2, 0
    result = json.loads(python(tmp_path, *FAKE_GPU, "benchmarks.pyfr_case", *args).stdout)
    assert (result["hits"], result["misses"]) == (3, 0)


@needs_pyfr
@pytest.mark.slow
def test_ptx_that_the_driver_compiles_with_spills_is_refused(tmp_path):
    write_case(tmp_path, "hex")
    assert "compiled its PTX with spills" in autoptx_pyfr(tmp_path, "run", status=1, SPILLS="1")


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
