"""Old entries that can give wrong results are misses everywhere, but stay in the cache."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx import Miss, open_cache
from autoptx.cache import upkeep
from autoptx.cache.store import Store
from autoptx.cli import main
from autoptx.lookup.withdrawn import FIRST_FINITE_GENERATOR
from autoptx.problem.kernel import GENERATOR
from autoptx.problem.results import Breadth
from tests.cache.samples import H100, H100_PCIE, A, layout, save
from tests.cache.test_spool import Site
from tests.cache.test_upkeep import document, run

SPARSE = np.eye(5)
MMA = "mma-direct-w2x1x1-s1-c2"
BEFORE_FINITE = FIRST_FINITE_GENERATOR - 1
# For each reason, what it says, and the matrix and settings of an entry that has it.
REASONS = {
    "less accurate than FP32": (A, {"dtype": "f32", "arithmetic": "3xtf32", "generator": 1}),
    "may spread a NaN": (SPARSE, {"dtype": "f32", "generator": BEFORE_FINITE}),
}


@pytest.fixture(params=REASONS)
def old(request, path):
    """The reason and the problem of the cache's only entry, which is withdrawn."""
    a, settings = REASONS[request.param]
    return request.param, save(path, a, {MMA: (1, 9)}, **settings).problem


def test_the_first_finite_generator_is_today_s_or_the_third():
    assert min(GENERATOR, 3) == FIRST_FINITE_GENERATOR


@pytest.mark.parametrize(
    ("a", "candidate", "settings", "serves"),
    [
        (A, MMA, {"dtype": "f32", "arithmetic": "3xtf32", "generator": 1}, False),
        (A, MMA, {"dtype": "f32", "arithmetic": "3xtf32", "generator": 2}, True),
        (A, MMA, {"generator": 1}, True),
        (SPARSE, MMA, {}, False),
        (SPARSE, MMA, {"generator": 1}, False),
        (SPARSE, MMA, {"generator": FIRST_FINITE_GENERATOR}, True),
        (SPARSE, MMA, {"generator": GENERATOR}, True),
        (SPARSE, MMA, {"dtype": "s8", "arithmetic": "integer"}, True),
        (np.eye(4), MMA, {}, True),  # exactly a quarter full
        (SPARSE, "fma-staged-v8-w1x2x1-s1-c27", {}, True),
        (SPARSE, "packed-fma-runs-w4x1x1-s1-c8", {}, True),
        (SPARSE, "rows-fma-t8x2x1-w4-r1", {}, True),
        (SPARSE, "fma-direct-compact4-w1x4x1-s1-c1", {}, False),
        (SPARSE, "packed-mma-pieces-w4x1x1-s1-c2", {}, False),
        (SPARSE, "rows-mma-t8x2x1-w4", {}, False),
        (SPARSE, "skinny-mma-m32n8-w4", {}, False),
        (SPARSE, "blocked-wgmma-m128n128-w8-p4", {}, False),
        (SPARSE, "factored-in-n32-v1-t288", {"arithmetic": "factored"}, False),
    ],
)
def test_which_entries_serve_and_spare_a_search(path, a, candidate, settings, serves):
    problem = save(path, a, {candidate: (1, 9)}, **{"generator": BEFORE_FINITE} | settings).problem
    assert (Store(path).uncovered(problem, H100, 16, ((1, 9),), Breadth()) == ()) is serves
    if serves:
        assert open_cache(path).find(a, 5, **problem.options).inaccurate is False
    else:
        with pytest.raises(Miss, match="withdrawn"):
            open_cache(path).find(a, 5, **problem.options)


def test_no_kind_of_lookup_reaches_it(path, old):
    reason, problem = old
    cache, a = open_cache(path), problem.a.entries
    for look_up in (
        lambda: cache.find(a, 5, dtype="f32"),
        lambda: cache.find(a * (1 + 1e-15), 5, dtype="f32"),
        lambda: cache.find(a, 5000, dtype="f32", nearest=True),
        lambda: cache.find_all(a, dtype="f32"),
    ):
        with pytest.raises(Miss, match=f"{reason}.*; run: autoptx tune MATRIX .*--dtype f32"):
            look_up()
    with pytest.raises(Miss, match=r"only, not [^-]*; run"):
        cache.find(a, 5, dtype="f32", gpu=H100_PCIE, similar=True)
    save(path, a, {"new": (7, 99)}, dtype="f32")
    assert [kernel.candidate for kernel in cache.find_all(a, dtype="f32")] == ["new"]
    assert cache.find(a, 5, dtype="f32").candidate == "new"


@pytest.mark.parametrize("form", ["--n 5 --format json", "--format c", "--format library"])
def test_emit_writes_nothing_and_gives_the_command(path, tmp_path, old, form):
    reason, problem = old
    np.save(matrix := tmp_path / "a.npy", problem.a.entries)
    words = f"emit {matrix} {form} --dtype f32 -o {tmp_path / 'out'} --cache {path}"
    emitted = CliRunner().invoke(main, words)
    assert emitted.exit_code == 3 and not (tmp_path / "out").exists()
    assert reason in emitted.stderr and f"run: autoptx tune {matrix}" in emitted.stderr


def test_it_is_listed_and_survives_merge_and_export(path, tmp_path, old):
    reason, _ = old
    upkeep.merge(Store(tmp_path / "merged"), [path])
    upkeep.export(tmp_path / "merged", exported := tmp_path / "exported", list)
    assert reason in " ".join(run(exported, "list").stdout.split())
    (entry,) = document(exported, "list")["entries"]
    assert reason in entry["withdrawn"] and entry["inaccurate"] is ("accurate" in reason)
    doctor = CliRunner().invoke(main, ["doctor", "--json", "--cache", str(path)])
    assert reason in json.loads(doctor.stdout)["checks"][-1]["advice"]


def test_merge_prefers_any_entry_that_serves(path, tmp_path, old):
    scalar, narrow = tmp_path / "scalar", Breadth(("scalar",))
    save(scalar, old[1].a, {"fma-direct": (1, 4)}, dtype="f32", generator=1, breadth=narrow)
    for name, sources in (("x", [scalar, path]), ("y", [path, scalar])):
        upkeep.merge(Store(tmp_path / name), sources)
        assert layout(tmp_path / name) == [("fma-direct", 1, 4), (MMA, 5, 9)]


def test_the_spool_has_it_replaced(tmp_path, old):
    site, a = Site(tmp_path), old[1].a.entries
    site.ask(a, 5, dtype="f32")
    assert site.serve() == 0
    assert site.cache.find(a, 5, dtype="f32").candidate == "from 5"
