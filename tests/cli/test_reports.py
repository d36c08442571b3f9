import json
import os
import re
import shutil
import struct
import zlib
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from autoptx.report.sparsity import ascii_picture, braille_picture, png_picture
from autoptx.text import format_seconds, printable
from tests.cli.conftest import MATRICES, run

AWKWARD_NAMES = [
    "[red]a[bold].mtx",
    "a'\"<script>&amp;${1}{x}:smile:.mtx",
    "line\nbreak\x1b[31m.mtx",
    os.fsdecode(b"caf\xe9.mtx"),
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_inspect_gives_one_hash_for_every_format():
    np.save("m0.npy", MATRICES["m0.mtx"])
    facts = json.loads(run("inspect m0.mtx --json").stdout)
    assert (facts["shape"], facts["nnz"]) == ([2, 3], 3)
    text = run("inspect m0.npy").stdout
    assert facts["hash"] in text and "#.#\n.#.\n" in text


def test_pictures_show_a_lone_nonzero_in_the_last_corner():
    a = np.zeros((1001, 2001))
    a[-1, -1] = 1e-300
    lines, _ = ascii_picture(a)
    assert "".join(lines).lstrip(".") == ":" and len(lines[0]) <= 64
    lines, _ = braille_picture(a)
    # 63 x 126 dots: the third dot down, on the right of the last character.
    assert "".join(line.strip("│") for line in lines[1:-1]).lstrip("\u2800") == "\u2820"
    png = png_picture(a)
    assert struct.unpack(">II", png[16:24]) == (501, 251)
    pixels = zlib.decompressobj().decompress(png.partition(b"IDAT")[2])
    assert len(pixels) == 251 * 502 and pixels.lstrip(b"\0") == b"\xff"


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(2e-6, "2.00 us"), (130.2e-6, "130 us"), (999.7e-6, "1.00 ms"), (12.34, "12.3 s")],
)
def test_times(seconds, text):
    assert format_seconds(seconds) == text


def test_report_plots_the_best_trial_of_each_family(search):
    run("tune m0.mtx m6.mtx --n 10,1000")
    (problem,) = json.loads(run("report m6.mtx --json").stdout)["problems"]
    assert problem["efficiency"] == {
        "scalar": [[10, 0.5], [1000, 0.5]],
        "mma": [[10, 0.25], [1000, 0.25]],
    }
    assert problem["trials"] == {"ok": 4, "cut-short": 2, "fault": 2}
    run("report -o report.html")
    page = Page(Path("report.html").read_text())
    curves = [attributes["points"] for tag, attributes in page.tags if tag == "polyline"]
    assert curves == 2 * ["62.0,124.0 600.0,124.0", "62.0,180.0 600.0,180.0"]
    links = [
        value for _, tag in page.tags for name, value in tag.items() if name in ("src", "href")
    ]
    assert len(links) == 4 and all(link.startswith(("data:", "#")) for link in links)


def test_report_of_nothing_is_a_miss():
    assert "autoptx tune" in run("report -o report.html", status=3).stderr
    assert not Path("report.html").exists()


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=["markup", "html", "control", "latin-1"])
def test_file_name_stays_text(search, name):
    shutil.copy("m0.mtx", name)
    shown = printable(name)
    assert not re.search("[\n\x1b\udce9]", shown)
    tuning = run("tune", name)
    assert tuning.stdout.startswith(shown) and tuning.stderr.startswith(shown)
    assert run("inspect", name).stdout.startswith(shown)
    page = Page(run("report").stdout)
    assert shown in page.text and "script" not in dict(page.tags)
    assert "\x1b" not in run("inspect", f"absent-{name}", status=2).stderr


def test_doctor_reports_a_foreign_cache_and_leaves_it_alone():
    def cache_check():
        return json.loads(run("doctor --json").stdout)["checks"][-1]

    assert cache_check()["status"] == "ok" and not Path("cache.sqlite").exists()
    Path("cache.sqlite").write_text("my thesis" * 100)
    check = cache_check()
    assert check["status"] == "problem" and check["advice"] in run("doctor").stdout
    assert Path("cache.sqlite").read_text() == "my thesis" * 100


def test_a_large_sparse_matrix_is_drawn_as_its_dense_form_is(search):
    a = scipy.sparse.random_array((300, 5001), density=0.001, format="csr", random_state=0)
    for picture in (ascii_picture, braille_picture, png_picture):
        assert picture(a) == picture(a.toarray())
    scipy.sparse.save_npz("huge.npz", scipy.sparse.eye_array(10**6, k=1, format="csr"))
    facts = json.loads(run("inspect huge.npz --json").stdout)
    assert (facts["nnz"], facts["empty_rows"], facts["empty_columns"]) == (10**6 - 1, 1, 1)
    assert "1000000 x 1000000" in run("inspect huge.npz").stdout
    run("tune huge.npz")
    assert "999,999 nonzeros" in Page(run("report").stdout).text


def test_inspect_shows_factors_and_candidates_explains_a_near_miss():
    factor = np.random.default_rng(0).normal(size=(6, 5))
    a = np.kron(np.kron(factor, factor), factor)
    np.save("exact.npy", a)
    np.savetxt("printed.txt", a, "%.7e")
    exact, printed, plain = (
        json.loads(run(f"inspect {name} --json").stdout)["factors"]
        for name in ("exact.npy", "printed.txt", "m0.mtx")
    )
    assert (exact["dtypes"], printed["dtypes"], plain) == (["f64", "f32"], ["f32"], None)
    assert re.search(r"factors .*6 ?x ?5.*6 ?x ?5", run("inspect exact.npy").stdout)
    assert printed["near_miss"] in run("inspect printed.txt").stdout
    listed = run("candidates printed.txt --target sm_90 --family mma-sp").stdout
    assert f"No factored: {printed['near_miss']}" in listed
