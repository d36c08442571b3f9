"""A cache with each algorithm of 0.2.0. Every later release must open it: never remake it.

Each of `PRODUCTS` was stored by `autoptx.tune(a, n, cache=CACHE, **options)` on an H200.
"""

import pickle
import shutil
from functools import reduce
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse

import autoptx
from autoptx.cache import upkeep
from autoptx.cache.catalog import Catalog
from autoptx.cache.faults import list_faults
from autoptx.cache.store import Store
from autoptx.lookup.gpu import attached_gpu
from tests.cache.samples import ROOT, layout
from tests.cli.conftest import run

CACHE = ROOT / "tests/data/cache-algorithms.sqlite"


class Product(NamedTuple):
    algorithm: str
    a: object
    n: int
    options: dict


def integers(*shape, high=9):
    # numpy promises that this generator's numbers never change.
    return np.random.RandomState(0).randint(1, high, shape)


def scattered(side):
    rows = np.repeat(np.arange(side), 6)
    columns = integers(rows.size, high=side)
    return scipy.sparse.csr_array((integers(rows.size), (rows, columns)), (side, side))


PRODUCTS = [
    Product("gathered", integers(20, 30), 10**6, {}),
    Product("skinny", integers(256, 256), 1, {"dtype": "f16"}),
    Product("blocked", integers(256, 256), 10**5, {"dtype": "f16"}),
    Product("packed", integers(10, 10), 10**6, {"layout": "col"}),
    Product("factored", reduce(np.kron, integers(3, 6, 5)), 10**5, {}),
    Product("rows", scattered(2000), 16, {}),
    Product("rows", scattered(5000), 16, {}),
]


def find(product, source=CACHE):
    cache = autoptx.open_cache(source)
    return cache.find(product.a, product.n, gpu="H200", exact=True, **product.options)


def test_it_is_sound():
    assert list_faults(CACHE) == []
    assert len(Catalog(CACHE).entries()) == len(PRODUCTS)


@pytest.mark.parametrize("product", PRODUCTS, ids=lambda product: product.algorithm)
def test_each_product_is_found_with_its_matrix_and_trials(product):
    catalog, kernel = Catalog(CACHE), find(product)
    (entry,) = (
        each
        for each in catalog.entries()
        if each.shape == product.a.shape and each.n_range == (product.n, product.n)
    )
    assert entry.algorithm == product.algorithm
    assert abs(catalog.matrix(entry.matrix) - product.a).max() == 0
    assert (kernel.candidate, kernel.launch) == (entry.candidate, entry.launch)
    assert kernel.launch.dependent_launch
    assert entry.candidate in {trial.candidate for trial in catalog.trials([entry])}
    assert f".entry {kernel.entry}" in kernel.ptx
    assert kernel.cubin.startswith(b"\x7fELF")


def test_a_merge_and_an_export_keep_every_kernel(path, tmp_path):
    upkeep.merge(Store(path), [CACHE])
    assert upkeep.export(path, exported := tmp_path / "exported", list) == len(PRODUCTS)
    assert sorted(layout(exported)) == sorted(layout(CACHE))
    for product in PRODUCTS:
        assert find(product, exported).cubin == find(product).cubin


def test_0_1_0_finds_every_kernel_within_its_limit_of_size(path, run_0_1_0):
    expected = []
    for product in PRODUCTS:
        if max(product.a.shape) <= 4096:
            kernel, a = find(product), scipy.sparse.csr_array(product.a).toarray()
            launch = kernel.grid(product.n), kernel.block, kernel.shared_bytes, kernel.args
            expected.append((a, product.n, product.options, launch, kernel.ptx, kernel.cubin))
    path.write_bytes(pickle.dumps(expected))
    script = """if True:
        import pickle, sys
        from autoptx.cache import reader
        assert not hasattr(reader, "make_seal")
        expected = pickle.load(open(sys.argv[2], "rb"))
        assert len(expected) == 6
        for a, n, options, launch, ptx, cubin in expected:
            found = reader.open_cache(sys.argv[1]).find(a, n, gpu="H200", exact=True, **options)
            assert (found.grid(n), found.block, found.shared_bytes, found.args) == launch
            assert (found.ptx, found.cubin) == (ptx, cubin)"""
    run_0_1_0(script, CACHE, path)


@pytest.mark.gpu
def test_its_kernels_match_numpy(path):
    if attached_gpu() != Catalog(CACHE).entries()[0].gpu:
        pytest.skip("needs an H200")
    shutil.copyfile(CACHE, path)
    report = run("cache verify --run --cache", str(path)).stdout
    assert f"the {len(PRODUCTS)} for this GPU match numpy" in " ".join(report.split())
