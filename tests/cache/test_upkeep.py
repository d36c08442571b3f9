import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx import CacheError, open_cache
from autoptx.cache import prune, upkeep
from autoptx.cache.faults import list_faults
from autoptx.cache.store import Store
from autoptx.cli import main
from autoptx.lookup.file import connect
from autoptx.problem.results import Breadth
from tests.cache.samples import A100, ROOT, A, execute, layout, make_tuning, operator, save


def run(path, *words, status=0):
    result = CliRunner().invoke(main, ["cache", *map(str, words), "--cache", str(path)])
    assert result.exit_code == status, result.output
    return result


def document(path, *words, status=0):
    return json.loads(run(path, *words, "--json", status=status).stdout)


def test_merge_follows_its_rule_in_any_order_and_can_be_repeated(tmp_path):
    early, late, narrow, old = sources = [tmp_path / name for name in "abcd"]
    save(early, A, {"early": (10, 60)})
    save(late, A, {"late": (30, 39)})
    save(narrow, A, {"narrow": (50, 80)}, breadth=Breadth(budget_seconds=1))
    save(old, A, {"old": (1, 99)}, breadth=Breadth(exhaustive=True), generator=0)
    expected = [
        ("old", 1, 9),
        ("early", 10, 29),
        ("late", 30, 39),
        ("early", 40, 60),
        ("narrow", 61, 80),
        ("old", 81, 99),
    ]
    for index, order in enumerate(list(itertools.permutations(sources))[::5]):
        merged = tmp_path / f"merged{index}"
        run(merged, "merge", *order)
        assert layout(merged) == expected
    assert document(merged, "merge", *sources, merged)["merged"] == 0
    assert layout(merged) == expected
    assert list_faults(merged) == []
    assert len(Store(merged).trials(Store(merged).entries())) == 8


def test_merge_publishes_by_rename_and_keeps_links_and_permissions(path, tmp_path):
    source, link = tmp_path / "job", tmp_path / "link"
    save(path)
    save(source, operator(1), gpu=A100)
    path.chmod(0o660)
    link.symlink_to(path)
    before = path.read_bytes()
    with path.open("rb") as held_open:
        run(link, "merge", source)
        assert held_open.read() == before
    assert open_cache(path).find(operator(1), 1, gpu="A100").ptx == "ptx only"
    assert len(layout(path)) == 2
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o660
    assert sorted(os.listdir(tmp_path)) == [path.name, "job", "link"]


def test_merge_takes_all_its_sources_or_none(path, tmp_path):
    good, bad = tmp_path / "good", tmp_path / "bad"
    save(good)
    save(bad, operator(1))
    execute(bad, "UPDATE blobs SET data = x'00' WHERE digest IN (SELECT ptx FROM entries)")
    assert "bad is damaged" in run(path, "merge", good, bad, status=1).stderr
    assert "no cache at" in run(path, "merge", good, tmp_path / "typo", status=2).stderr
    assert not path.exists()


def test_export_is_minimal_and_read_only(path, tmp_path):
    exported = tmp_path / "solver.sqlite"
    save(path)
    save(path, operator(1), gpu=A100)
    assert document(path, "export", "-o", exported)["exported"] == 2
    run(path, "export", "-o", exported, "--gpu", "H100")
    counts = {"trials": 0, "gpus": 1, "matrices": 1, "blobs": 4}
    assert {table: len(execute(exported, f"SELECT * FROM {table}")) for table in counts} == counts
    assert open_cache(exported).find(A * (1 + 1e-15), 1).cubin == b"cubin only\0"
    assert "No trials" in run(exported, "show").stdout
    with pytest.raises(CacheError, match="read-only"):
        save(exported)


def test_export_replaces_no_tuned_cache(path, tmp_path):
    other = tmp_path / "other"
    save(path)
    save(other, A, {"precious": (1, 2)})
    assert "entries of its own" in run(path, "export", "-o", other, status=2).stderr
    assert "being exported" in run(path, "export", "-o", path, status=2).stderr
    run(path, "export", "-o", tmp_path / "none", "--dtype", "f32", status=3)
    assert layout(other) == [("precious", 1, 2)]
    assert sorted(os.listdir(tmp_path)) == [path.name, "other"]


