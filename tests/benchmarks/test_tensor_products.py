"""The tensor-product benchmark from end to end, with the interpreter for a GPU."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx import search
from autoptx.plan.factored import Factored
from autoptx.search.workers import machine
from benchmarks import cases, tensor_products
from benchmarks.tensor_cases import list_cases, summarise
from benchmarks.tensor_operators import tensor_operator
from tests.benchmarks.fake_driver import FakeDriver
from tests.search.interpreted import PARTS


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    np.save("small.npy", tensor_operator("interp", 2, 2))
    FakeDriver(monkeypatch, lambda ptx: 1e-4 if "factored-inout" in ptx else 2e-4)
    monkeypatch.setattr(machine, "usable_cores", lambda: 1)
    monkeypatch.setattr(search, "tune_jobs", partial(search.tune_jobs, parts=PARTS))
    monkeypatch.setattr(search, "Job", partial(search.Job, algorithms=(Factored(),)))
    monkeypatch.setattr(cases, "STREAMING_BYTES", 256 * 8 * 13)
    monkeypatch.setattr(tensor_products, "warm_up", lambda *_: None)
    monkeypatch.setattr(tensor_products, "copy_rate", lambda _: 256 * 8 * 13 / 0.9e-4)
    monkeypatch.setattr(tensor_products, "ProcessPoolExecutor", lambda **_: ThreadPoolExecutor(1))
    monkeypatch.setattr(tensor_products, "assemble_with_any", lambda *_: None)

    def invoke(*options):
        arguments = ["small.npy", "--only", "small.npy f64 col", *options]
        result = CliRunner().invoke(tensor_products.main, arguments, catch_exceptions=False)
        return result, json.loads((tmp_path / "tensor-products.jsonl").read_text())

    return invoke


def test_the_winner_is_held_against_the_floor(run):
    result, record = run()
    assert result.exit_code == 0, result.output
    assert record["share"] == pytest.approx(90 / record["autoptx_us"])
    assert list(record["kernels_us"]) == [record["winner"]]


def test_a_survey_times_every_factored_candidate(run):
    result, record = run("--survey")
    assert record["winner"].startswith("factored-inout") and len(record["kernels_us"]) == 14
    assert "mean 0.90 of the floor (target 0.87), worst 0.90" in result.output


def test_past_the_deadline_a_case_is_recorded_as_missing(run):
    result, record = run("--survey", "--deadline", "0")
    assert (result.exit_code, record["error"]) == (1, "the deadline came first")


def test_the_target_is_not_met_while_a_case_is_missing_or_slow():
    fast = {"case": "c", "winner": "w", "autoptx_us": 1, "share": 0.99}
    assert next(summarise([fast])).endswith(": met")
    assert next(summarise([fast, {"case": "d", "error": "it hung"}])).endswith("NOT MET")
    assert next(summarise([fast] * 9 + [fast | {"share": 0.6}])).endswith("NOT MET")


def test_the_full_list_has_each_kind_in_each_type_and_layout():
    full = list_cases(True, [])
    assert len(list_cases(False, [])) == 12 and 50 <= len(full) <= 60
    kinds = {(each.operator.rpartition("-")[0], each.dtype, each.layout) for each in full}
    assert len(kinds) == 4 * 4 + 2
