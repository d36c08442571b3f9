"""Replacing a file by rename: the lock, killed writers, and file systems without locks."""

import errno
import os
import sqlite3
from pathlib import Path

import pytest

from autoptx.cache import locks, prune, publish, store, upkeep
from autoptx.cache.faults import list_faults
from autoptx.cache.store import Store
from autoptx.commands.shared.output import write_output
from autoptx.errors import UsageError
from autoptx.lookup.errors import CacheError
from autoptx.lookup.find import open_cache
from tests.cache.samples import A, execute, layout, operator, run_python, save
from tests.cache.test_processes import NOBODY, die_in_a_transaction, finish, start


@pytest.fixture(scope="module")
def preloaded(gcc, tmp_path_factory):
    library = tmp_path_factory.mktemp("no_locks") / "no_locks.so"
    gcc("-shared", "-fPIC", Path(__file__).with_name("no_locks.c"), "-o", library, "-ldl")
    return os.environ | {"LD_PRELOAD": str(library)}


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=["Lustre", "NFS"])
def no_locks(request, preloaded):
    """The environment of a process in which every file lock fails."""
    return preloaded | {"ERR": str(request.param)}


def write_and_read(path, writer):
    for n in range(5 * writer + 1, 5 * writer + 6):
        save(path, A, {str(n): (n, n)}, cubin=os.urandom(50_000))
        assert open_cache(path).find(A, n, gpu="H100").ptx == f"ptx {n}"


def use_without_locks(path, source):
    """Runs in a process of its own."""
    with pytest.raises(sqlite3.OperationalError, match=r"disk I/O error|locked"):
        sqlite3.connect(source, timeout=0).execute("SELECT * FROM gpus")
    assert layout(path) == [("only", 1, 10**6)]
    killed = start(die_in_a_transaction, path)
    killed.join()
    assert killed.exitcode < 0 and os.listdir(f"{path}-lock")
    writers = [start(write_and_read, path, writer) for writer in range(4)]
    upkeep.merge(Store(path), [source])
    for writer in writers:
        writer.join()
        assert writer.exitcode == 0
    prune.remove(Store(path), [one for one in Store(path).entries() if one.candidate == "only"])


@pytest.mark.slow
def test_without_locks_writers_take_turns_and_outlive_killed_ones(path, tmp_path, no_locks):
    save(path)
    start(die_in_a_transaction, path).join()  # leaves a journal, as from a machine with locks
    save(tmp_path / "job", operator(1), {"merged": (99, 99)})
    script = f"import sys, {__name__} as test; test.use_without_locks(*sys.argv[1:])"
    run_python(script, path, tmp_path / "job", env=no_locks, timeout=100)
    assert set(layout(path)) == {("merged", 99, 99), *((str(n), n, n) for n in range(1, 21))}
    assert list_faults(path) == []
    assert sorted(os.listdir(tmp_path)) == [path.name, "job"]


def test_without_locks_a_new_cache_can_be_made(path, no_locks):
    script = "import sys, tests.cache.samples as s; s.Store(sys.argv[1]).check_writable()"
    run_python(f"{script}; s.save(sys.argv[1])", path, env=no_locks, timeout=100)
    assert layout(path) == [("only", 1, 10**6)]


def write_from_a_node(path, mounts, writer):
    locks._MOUNTS = mounts
    Store(path).check_writable()
    write_and_read(path, writer)


def write_from_four_nodes(path, mounts):
    """Runs in a process of its own."""
    finish(*[start(write_from_a_node, path, mounts, writer) for writer in range(4)])


@pytest.fixture
def mounts(tmp_path, tmp_path_factory):
    """A table of mounts by which the test's folder is on Lustre."""
    table = tmp_path_factory.mktemp("proc") / "mounts"
    table.write_text(f"server:/x {tmp_path.resolve()} lustre rw,localflock 0 0\n")
    return table


def test_writers_whose_locks_hold_on_one_node_only_lose_nothing(path, mounts, preloaded):
    script = f"import sys, {__name__} as test; test.write_from_four_nodes(*sys.argv[1:])"
    run_python(script, path, mounts, env=preloaded | {"ERR": "0"}, timeout=100)
    assert layout(path) == [(str(n), n, n) for n in range(1, 21)]
    assert list_faults(path) == []
    assert os.listdir(path.parent) == [path.name]


