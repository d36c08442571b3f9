"""A cache of format 1, tuned on a real GPU. Every later release must open it: never remake it.

autoptx tune tests/data/cache-v1.mtx --n 1..1e6 --cache tests/data/cache-v1.sqlite
"""

import shutil

import numpy as np
import pytest
import scipy.sparse

import autoptx
from autoptx.cache import upkeep
from autoptx.cache.catalog import Catalog
from autoptx.cache.faults import list_faults
from autoptx.cache.store import Store
from autoptx.export.operators import tuned_choice
from autoptx.export.render import render_header, to_emit
from autoptx.lookup.words import format_ranges
from autoptx.options import make_problem
from autoptx.problem.results import Status
from tests.cache.samples import ROOT, execute, layout, save

CACHE = ROOT / "tests/data/cache-v1.sqlite"
A = autoptx.load_matrix(CACHE.with_suffix(".mtx"))
HASH = "da9c8081b107e2e18692e3c0e80c304661104de991c492476a22aa13581ef660"


def test_all_of_it_can_be_read():
    catalog = Catalog(CACHE)
    entries = catalog.entries()
    assert list_faults(CACHE) == []
    assert format_ranges(entry.n_range for entry in entries) == "1..1e6"
    assert np.array_equal(catalog.matrix(HASH), A)
    for entry in entries:
        timed = {one.candidate for one in catalog.trials([entry]) if one.status is Status.OK}
        assert entry.candidate in timed
        for source in (CACHE, CACHE.read_bytes()):
            kernel = autoptx.open_cache(source).find(A, entry.n_high, gpu=entry.gpu, exact=True)
            assert (kernel.candidate, kernel.launch) == (entry.candidate, entry.launch)
            assert kernel.args == ("b", "c", "n", "ldb", "ldc")
            assert not kernel.launch.dependent_launch  # although the file says that it may be
            assert f".entry {kernel.entry}" in kernel.ptx
            assert kernel.cubin.startswith(b"\x7fELF")


def test_a_solver_can_use_it(gcc, tmp_path):
    cache = autoptx.open_cache(CACHE)
    assert cache.find(A * (1 + 1e-15), 50_000).near_match
    choices = list(map(tuned_choice, cache.find_all(A)))
    (tmp_path / "v1.h").write_text(render_header(to_emit(make_problem(A), "v1", "A", choices)))
    gcc("-x", "c", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "v1.h")


def test_it_can_be_merged_and_added_to(path, tmp_path):
    upkeep.merge(Store(tmp_path / "merged"), [CACHE])
    assert layout(tmp_path / "merged") == layout(CACHE)
    shutil.copyfile(CACHE, path)
    save(path)
    assert set(layout(path)) == {*layout(CACHE), ("only", 1, 10**6)}


def test_0_1_0_and_this_version_share_a_cache(path, tmp_path, run_0_1_0):
    save(path)
    script = """if True:
        import sys
        from autoptx.cache import reader, upkeep
        from tests.cache.samples import A, save
        path, exported = sys.argv[1:]
        assert not hasattr(reader, "make_seal")
        assert reader.open_cache(path).find(A, 5, gpu="H100").ptx == "ptx only"
        save(path, A, {"old": (10, 19)})
        assert upkeep.export(path, exported, list) == 3"""
    run_0_1_0(script, path, tmp_path / "exported")
    assert list_faults(path) == []
    save(path, winners={"new": (19, 10**6)})
    assert layout(path) == [("only", 1, 9), ("old", 10, 18), ("new", 19, 10**6)]
    assert execute(path, "SELECT entry FROM seals") == execute(
        path, "SELECT id FROM entries ORDER BY id"
    )
    assert upkeep.export(path, tmp_path / "exported", list) == 3


def test_0_1_0_reads_large_code_and_passes_over_large_matrices(path, run_0_1_0):
    save(path, scipy.sparse.eye_array(100_000))
    save(path, scipy.sparse.eye_array(6, 5000))
    save(path, cubin=np.random.default_rng(0).bytes(3 << 20) + bytes(3 << 20))
    script = """if True:
        import sys
        import numpy as np
        from autoptx.cache import reader
        from tests.cache.samples import A
        for a in (A, A * (1 + 1e-15)):
            cubin = reader.open_cache(sys.argv[1]).find(a, 5, gpu="H100").cubin
            assert cubin == np.random.default_rng(0).bytes(3 << 20) + bytes(3 << 20)"""
    run_0_1_0(script, path)


def test_export_does_not_take_it_for_an_export_when_it_is_read_only(path, tmp_path):
    save(path)
    shutil.copyfile(CACHE, kept := tmp_path / "kept")
    kept.chmod(0o444)
    with pytest.raises(autoptx.RequestError, match="entries of its own"):
        upkeep.export(path, kept, list)
