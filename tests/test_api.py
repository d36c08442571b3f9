"""What `import autoptx` offered in 0.1.0 is still there, with the same arguments."""

import inspect

import pytest

import autoptx
from autoptx.cache.store import Store
from autoptx.search import Outcome
from tests.cache.samples import H100, A, save

OPTIONS = {"dtype": "f32", "alpha": 2, "beta": 1, "layout": "row", "batch": False, "atomics": True}
OPTIONS |= {"single_kernel": False, "b_rows": (1, 3), "c_rows": (2, 4)}
LOOKUP = {"gpu": H100, "align": 16, "exact": True, "label": "a.mtx"}


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A cache that holds A, and a search that finds nothing left to do."""
    save(tmp_path / "cache.sqlite", **OPTIONS)
    monkeypatch.setattr("autoptx.search.tune_jobs", lambda jobs, **_: [Outcome(*jobs, H100, None)])
    return tmp_path / "cache.sqlite"


def test_tune_takes_its_arguments_and_returns_entries(path):
    search = {"align": 16, "families": "scalar", "budget": 1, "exhaustive": False, "force": False}
    (entry,) = autoptx.tune(a=A, n=[33], cache=path, device=0, label="a", **search, **OPTIONS)
    assert entry == Store(path).entries()[0]
    for name in ("n_range", "candidate", "timed_n", "seconds", "efficiency"):
        assert getattr(entry, name)


def test_tune_warns_of_a_comma_that_may_group_thousands(path):
    with pytest.warns(RuntimeWarning, match="read as 65 and 536"):
        autoptx.tune(A, n="65,536", cache=path, **OPTIONS)


def test_a_lookup_takes_its_arguments_and_returns_a_whole_kernel(path, tmp_path):
    cache = autoptx.open_cache(path=path, spool=tmp_path / "spool")
    kernel = cache.find(a=A, n=5, nearest=True, **LOOKUP, **OPTIONS)
    (same,) = cache.find_all(a=A, **LOOKUP, **OPTIONS)
    assert isinstance(kernel, autoptx.Kernel) and isinstance(kernel.gpu, autoptx.Gpu)
    names = "ptx cubin entry target args block shared_bytes max_n launch candidate families shape "
    names += "options gpu align n_range near_match difference outdated"
    for name in names.split():
        assert getattr(kernel, name) == getattr(same, name)
    assert kernel.in_range and kernel.launch.dependent_launch
    assert kernel.grid(n=65, batch=3) == (4, 3, 1)
    call = inspect.signature(kernel.__call__).parameters
    assert list(call)[:5] == ["b", "c", "stream", "alpha", "beta"]
    with pytest.raises(autoptx.Miss) as miss:
        cache.find(A, 5, gpu=H100)
    assert miss.value.reason and miss.value.command.startswith("autoptx tune")


def test_load_matrix_gives_doubles(tmp_path):
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix array integer general\n1 2\n3\n4\n")
    a = autoptx.load_matrix(path=tmp_path / "a.mtx")
    assert (a.dtype, a.tolist()) == ("float64", [[3, 4]])


@pytest.mark.parametrize(
    ("name", "bases"),
    [
        ("AutoptxError", [Exception]),
        ("CacheError", [autoptx.AutoptxError]),
        ("Miss", [LookupError, autoptx.AutoptxError]),
        ("RequestError", [ValueError, autoptx.AutoptxError]),
        ("UsageError", [ValueError, autoptx.AutoptxError]),
        ("MatrixError", [autoptx.UsageError]),
        ("NoGpuError", [autoptx.AutoptxError]),
    ],
)
def test_errors_keep_their_bases(name, bases):
    assert all(issubclass(getattr(autoptx, name), base) for base in bases)
