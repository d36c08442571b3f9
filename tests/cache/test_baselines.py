"""The libraries' times, from the search to a found kernel, through every kind of upkeep."""

from dataclasses import replace

import pytest

from autoptx.cache import prune, upkeep
from autoptx.cache.faults import list_faults
from autoptx.cache.store import Store
from autoptx.lookup.find import open_cache
from autoptx.problem.results import Baseline, Status, Trial
from tests.cache.samples import A, execute, make_tuning, save

TIMES = (
    Baseline(10, "cuSPARSE", 3e-6, 2e-6),
    Baseline(10, "cuBLAS", 8e-6, 2e-6),
    Baseline(1000, "cuBLAS", 4e-6, 5e-6),
    Baseline(10**6, "cuBLAS", 8e-3, 2e-3),
)


def save_timed(path, winners=None, baselines=TIMES, **changes):
    tuning = make_tuning(A, winners or {"small": (1, 1000), "large": (1001, 10**6)})
    Store(path).save(replace(tuning, baselines=baselines, **changes))


def found(path, n):
    baseline = open_cache(path).find(A, n).baseline
    return baseline and (baseline.library, baseline.n, round(baseline.speedup, 9))


def test_a_kernel_has_the_fastest_library_at_the_nearest_size_that_it_won(path):
    save_timed(path)
    assert found(path, 50) == ("cuSPARSE", 10, 1.5)
    assert found(path, 500) == ("cuBLAS", 1000, 0.8)
    assert found(path, 1001) == ("cuBLAS", 10**6, 4)
    assert open_cache(path).find(A, 50).baseline_at(500).library_wins
    assert [len(entry.baselines) for entry in Store(path).entries()] == [3, 1]


def test_a_winner_takes_a_smaller_size_only_if_its_search_ended_there(path):
    def trials(*sizes):
        return tuple(Trial("rival", (), n, Status.OK, 1.0) for n in sizes)

    winners = {"small": (1, 10), "large": (10**5, 10**6)}
    save_timed(path, winners, TIMES[:3], trials=trials(10, 1000))
    assert found(path, 10**6) == ("cuBLAS", 1000, 0.8)
    save_timed(path, winners, TIMES[:3], trials=trials(10, 1000, 10**6))  # the budget ran out
    assert found(path, 10**6) is None


def test_upkeep_keeps_them_as_long_as_their_tuning(path, tmp_path):
    save_timed(path)
    upkeep.export(path, tmp_path / "export", lambda entries: entries)
    upkeep.merge(Store(tmp_path / "merged"), [tmp_path / "export", path])
    prune.remove(Store(path), Store(path).entries()[1:])
    for cache in (path, tmp_path / "export", tmp_path / "merged"):
        assert found(cache, 500) == ("cuBLAS", 1000, 0.8) and not list_faults(cache)
    save(path)
    assert found(path, 500) is None and not execute(path, "SELECT * FROM baselines")


def test_a_cache_without_the_table_is_read_and_gains_it(path, tmp_path):
    save(path)
    execute(path, "DROP TABLE baselines")
    assert found(path, 500) is None and not list_faults(path)
    save_timed(tmp_path / "new")
    upkeep.merge(Store(path), [tmp_path / "new"])
    assert found(path, 500)


@pytest.mark.parametrize("damage", ["seconds = 'x'", "winner_seconds = 0", "n = -5"])
def test_a_damaged_one_is_reported_and_costs_no_kernel(path, damage):
    save_timed(path)
    execute(path, f"UPDATE baselines SET {damage} WHERE n = 1000000")
    assert found(path, 10**6) is None
    assert "baseline" in list_faults(path)[0]
    assert prune.remove_damaged(Store(path)) == [] and not list_faults(path)
    assert len(Store(path).entries()) == 2
