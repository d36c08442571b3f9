"""The large-matrix benchmark from end to end: a real search, with the interpreter for a GPU."""

import json
import time
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx import search
from autoptx.measure import cublas
from autoptx.search.workers import machine
from benchmarks import cases, cusparselt, large, large_duel
from benchmarks.large_cases import LargeMatrix, summarise
from tests.benchmarks.fake_driver import FakeCublas, FakeCusparselt, FakeDriver
from tests.search.interpreted import PARTS


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    driver = FakeDriver(monkeypatch, lambda ptx: 2e-4)
    monkeypatch.setattr(cublas, "_library", lambda: FakeCublas(driver, 3e-4))
    structured = FakeCusparselt(driver, 1e-4)
    monkeypatch.setattr(cusparselt, "_library", lambda: structured)
    monkeypatch.setattr(machine, "usable_cores", lambda: 1)
    monkeypatch.setattr(search, "tune_jobs", partial(search.tune_jobs, parts=PARTS))
    monkeypatch.setattr(cases, "STREAMING_BYTES", 256 * 8 * 11)
    monkeypatch.setattr(large_duel, "warm_up", lambda *_: None)

    def invoke(options):
        result = CliRunner().invoke(large.main, options, catch_exceptions=False)
        return result, list(map(json.loads, (tmp_path / "large.jsonl").read_text().splitlines()))

    return invoke


def test_winners_are_timed_beside_the_best_library(run, tmp_path):
    result, records = run("--shapes 3x8 --kinds f64,2:4 --sizes 1,streaming --trials t")
    assert result.exit_code == 0, result.output
    assert [(r["kind"], r["n"], r["library"], round(r["speedup"], 3)) for r in records] == [
        ("f64", 1, "cuBLAS", 1.5),
        ("f64", 256, "cuBLAS", 1.5),
        ("2:4", 1, "cuBLAS", 1.5),
        ("2:4", 1024, "cuSPARSELt", 0.5),
    ]
    assert "cuSPARSELt" in records[2]["left_out"]
    summary = result.output.split("\n\n")[1]
    assert "n = 1 and 16: mean 1.50x (target 1.3x), worst 1.50x (target 0.9x)" in summary
    assert summary.count(": met") == 2 and summary.count("NOT MET") == 1
    assert f"0.50x ({records[3]['winner']}," in summary
    searches = list(map(json.loads, (tmp_path / "t").read_text().splitlines()))
    assert [{trial["status"] for trial in each["trials"]} for each in searches] == [{"ok"}] * 2


def test_the_deadline_stops_a_search_that_is_silent(run, monkeypatch):
    monkeypatch.setattr(search, "tune_jobs", lambda *_, **__: time.sleep(600))
    result, (record,) = run("--shapes 3x8 --kinds f64 --sizes 16 --deadline 0")
    assert (result.exit_code, record["error"]) == (1, "the deadline came first")


def test_a_target_is_not_met_while_a_case_is_missing():
    case = {"shape": "8x8", "kind": "f32", "layout": "row", "size": "streaming", "n": 9}
    fast = {"winner": "w", "autoptx_us": 1, "library": "l", "library_us": 3, "speedup": 3}
    assert next(summarise([case | fast])).endswith(": met")
    assert next(summarise([case | fast, case | {"error": "it hung"}])).endswith("NOT MET")


@pytest.mark.parametrize(("kind", "cell"), [("2:4", 4), ("1:2", 2)])
def test_a_structured_matrix_is_half_full_in_every_cell(kind, cell):
    a = LargeMatrix(20, 64, kind, "row").problem.a.dense()
    assert (np.count_nonzero(a.reshape(20, -1, cell), axis=2) == cell // 2).all()