@pytest.fixture
def mixed(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    np.save("other.npy", operator(1))
    save(path, A, {"ancient": (1, 9)}, label="[red]m0\n.mtx", generator=0)
    execute(path, "UPDATE tunings SET created = created - 10 * 86400")
    save(path, A, {"single": (10, 99)}, dtype="f32")
    save(path, operator(1), {"other": (100, 999)}, gpu=A100, cubin=os.urandom(100_000))
    return path


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ([], ["ancient", "other", "single"]),
        (["2", "other.npy"], ["other", "single"]),
        (["--gpu", "a100"], ["other"]),
        (["--gpu", "V100"], []),
        (["--dtype", "float32"], ["single"]),
        (["--n", "5,500"], ["ancient", "other"]),
        (["--outdated"], ["ancient"]),
        (["--older-than", "9"], ["ancient"]),
        (["--older-than", "11"], []),
    ],
)
def test_entries_are_picked(mixed, words, names):
    listed = document(mixed, "list", *words)["entries"]
    assert sorted(entry["candidate"] for entry in listed) == names


def test_list_and_show_print_entries_and_trials_as_text(mixed):
    listed = run(mixed, "list", document(mixed, "list", "1")["entries"][0]["hash"][:12]).stdout
    assert "[red]m0\\n.mtx" in listed and "outdated" in listed and "other" not in listed
    shown = run(mixed, "show", "1").stdout
    assert all(text in shown for text in ("loser", "hang", "[red] after 5 s", "ptxas 13.0"))
    (entry,) = document(mixed, "show", "1")["entries"]
    assert [trial["status"] for trial in entry["trials"]] == ["ok", "hang"]
    run(mixed, "show", "99", status=3)


def test_an_outdated_entry_stays_usable(mixed):
    assert open_cache(mixed).find(A, 5, gpu="H100").outdated


def test_prune_removes_only_what_is_chosen(mixed):
    before = mixed.read_bytes()
    assert len(document(mixed, "prune", "--gpu", "A100", "--dry-run")["removed"]) == 1
    assert mixed.read_bytes() == before
    run(mixed, "prune")
    run(mixed, "prune", "--gpu", "", "--outdated", status=2)
    run(mixed, "prune", "--older-than", "nan", status=2)
    assert len(layout(mixed)) == 3
    run(mixed, "prune", "--gpu", "A100")
    assert mixed.stat().st_size < len(before) - 90_000
    assert open_cache(mixed).find(A, 5).candidate == "ancient"  # the H100 is the only GPU again
    assert document(mixed, "verify")["entries"] == 2


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("UPDATE blobs SET data = substr(data, 1, 6)", "fails its checksum"),
        ("DELETE FROM blobs WHERE digest IN (SELECT cubin FROM entries)", "is missing"),
        ("UPDATE entries SET kernel = replace(kernel, '128', '256')", "entry 1: it fails"),
        ("UPDATE entries SET ptx = cubin", "entry 1: it fails"),
        ("""UPDATE tunings SET options = '{"beta":1.0}'""", "entry 1: it fails"),
        ("UPDATE matrices SET m = 4, k = 6", "matrix"),
        ("UPDATE entries SET n_low = 1", "both claim n = 1"),
    ],
)
def test_verify_finds_damage(path, damage, fault):
    save(path, A, {"a": (1, 9), "b": (10, 99)})
    assert document(path, "verify")["ok"]
    execute(path, "DROP TABLE seals")  # as in a file from 0.1.0
    execute(path, damage)
    assert fault in " ".join(document(path, "verify", status=1)["faults"])


def test_tuning_again_mends_damaged_code(path):
    save(path)
    execute(path, "UPDATE blobs SET size = 1 WHERE digest IN (SELECT ptx FROM entries)")
    with pytest.raises(CacheError, match="checksum"):
        _ = open_cache(path).find(A, 1).ptx
    save(path)
    assert list_faults(path) == []


def test_merge_keeps_trials_whether_an_export_comes_first_or_last(path, tmp_path):
    trials, exported = save(path).trials, tmp_path / "exported"
    upkeep.export(path, exported, list)
    for name, sources in (("x", [exported, path]), ("y", [path, exported])):
        merged = Store(tmp_path / name)
        for source in (*sources, path):
            upkeep.merge(merged, [source])
        assert merged.trials(merged.entries()) == list(trials)


