"""The 3xTF32 entries of generator 1 still open, but are marked and give way."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx.cache import upkeep
from autoptx.cache.store import Store
from autoptx.cli import main
from autoptx.lookup.find import open_cache
from autoptx.results import Breadth
from tests.cache.samples import H100, A, layout, save
from tests.cache.test_spool import Site
from tests.cache.test_upkeep import document, run

OLD = {"dtype": "f32", "arithmetic": "3xtf32", "generator": 1}


@pytest.mark.parametrize(
    ("change", "marked"), [({}, True), ({"generator": 2}, False), ({"arithmetic": "ieee"}, False)]
)
def test_they_are_marked_everywhere_and_cover_nothing(path, tmp_path, change, marked):
    problem = save(path, A, {"one": (1, 9)}, **OLD | change).problem
    assert open_cache(path).find(A, 5, dtype="f32").inaccurate is marked
    assert Store(path).uncovered(problem, H100, 16, ((1, 9),), Breadth()) == ((1, 9),) * marked
    for command in ("list", "show"):
        assert ("Inaccurate for n = 1..9" in run(path, command).stdout) is marked
        assert document(path, command)["entries"][0]["inaccurate"] is marked
    np.save(matrix := tmp_path / "a.npy", A)
    words = f"emit {matrix} --n 5 --dtype f32 --format json --cache {path}"
    emitted = CliRunner().invoke(main, words)
    assert json.loads(emitted.stdout)["inaccurate"] is ("Inaccurate" in emitted.stderr) is marked


def test_merge_prefers_any_accurate_entry(tmp_path):
    accurate, old = tmp_path / "accurate", tmp_path / "old"
    save(accurate, A, {"fma": (1, 9)}, dtype="f32", generator=1, breadth=Breadth(("scalar",)))
    save(old, A, {"old": (1, 20)}, **OLD)
    for name, sources in (("x", [accurate, old]), ("y", [old, accurate])):
        upkeep.merge(Store(tmp_path / name), sources)
        assert layout(tmp_path / name) == [("fma", 1, 9), ("old", 10, 20)]


def test_the_spool_has_them_replaced(tmp_path):
    site = Site(tmp_path)
    save(site.path, **OLD)
    assert site.cache.find(A, 5, dtype="f32", align=8).inaccurate
    assert site.serve() == 0
    assert not site.cache.find(A, 5, dtype="f32", align=8).inaccurate
