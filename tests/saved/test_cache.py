"""Functions in the cache: lookups, upkeep, damage, and older readers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from autoptx import CacheError, Miss, RequestError, open_cache
from autoptx.cache import prune, upkeep
from autoptx.cache.faults import list_faults
from autoptx.cache.lone_reader import reader_source
from autoptx.cache.store import Store
from autoptx.problem.function_file import function_bytes, save_function
from tests.cache.samples import A100, ROOT, A, execute, layout, save
from tests.saved.samples import store, weighted

F = weighted("f32")
CACHE = "cache.sqlite"


@pytest.fixture(autouse=True)
def mixed(folder):
    save(CACHE)
    store(CACHE, F, {"small": (1, 99), "large": (100, 10**4)})
    save_function(F, "f.npz")


@pytest.mark.parametrize("given", [F, "f.npz", Path("f.npz"), function_bytes(F), F.hash], ids=type)
def test_it_is_found_in_each_form(given):
    kernel = open_cache().find(given, 5000)
    assert (kernel.ptx, kernel.args, kernel.options["dtype"]) == ("ptx large", F.args, "f32")
    assert [each.candidate for each in open_cache().find_all(given)] == ["small", "large"]


def test_a_miss_says_why_and_names_the_file():
    with pytest.raises(Miss, match=r"function covers n up to 1e4.*tune f\.npz --n 1000000$"):
        open_cache().find("f.npz", 10**6)
    with pytest.raises(Miss, match=r"this function is tuned for NVIDIA H100 .* not NVIDIA A100"):
        open_cache().find(F, 1, gpu=A100)
    for other in (weighted("f64"), weighted("f32", "col")):
        with pytest.raises(Miss, match=r"has not been tuned.*tune FUNCTION --n 1$"):
            open_cache().find(other, 1)


def test_a_request_that_makes_no_sense_is_refused():
    for given, options, cause in (
        (F, {"beta": 1}, "takes no beta"),
        (F, {"chop": 1e-13}, "takes no chop"),
        ("m0.mtx", {}, "no saved function in m0.mtx"),
        ("absent.npz", {}, "cannot read absent.npz"),
    ):
        with pytest.raises(RequestError, match=cause):
            open_cache().find(given, 1, **options)


def test_the_lone_reader_finds_it_without_numpy():
    Path("reader.py").write_text(reader_source())
    script = "import reader; print(reader.open_cache().find('f.npz', 1, gpu='H100').ptx)"
    assert subprocess.check_output([sys.executable, "-SEB", "-c", script]) == b"ptx small\n"


def test_older_releases_find_and_store_products_beside_it(reader_0_2_0, run_0_1_0):
    old = reader_0_2_0.open_cache(CACHE)
    assert old.find(A * (1 + 1e-15), 1, gpu="H100").ptx == "ptx only"
    with pytest.raises(reader_0_2_0.Miss):
        old.find(A.T, 1, gpu="H100")
    script = f"""if True:
        import sys
        from autoptx.cache import reader
        assert reader.open_cache(sys.argv[1]).find({A.tolist()}, 1, gpu="H100").ptx == "ptx only"
        from tests.cache.samples import save
        save(sys.argv[1], winners={{"replaced": (1, 10**6)}})
    """
    run_0_1_0(script, Path(CACHE).absolute())
    assert list_faults(CACHE) == [] and [x[0] for x in layout(CACHE)] == [
        "replaced",
        "small",
        "large",
    ]


@pytest.mark.parametrize("name", ["cache-v1", "cache-algorithms"])
def test_a_released_cache_takes_it_by_a_save_or_a_merge(name):
    for copy in ("saved", "merged"):
        shutil.copyfile(ROOT / f"tests/data/{name}.sqlite", copy)
    before = layout("saved")
    with pytest.raises(Miss, match="has not been tuned"):
        open_cache("saved").find(F, 1, gpu="H100")
    store("saved", F)
    upkeep.merge(Store("merged"), ["saved"])
    for copy in ("saved", "merged"):
        assert layout(copy) == [*before, ("only", 1, 10**6)] and list_faults(copy) == []


def test_it_is_exported_and_pruned_whole():
    upkeep.export(CACHE, "solver", lambda entries: [x for x in entries if x.is_function])
    first, _ = Store("solver").entries()
    assert (first.shape, first.nnz, first.options) == ((4, 16), 46, {"dtype": "f32"})
    assert Store("solver").problem(first).hash == F.hash and list_faults("solver") == []
    for left in (1, 0):
        prune.remove(Store(CACHE), Store(CACHE).entries()[-1:])
        assert execute(CACHE, "SELECT count(*) FROM functions") == [(left,)]
    assert layout(CACHE) == [("only", 1, 10**6)]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE functions SET file = substr(file, 1, 300)",
        "UPDATE functions SET file = 7",
        "UPDATE functions SET dtype = 'f64'",
        "DELETE FROM functions",
    ],
)
def test_damage_is_found_and_is_mended_by_a_merge_or_pruned(damage):
    shutil.copyfile(CACHE, "sound")
    execute(CACHE, damage)
    assert F.hash[:12] in list_faults(CACHE)[0]
    with pytest.raises(CacheError, match="is damaged"):
        upkeep.merge(Store("other"), [CACHE])
    shutil.copyfile(CACHE, "mended")
    upkeep.merge(Store("mended"), ["sound"])
    assert list_faults("mended") == [] and layout("mended") == layout("sound")
    assert len(prune.remove_damaged(Store(CACHE))) == 2
    assert list_faults(CACHE) == [] and layout(CACHE) == [("only", 1, 10**6)]