def test_export_knows_an_export_by_its_mark_not_by_its_permissions(path, tmp_path):
    tuned, merged, exported = (tmp_path / name for name in ("tuned", "merged", "exported"))
    save(path)
    save(tuned)
    upkeep.export(path, exported, list)
    upkeep.merge(Store(merged), [exported])  # has no trials, yet is no export
    exported.chmod(0o644)
    run(path, "export", "-o", exported)
    exported.chmod(0o644)
    upkeep.merge(Store(exported), [merged])
    for kept in (tuned, merged, exported):
        kept.chmod(0o444)
        before = kept.read_bytes()
        assert "entries of its own" in run(path, "export", "-o", kept, status=2).stderr
        assert kept.read_bytes() == before


def test_prune_succeeds_when_there_is_no_room_to_shrink(mixed, monkeypatch):
    def with_no_room_for_a_copy(*arguments, **settings):
        db = connect(*arguments, **settings)
        # VACUUM makes its copy in an attached database.
        db.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_ATTACH)
        )
        return db

    monkeypatch.setattr("autoptx.cache.store.connect", with_no_room_for_a_copy)
    said = run(mixed, "prune", "--gpu", "A100").stderr
    assert "Removed 1 entry" in said and "keeps its size" in said
    assert len(layout(mixed)) == 2
    run(mixed, "prune", status=1)


def test_prune_removes_the_pieces_of_an_entry_that_was_split_meanwhile(path, tmp_path):
    save(path, A, {"old": (1, 99), "kept": (100, 199)})
    chosen = Store(path).entries()[:1]
    save(tmp_path / "job", A, {"new": (10, 19)})
    upkeep.merge(Store(path), [tmp_path / "job"])
    prune.remove(Store(path), chosen)
    assert layout(path) == [("new", 10, 19), ("kept", 100, 199)]


def test_no_merge_can_replace_the_file_just_before_it_is_shrunk(path, tmp_path, monkeypatch):
    save(path)
    save(job := tmp_path / "job", operator(1))
    refusals = []

    def merge_first(statement):
        if statement == "VACUUM":
            try:
                upkeep.merge(Store(path), [job])
            except CacheError as error:
                refusals.append(str(error))

    def traced(*arguments, **settings):
        db = connect(*arguments, **settings)
        db.set_trace_callback(merge_first)
        return db

    monkeypatch.setattr("autoptx.cache.store.connect", traced)
    monkeypatch.setattr("autoptx.cache.store.WAIT_SECONDS", 0)
    assert prune.shrink(Store(path)) == ""
    assert len(refusals) == 1 and "stayed locked" in refusals[0]
    assert sorted(os.listdir(tmp_path)) == [path.name, "job"]


def save_with_trials(path, a, count, **settings):
    tuning = make_tuning(a, **settings)
    Store(path).save(replace(tuning, trials=tuning.trials * (count // 2)))


def test_prune_works_on_a_disk_that_is_nearly_full(path, tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs tmpfs {disk}"
    if not shutil.which("unshare") or subprocess.run([*unshare, mount]).returncode:
        pytest.skip("needs a small file system of its own")
    for seed in range(4):
        save_with_trials(path, operator(seed), 1000, cubin=os.urandom(300_000))
    save(path, gpu=A100)
    script = f"""{mount} -o size={path.stat().st_size + 100_000}
        cp {path} {disk}/cache
        {sys.executable} -m autoptx cache prune --gpu H100 --cache {disk}/cache
        cp {disk}/cache {path}"""
    done = subprocess.run([*unshare, script], capture_output=True, text=True, cwd=ROOT)
    assert "Removed 4 entries" in done.stderr
    counts = {"entries": 1, "trials": 2, "tunings": 1, "blobs": 4}
    assert {table: len(execute(path, f"SELECT * FROM {table}")) for table in counts} == counts
    assert list_faults(path) == []


@pytest.mark.parametrize("command", ["verify", "merge", "export"])
def test_the_work_of_upkeep_grows_no_faster_than_the_trials(tmp_path, monkeypatch, command):
    steps, real = [], sqlite3.connect

    def counted(*arguments, **settings):
        db = real(*arguments, **settings)
        db.set_progress_handler(lambda: steps.append(None), 100)
        return db

    def work(trials):
        source, output = tmp_path / f"source{trials}", tmp_path / f"output{trials}"
        save_with_trials(source, A, trials)
        steps.clear()
        words = {"verify": [source], "merge": [output, source], "export": [source, "-o", output]}
        cache, *rest = words[command]
        run(cache, command, *rest)
        return len(steps)

    monkeypatch.setattr(sqlite3, "connect", counted)
    assert 0 < work(400) < 5 * work(100)
