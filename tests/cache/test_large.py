"""Matrices with a side over 4096, and kernels of many megabytes."""

import hashlib
import struct
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from autoptx import CacheError, Miss, RequestError, open_cache
from autoptx.cache import upkeep
from autoptx.cache.blobs import make_blob
from autoptx.cache.faults import list_faults
from autoptx.cache.spool import serve_pending
from autoptx.cache.store import Store
from autoptx.lookup.inputs import hash_matrix
from autoptx.options import make_matrix
from tests.cache.samples import H100, A, execute, save

LARGE = scipy.sparse.csr_array(scipy.sparse.random(5000, 30, 0.05, random_state=0))


def plain(a, index=np.int32, value=np.float64, **changes):
    """CSR arrays and a shape, with none of SciPy's methods."""
    parts = {"indptr": a.indptr.astype(index), "indices": a.indices.astype(index)}
    return SimpleNamespace(**parts | {"data": a.data.astype(value), "shape": a.shape} | changes)


def test_the_hash_of_a_large_matrix_is_the_documented_one():
    a = scipy.sparse.coo_array(([2.5, -1], ([1, 0], [7, 4096])))
    content = b"APTX-CSR" + struct.pack("<2Q3I2I2d", 2, 4097, 0, 1, 2, 4096, 7, -1, 2.5)
    assert hash_matrix(a).hash == make_matrix(a).hash == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("rows", [50, 5000])
def test_every_form_of_a_sparse_matrix_is_found(path, rows):
    a = (LARGE[:rows] * 64).ceil()
    save(path, a)
    lists = {name: getattr(a, name).tolist() for name in ("indptr", "indices", "data")}
    forms = [a.asformat(name) for name in ("csr", "csc", "coo", "lil")]
    forms += [a.astype(np.int8), a.toarray(), a.toarray().tolist(), plain(a, **lists)]
    forms += [plain(a, index, np.float32) for index in (np.int32, np.int64, np.uint16, ">i8")]
    for form in forms:
        assert open_cache(path).find(form, 9, gpu=H100, exact=True).shape == (rows, 30)


ENTRY = st.tuples(
    st.sampled_from([0, 1, 255, 256, 4999]), st.sampled_from([0.0, -0.0, 1, -1, 5e-324])
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.lists(ENTRY, max_size=3), min_size=1, max_size=4))
def test_disorder_repeats_and_zeros_do_not_change_the_hash(rows):
    dense = np.zeros((len(rows), 5000))
    for row, entries in enumerate(rows):
        for column, value in entries:
            dense[row, column] += value
    columns, values = np.array([entry for row in rows for entry in row]).reshape(-1, 2).T
    a = scipy.sparse.csr_array((values, columns, np.cumsum([0, *map(len, rows)])), dense.shape)
    assert hash_matrix(plain(a)).hash == make_matrix(dense).hash
    assert hash_matrix(a).hash == make_matrix(a).hash
    assert np.array_equal(a.indices, columns)  # the caller's arrays stay as they were


@pytest.mark.parametrize("k", [5, 5000])
@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "coo"])
@pytest.mark.parametrize("values", [np.int8([100]), [True], np.float32([1e8, 1]), [1e16, 1, -1e16]])
def test_repeats_add_up_as_doubles_as_they_do_for_tune(k, form, values):
    a = scipy.sparse.csr_array(np.eye(2, k) + np.eye(2, k, 3)).asformat(form)
    a.sum_duplicates()
    if form == "coo":
        a.coords = tuple(np.tile(each, 24) for each in a.coords)
    else:
        a.indices, a.indptr = a.indices.repeat(24), 24 * a.indptr
    a.data = np.resize(values, (24 * len(a.data), *a.data.shape[1:]))
    before, tuned = a.data.copy(), make_matrix(a)
    assert hash_matrix(a).hash == tuned.hash
    assert a.data.dtype == before.dtype and np.array_equal(a.data, before)
    if len(values) < 3:  # otherwise the order of the sum matters
        assert tuned.entries.sum() == before.astype(float).sum()


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_matrix_that_is_renumbered_in_place_is_found(path, form):
    a = LARGE.asformat(form, copy=True)
    a.sum_duplicates()
    indices = a.col if form == "coo" else a.indices
    indices[:] = indices.max() - indices
    assert a.has_canonical_format  # which is stale
    save(path, a.toarray())
    assert open_cache(path).find(a, 9, gpu=H100, exact=True).ptx == "ptx only"


def test_masked_nonzeros_count_as_zero():
    a, kept = LARGE.copy(), LARGE.multiply(LARGE > 0.5)
    a.data = np.ma.masked_less_equal(a.data, 0.5)
    assert hash_matrix(a).hash == hash_matrix(plain(a)).hash == make_matrix(kept).hash


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"indptr": LARGE.indptr + 1}, "rise from 0"),
        ({"indices": LARGE.indices + 1}, "index 30 is outside"),
        ({"indices": LARGE.indices - 1}, "index -1 is outside"),
        ({"data": LARGE.data[1:]}, "differ in length"),
        ({"data": LARGE.data * np.inf}, "infinite"),
        ({"format": "csc"}, "not csr"),
        ({"shape": (2**22 + 1, 30)}, "limit"),
    ],
)
def test_bad_csr_arrays_name_their_cause(path, change, cause):
    save(path)
    with pytest.raises(RequestError, match=cause):
        open_cache(path).find(plain(LARGE, **change), 9, gpu=H100)


def test_a_large_matrix_has_near_matches_and_survives_upkeep(path):
    save(path, LARGE)
    save(path, A)
    exported = path.with_name("exported")
    upkeep.export(path, exported, list)
    assert list_faults(exported) == []
    assert (Store(exported).matrix(make_matrix(LARGE).hash) != LARGE).nnz == 0
    assert open_cache(exported).find(LARGE * (1 + 1e-15), 9, gpu=H100).near_match
    with pytest.raises(Miss, match="differ beyond rounding"):
        open_cache(exported).find(LARGE * 1.001, 9, gpu=H100)
    execute(path, "UPDATE matrices SET k = 31 WHERE m = 5000")
    with pytest.raises(CacheError, match="fails its checksum"):
        Store(path).matrix(make_matrix(LARGE).hash)


def test_a_large_miss_goes_through_the_spool(path):
    spool = path.with_name("spool")
    with pytest.raises(Miss, match="--pending"):
        open_cache(path, spool=spool).find(plain(LARGE), 9, gpu=H100)

    def tune(demands):
        (demand,) = demands
        save(path, demand.problem.a)

    assert serve_pending(spool, path, [H100], tune, notify=print) == 0
    assert [file.suffix for file in spool.iterdir()] == [".npz"]
    assert not open_cache(path).find(LARGE, 9, gpu=H100).near_match


def test_a_large_blob_is_one_zlib_stream_whatever_its_parts_are_like():
    noise = np.random.default_rng(0).bytes(2 << 20)
    content = noise + noise[: 1 << 20].hex().encode() + b"add.f64 a, b, c;\n" * 150_000
    data = b"".join(make_blob(content).parts)
    assert zlib.decompress(data) == content
    assert 3 << 20 < len(data) < 3.2 * 2**20
