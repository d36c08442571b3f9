"""A saved function of 0.3.0, and a cache with its kernel and a product along a middle axis.

Every later release must open both files: never remake them. `make_files` wrote them on an H200.
"""

import shutil

import numpy as np
import pytest

import autoptx
from autoptx.cache import upkeep
from autoptx.cache.catalog import Catalog
from autoptx.cache.faults import list_faults
from autoptx.cache.store import Store
from autoptx.lookup.gpu import attached_gpu
from autoptx.problem.function_file import load_function
from tests.cache.samples import ROOT, layout
from tests.cache.test_released_algorithms import integers
from tests.cli.conftest import run
from tests.evaluation import evaluate

CACHE, SAVED = ROOT / "tests/data/cache-fused.sqlite", ROOT / "tests/data/function-v1.npz"
A, WEIGHTS = integers(6, 4) / 8, integers(6, 1) / 4
N, INNER = 100_000, 5


def stage(x, index, state, dt):
    """It has every kind of node."""
    flux = WEIGHTS * (A @ x[index]) + state[1]
    limited = np.where(flux > 2, np.sqrt(np.abs(flux)), np.tanh(dt * state[0]))
    return limited, autoptx.scatter_add(A.T @ limited, index, x.size)


def arguments():
    x, state = integers(50) / 16, integers(2, 6, 7) / 8
    return x, integers(4, 7, high=x.size).astype(np.int32), state, 0.25


def make_files():
    autoptx.fuse(stage).save(SAVED, *arguments())
    autoptx.tune(SAVED, N, cache=CACHE)
    autoptx.tune(A, N, cache=CACHE, inner=INNER)


def kernels(cache):
    find = autoptx.open_cache(cache).find
    return find(SAVED, N, gpu="H200"), find(A, N, gpu="H200", exact=True, inner=INNER)


def test_the_function_means_what_it_did():
    *arrays, dt = arguments()
    results = evaluate(load_function(SAVED), arrays, [dt], [arrays[0].size])
    for result, expected in zip(results, stage(*arrays, dt), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-14)


def test_all_of_the_cache_can_be_read():
    catalog = Catalog(CACHE)
    assert list_faults(CACHE) == []
    entries = {entry.candidate: entry for entry in catalog.entries()}
    for kernel in kernels(CACHE):
        entry = entries[kernel.candidate]
        assert kernel.launch == entry.launch
        assert kernel.candidate in {trial.candidate for trial in catalog.trials([entry])}
        assert f".entry {kernel.entry}" in kernel.ptx and kernel.cubin.startswith(b"\x7fELF")
    function = Store(CACHE).problem(entries[kernels(CACHE)[0].candidate])
    assert function.hash == load_function(SAVED).hash


def test_a_merge_and_an_export_keep_every_kernel(tmp_path):
    upkeep.merge(Store(merged := tmp_path / "merged"), [CACHE])
    upkeep.export(merged, exported := tmp_path / "exported", list)
    assert sorted(layout(exported)) == sorted(layout(CACHE))
    assert [x.cubin for x in kernels(exported)] == [x.cubin for x in kernels(CACHE)]


@pytest.mark.gpu
def test_its_kernels_match_numpy(tmp_path):
    entries = Catalog(CACHE).entries()
    if attached_gpu() != entries[0].gpu:
        pytest.skip("needs an H200")
    report = run("cache verify --run --cache", str(shutil.copy(CACHE, tmp_path))).stdout
    assert f"the {len(entries)} for this GPU match numpy" in " ".join(report.split())