def test_on_a_shared_file_system_no_change_is_made_in_place(path, mounts, monkeypatch):
    monkeypatch.setattr(locks, "_MOUNTS", mounts)
    path.touch()
    for change in (
        lambda: save(path, cubin=os.urandom(50_000)),
        lambda: prune.remove(Store(path), Store(path).entries()),
        lambda: prune.shrink(Store(path)),
    ):
        before = path.read_bytes()
        with path.open("rb") as held_open:
            change()
            assert held_open.read() == before != path.read_bytes()
    assert layout(path) == [] and path.stat().st_size < len(before)


def test_a_save_that_was_taken_for_dead_is_made_again(path, mounts, monkeypatch):
    monkeypatch.setattr(locks, "_MOUNTS", mounts)
    monkeypatch.setattr(publish, "IDLE_SECONDS", 0)
    finish_change = store.finish_change

    def stall(db):
        monkeypatch.setattr(store, "finish_change", finish_change)
        save(path, A, {"quick": (1, 9)})

    monkeypatch.setattr(store, "finish_change", stall)
    save(path, A, {"stalled": (10, 19)})
    assert layout(path) == [("quick", 1, 9), ("stalled", 10, 19)]


def test_a_second_writer_is_refused_while_the_first_lives(path, monkeypatch):
    monkeypatch.setattr(publish, "WAIT_SECONDS", 0)
    with publish.replacing(path) as first:
        Path(first).write_text("first")
        with pytest.raises(CacheError, match=f"remove {path}-lock"), publish.replacing(path):
            pass
    assert path.read_text() == "first"


def test_a_writer_that_was_taken_for_dead_cannot_overwrite_the_next(path, monkeypatch):
    monkeypatch.setattr(publish, "IDLE_SECONDS", 0)
    with pytest.raises(CacheError, match="not stored"), publish.replacing(path) as first:
        Path(first).write_text("first")
        with publish.replacing(path) as second:
            Path(second).write_text("second")
    assert path.read_text() == "second"
    assert os.listdir(path.parent) == [path.name]


def die_with_a_draft(path):
    with publish.replacing(path):
        os._exit(1)


def test_the_next_writer_clears_abandoned_drafts_but_not_fresh_ones(path, tmp_path):
    save(path)
    start(die_with_a_draft, path).join()
    old = [f".autoptx-{'0' * 16}.partial", "mine.partial"]
    fresh = f".autoptx-{'1' * 16}.partial"
    for name in (*old, fresh):
        (tmp_path / name).touch()
    for name in old:
        os.utime(tmp_path / name, (0, 0))
    Store(path).check_writable()
    write_output(str(tmp_path / "k.ptx"), b"", [])
    assert set(os.listdir(tmp_path)) == {path.name, fresh, "mine.partial", "k.ptx"}


@pytest.mark.parametrize("command", ["export", "merge", "emit"])
def test_a_leftover_journal_does_not_ruin_the_next_file_of_its_name(path, tmp_path, command):
    source = tmp_path / "source"
    save(source, operator(1), {"new": (1, 9)}, cubin=os.urandom(50_000))
    save(path)
    start(die_in_a_transaction, path).join()
    path.unlink()
    assert Path(f"{path}-journal").exists()
    if command == "export":
        upkeep.export(source, path, list)
    elif command == "merge":
        upkeep.merge(Store(path), [source])
    else:
        write_output(str(path), source.read_bytes(), [])
    assert sorted(os.listdir(tmp_path)) == [path.name, "source"]
    assert execute(path, "PRAGMA integrity_check") == [("ok",)]
    assert layout(path) == [("new", 1, 9)]


def test_output_replaces_no_cache_and_removes_no_namesake_of_a_journal(path, tmp_path):
    save(path)
    with pytest.raises(UsageError, match="is a cache"):
        write_output(str(path), b"ptx", [])
    (tmp_path / "lab-journal").write_text("notes")
    write_output(str(tmp_path / "lab"), b"ptx", [])
    assert layout(path) and (tmp_path / "lab-journal").exists()


def test_export_does_not_replace_a_pipe(path, tmp_path):
    save(path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(CacheError, match="not a regular file"):
        upkeep.export(path, tmp_path / "pipe", list)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_file_that_root_replaces_keeps_its_owner(path, tmp_path):
    exported, page = tmp_path / "exported", tmp_path / "page"
    save(path)
    upkeep.export(path, exported, list)
    page.touch(0o600)
    for file in (path, exported, page):
        os.chown(file, NOBODY, NOBODY)
    upkeep.merge(Store(path), [exported])
    upkeep.export(path, exported, list)
    write_output(str(page), b"html", [])
    assert {(one.stat().st_uid, one.stat().st_gid) for one in tmp_path.iterdir()} == {(NOBODY,) * 2}
    assert page.stat().st_mode & 0o777 == 0o600
