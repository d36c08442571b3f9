import os
import random
import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from autoptx.cache import locks, prune, upkeep
from autoptx.cache.faults import list_faults
from autoptx.cache.store import Store
from autoptx.lookup.errors import CacheError, Miss, RequestError
from autoptx.lookup.find import open_cache
from autoptx.problem.results import Breadth
from tests.cache.samples import A100, H100, A, execute, layout, make_tuning, operator, save


def test_all_that_is_saved_comes_back(path):
    breadth = Breadth(("mma",), 30.0, True)
    tuning = make_tuning(A, {"one": (5, 1000)}, breadth=breadth, dtype="f32", align=4)
    tuning = replace(tuning, winners=(replace(tuning.winners[0], shrunk=True),))
    with Store(path) as store:
        store.save(tuning, "m0.mtx")
        (entry,) = store.winners(tuning.problem, H100, 4, ((1, 5),))
    assert store.code(entry) == (tuning.winners[0].kernel, tuning.winners[0].cubin)
    assert store.trials([entry]) == list(tuning.trials)
    assert np.array_equal(store.matrix(entry.matrix), A)
    assert (entry.breadth, entry.shrunk, entry.label, entry.nnz) == (breadth, True, "m0.mtx", 23)
    assert (entry.driver, entry.assembler, entry.error) == ("13.0", "ptxas 13.0", 0.25)
    assert entry.efficiency == pytest.approx((4 + 6) * 4 * 1000 / 4e12 / 2e-6)
    assert execute(path, "PRAGMA journal_mode") == [("delete",)]


def test_retuning_part_of_a_range_keeps_the_rest(path):
    save(path, A, {"a": (1, 100), "b": (101, 200)})
    save(path, A, {"c": (40, 49), "d": (90, 110)})
    expected = [("a", 1, 39), ("c", 40, 49), ("a", 50, 89), ("d", 90, 110), ("b", 111, 200)]
    assert layout(path) == expected


def test_code_is_stored_once_and_goes_with_its_last_entry(path):
    def count(table):
        return execute(path, f"SELECT count(*) FROM {table}")[0][0]

    save(path, A, {"a": (1, 10)})
    save(path, A, {"a": (11, 20)})
    assert (count("blobs"), count("tunings"), count("trials")) == (4, 2, 4)
    save(path, A, {"b": (1, 20)})
    assert (count("blobs"), count("tunings"), count("trials")) == (4, 1, 2)


def test_what_is_left_to_tune(path):
    problem = save(path, A, {"a": (10, 19)}).problem
    save(path, A, {"b": (30, 39)}, breadth=Breadth(families=("mma",)))

    def left(breadth, gpu=H100, align=16):
        return Store(path).uncovered(problem, gpu, align, ((1, 50),), breadth)

    assert left(Breadth()) == ((1, 9), (20, 50))
    assert left(Breadth(families=("mma",))) == ((1, 9), (20, 29), (40, 50))
    everything = ((1, 50),)
    assert left(Breadth(exhaustive=True)) == everything
    assert left(Breadth(), gpu=A100) == left(Breadth(), align=8) == everything


def test_a_single_kernel_is_tuned_for_its_whole_range(path):
    problem = save(path, A, {"a": (1, 10)}, single_kernel=True).problem

    def left(high):
        return Store(path).uncovered(problem, H100, 16, ((1, high),), Breadth())

    assert (left(10), left(20)) == ((), ((1, 20),))
    save(path, A, {"b": (11, 20)}, single_kernel=True)
    assert left(20) == ((1, 20),)


def test_a_failed_save_changes_nothing(path):
    tuning = save(path, A, {"old": (1, 10)})
    broken = replace(tuning.winners[0], cubin=None)
    with pytest.raises(TypeError):
        Store(path).save(replace(tuning, winners=(broken,)))
    assert layout(path) == [("old", 1, 10)]


def test_reading_creates_nothing_and_writing_creates_the_folder(tmp_path):
    path = tmp_path / "new" / "cache.sqlite"
    assert layout(path) == []
    assert not os.listdir(tmp_path)
    Store(path).check_writable()
    assert list_faults(path) == []


def test_a_long_run_goes_on_if_its_cache_is_removed(path):
    store = Store(path)
    store.save(make_tuning())
    path.unlink()
    store.save(make_tuning(A, {"later": (1, 2)}))
    assert layout(path) == [("later", 1, 2)]


def newer(path):
    save(path)
    execute(path, "PRAGMA user_version = 2")


