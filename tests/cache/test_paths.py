"""File names: what they lead to, and how a miss's command quotes them."""

import json
import os
import pwd
import sqlite3
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx.cache import upkeep
from autoptx.cache.store import Store
from autoptx.cli import main
from autoptx.lookup.errors import CacheError, Miss
from autoptx.lookup.file import file_uri
from autoptx.lookup.find import open_cache
from tests.cache.samples import A, save


def test_dots_after_a_link_lead_where_the_system_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "far" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/inner")
    save("link/../c.sqlite")
    cache = open_cache("link/../c.sqlite", spool="link/../spool")
    assert cache.find(A, 1).ptx == "ptx only"
    with pytest.raises(Miss):
        cache.find(A.T, 1)
    upkeep.export("link/../c.sqlite", "link/../out.sqlite", list)
    assert sorted(os.listdir("far")) == ["c.sqlite", "inner", "out.sqlite", "spool"]
    assert sorted(os.listdir()) == ["far", "link"]


def test_with_no_home_no_folder_is_made_in_its_place(path, tmp_path, monkeypatch):
    save(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    for name in ("HOME", "XDG_CACHE_HOME", "AUTOPTX_CACHE"):
        monkeypatch.delenv(name, raising=False)
    for write in (Store().check_writable, lambda: upkeep.export(path, "~/out.sqlite", list)):
        with pytest.raises(CacheError, match=r"no home directory.*--cache"):
            write()
    with pytest.raises(Miss, match="no home directory"):
        open_cache(spool="~/misses").find(A, 1)
    check = json.loads(CliRunner().invoke(main, "doctor --json").stdout)["checks"][-1]
    assert check["status"] == "problem" and "no home directory" in check["found"]
    assert os.listdir() == [path.name]


def test_windows_paths_become_the_uris_that_sqlite_documents():
    assert file_uri(r"C:\my dir\a#.sqlite", "\\") == "file:///C:/my dir/a%23.sqlite"
    assert file_uri(r"\\server\share\a", "\\") == "file:////server/share/a"
    assert file_uri(r"/tmp/a\b", "/") == r"file:///tmp/a\b"


def test_bytes_open_where_sqlite_cannot_deserialize(path, monkeypatch):
    class Old(sqlite3.Connection):
        def __getattribute__(self, name):
            if name.endswith("serialize"):
                raise AttributeError(name)
            return super().__getattribute__(name)

    save(path)
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *how, **more: connect(*how, **more, factory=Old))
    assert open_cache(path.read_bytes()).find(A, 1).cubin == b"cubin only\0"
    with pytest.raises(CacheError, match="not an autoptx cache"):
        open_cache(b"junk" * 999)


@pytest.mark.parametrize(
    "name",
    ["-a", "--n", "a\u00a0b", "a\u202fb\u3000", " a  b", "a\tb\n'\\", "a\u200b\x1b", "\udcff"],
)
def test_the_command_that_a_miss_prints_can_be_pasted(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    matrix, cache = f"{name}.npy", str(tmp_path / f"{name}.sqlite")
    np.save(matrix, A)
    printed = CliRunner().invoke(main, ["emit", "--n", "5", "--cache", cache, "--", matrix]).stderr
    assert "\x1b" not in printed
    script = "autoptx() { printf '%s\\0' \"$@\"; }; " + printed.partition("; run: ")[2]
    words = os.fsdecode(subprocess.check_output(["bash", "-c", script])).split("\0")[1:-1]
    parsed = main.get_command(None, "tune").make_context("tune", words).params
    assert os.path.samefile(*parsed["paths"], matrix) and parsed["cache"] == cache
    with pytest.raises(Miss, match=r"tune \./-a --n"):
        open_cache(cache).find(A, 5, label="-a")
