import os
from contextlib import suppress

import pytest

from autoptx.cache import spool
from autoptx.cache.faults import list_faults
from autoptx.errors import UsageError
from autoptx.lookup.errors import Miss
from autoptx.lookup.find import open_cache
from tests.cache.samples import A100, H100, A, execute, operator, save


class Site:
    """A cache, its spool, and a service on an H100 that notes what it is asked to tune."""

    def __init__(self, folder):
        self.path, self.spool = folder / "cache.sqlite", folder / "spool"
        self.cache = open_cache(self.path, spool=self.spool)
        self.demands, self.messages = [], []

    def ask(self, a, n, **request):
        with pytest.raises(Miss, match="--pending"):
            self.cache.find(a, n, **request)

    def tune(self, demands):
        self.demands += demands
        for demand in demands:
            winners = {f"from {low}": (low, high) for low, high in demand.ranges}
            save(self.path, demand.problem.a, winners, align=demand.align, **demand.problem.options)

    def serve(self, tune=None, watch=False):
        return spool.serve_pending(
            self.spool,
            self.path,
            [H100],
            tune or self.tune,
            watch=watch,
            notify=self.messages.append,
        )

    def files(self, suffix):
        return list(self.spool.glob(f"*{suffix}"))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_misses_are_tuned_together_and_then_hit(site):
    for n in (1000, 1010, 1010, 990, 10**6):
        site.ask(A, n, gpu=H100)
    options = {"dtype": "f32", "beta": "runtime", "b_rows": (1, 3), "align": 4}
    site.ask(A, 7, gpu="h100", **options)
    assert (len(site.files(".json")), len(site.files(".npy"))) == (5, 1)
    assert site.serve() == 0
    wanted = {demand.align: demand.ranges for demand in site.demands}
    assert wanted == {16: ((990, 1010), (10**6, 10**6)), 4: ((7, 7),)}
    assert site.cache.find(A, 7, **options).in_range
    assert not site.files(".json")


def test_a_request_that_now_hits_is_not_tuned(site):
    site.ask(A, 5)
    save(site.path, A * (1 + 1e-15))
    assert site.serve() == 0
    assert not site.demands and not site.files(".json")


def test_a_kernel_from_a_far_range_is_served_and_recorded(site):
    save(site.path, A, {"small": (1, 9)})
    assert site.cache.find(A, 9999, nearest=True).candidate == "small"
    site.serve()
    assert site.cache.find(A, 9999).candidate == "from 9999"


def test_a_request_for_another_gpu_stays(site):
    site.ask(A, 5, gpu=A100)
    assert site.serve() == 0
    assert not site.demands and len(site.files(".json")) == 1
    assert A100.name in site.messages[0]


def test_bad_requests_are_set_aside_and_do_not_stop_the_rest(site):
    site.ask(operator(1), 5)
    site.files(".npy")[0].write_bytes(b"junk")
    site.ask(A, 5, dtype="f16")
    (edited,) = (file for file in site.files(".json") if "f16" in file.read_text())
    edited.write_text(edited.read_text().replace("f16", "s8"))  # A is not whole
    for digit, text in enumerate(["{", "[]", '{"format": 2}']):
        (site.spool / f"{str(digit) * 64}.json").write_text(text)
    (site.spool / "notes.json").write_text("not ours")
    site.ask(A, 5)
    assert site.serve() == 5
    assert site.cache.find(A, 5).in_range
    assert len(site.files(".failed")) == 5
    assert [file.name for file in site.files(".json")] == ["notes.json"]


def test_a_request_is_set_aside_if_tuning_fails_and_kept_if_it_is_interrupted(site):
    def interrupt(_):
        raise KeyboardInterrupt

    site.ask(A, 5)
    with suppress(KeyboardInterrupt):
        site.serve(interrupt)
    assert len(site.files(".json")) == 1
    assert site.serve(lambda demands: None) == 1
    assert len(site.files(".failed")) == 1


def test_watch_serves_what_comes_later(site, monkeypatch):
    sizes = [5, 5000]

    def wait(_):
        if not sizes:
            raise KeyboardInterrupt
        site.ask(A, sizes.pop())

    with pytest.raises(UsageError, match="not a directory"):
        site.serve()
    monkeypatch.setattr(spool.time, "sleep", wait)
    with pytest.raises(KeyboardInterrupt):
        site.serve(watch=True)
    assert [demand.ranges for demand in site.demands] == [((5000, 5000),), ((5, 5),)]


def test_a_spool_that_cannot_be_written_does_not_hide_the_miss(path):
    with pytest.raises(Miss, match=r"does not exist.*could not be recorded"):
        open_cache(path, spool=os.devnull).find(A, 5)


@pytest.mark.parametrize("spoil", [lambda old: old[:-8], lambda old: old[:-8] + bytes(8)])
def test_the_next_miss_rewrites_a_spoiled_file(site, spoil):
    site.ask(A, 5)
    for file in site.files(""):
        file.write_bytes(spoil(file.read_bytes()))
    site.ask(A, 5)
    assert site.serve() == 0
    assert site.cache.find(A, 5).in_range


def test_a_matrix_whose_norm_overflows_is_served(site):
    huge = [[1e308] * 2] * 2
    site.ask(huge, 5)
    save(site.path)
    site.ask(huge, 500)
    assert site.serve() == 0
    assert len(site.cache.find_all(huge)) == 2
    assert list_faults(site.path) == []


def test_no_request_blocks_another(site):
    def tune(demands):
        if any(demand.problem.beta for demand in demands):
            raise UsageError("refused")
        site.tune(demands)

    site.ask(operator(1), 5)
    (matrix,) = site.files(".npy")
    matrix.unlink()
    os.mkfifo(matrix)
    os.mkfifo(site.spool / f"{'0' * 64}.json")
    (site.spool / f"{'1' * 64}.json").write_text("{")
    (site.spool / f"{'1' * 64}.failed").mkdir()  # so that it cannot be set aside
    site.ask(A, 5, beta=1)
    site.ask(operator(2), 5)
    save(site.path, operator(2))
    execute(site.path, "UPDATE entries SET n_high = 99")
    site.ask(A, 5)
    assert site.serve(tune) == 5
    assert site.cache.find(A, 5).in_range


def test_what_a_killed_solver_left_half_written_is_cleared(site):
    site.ask(A, 5)
    old, fresh = (site.spool / f".{digit * 32}.partial" for digit in "01")
    old.touch()
    fresh.touch()
    os.utime(old, (0, 0))
    site.serve()
    assert fresh.exists() and not old.exists()