def truncated(path):
    save(path)
    os.truncate(path, path.stat().st_size // 2)


def scrambled(path):
    save(path)
    content = path.read_bytes()
    path.write_bytes(content[:100] + random.Random(0).randbytes(len(content) - 100))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("%%MatrixMarket\n" * 99), "not an autoptx cache"),
        (lambda path: path.write_text("\n"), "not an autoptx cache"),
        (lambda path: execute(path, "CREATE TABLE entries (x)"), "not an autoptx cache"),
        (newer, "format 2, newer .* upgrade autoptx"),
        (truncated, "damaged"),
        (scrambled, "damaged"),
    ],
)
def test_an_unusable_file_is_named_and_left_alone(path, tmp_path, make, message):
    good = tmp_path / "good.sqlite"
    save(good)
    make(path)
    before = path.read_bytes()
    for use in (
        lambda: open_cache(path).find(A, 1),
        lambda: open_cache(before).find(A, 1),
        lambda: layout(path),
        lambda: save(path),
        lambda: list_faults(path),
        lambda: upkeep.merge(Store(path), [good]),
        lambda: upkeep.merge(Store(good), [path]),
        lambda: upkeep.export(good, path, list),
        lambda: prune.remove(Store(path), []),
    ):
        with pytest.raises(CacheError, match=message):
            use()
    assert path.read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == [path.name, good.name]


def test_a_directory_or_a_path_under_a_file_is_refused(path):
    save(path)
    for place, message in ((path.parent, "is a directory"), (path / "x", "cannot use the cache")):
        with pytest.raises(CacheError, match=message):
            open_cache(place).find(A, 1)
        with pytest.raises(CacheError, match=message):
            save(place)


def test_a_flipped_byte_never_gives_a_wrong_kernel_or_a_nameless_error(path):
    save(path)
    save(path, operator(1), {"other": (1, 9)}, beta=1)
    content = path.read_bytes()
    places = [place for place, byte in enumerate(content) if byte]
    rng, outcomes = random.Random(0), set()
    for place in rng.sample(places, 1500):
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.randrange(8)
        try:
            kernel = open_cache(damaged).find(A * (1 + 1e-15), 5)
            outcomes.add((kernel.ptx, kernel.cubin, kernel.block, kernel.grid(65)))
        except (CacheError, Miss, RequestError) as error:
            outcomes.add(CacheError if isinstance(error, CacheError) else type(error))
    right = "ptx only", b"cubin only\0", (128, 2, 1), (4, 1, 1)
    assert outcomes - {RequestError} == {right, CacheError, Miss}


def test_a_lock_that_is_never_released_is_reported(path, monkeypatch):
    save(path)
    monkeypatch.setattr("autoptx.cache.store.WAIT_SECONDS", 0)
    with Store(path).writing(), pytest.raises(CacheError, match="stayed locked"):
        save(path)


def test_shared_file_systems_are_told_from_local_ones(tmp_path, monkeypatch):
    mounts = tmp_path / "mounts"
    mounts.write_text(
        "/dev/sda1 / ext4 rw 0 0\n"
        "server:/x /our\\040home nfs4 rw 0 0\n"
        "tmpfs /our\\040home/local tmpfs rw 0 0\n"
        "server:/y /work7 lustre rw 0 0\n"
        "server:/z /far fuse.sshfs rw 0 0\n"
    )
    monkeypatch.setattr(locks, "_MOUNTS", mounts)
    assert all(map(locks.is_shared, ["/our home/me/cache", "/work7/cache", "/far/cache"]))
    assert not any(map(locks.is_shared, ["/our home/local/cache", "/work77/cache"]))


def test_a_file_that_goes_stale_under_a_reader_or_a_writer_is_opened_again(path, monkeypatch):
    """NFS fails a read in this way once another machine has replaced the file."""
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorname = "SQLITE_IOERR_READ"
    failures, connect = [], sqlite3.connect

    def failing(*arguments, **settings):
        if failures:
            raise failures.pop()
        return connect(*arguments, **settings)

    monkeypatch.setattr(sqlite3, "connect", failing)
    failures += [error] * 2
    save(path)
    failures += [error] * 2
    assert layout(path) == [("only", 1, 10**6)]
    failures += [error] * 2
    assert open_cache(path).find(A, 1).ptx == "ptx only"
    failures += [error] * 99
    with pytest.raises(CacheError, match="could not be read"):
        open_cache(path).find(A, 1)
