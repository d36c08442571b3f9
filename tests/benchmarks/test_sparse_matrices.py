"""The sparse benchmark from end to end: a real search, with the interpreter for a GPU."""

import json
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx import search
from autoptx.measure import cublas
from autoptx.search.workers import machine
from benchmarks import cases, large_duel, sparse_matrices, sparse_patterns
from tests.benchmarks.fake_driver import FakeCublas, FakeDriver
from tests.search.interpreted import PARTS


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    driver = FakeDriver(monkeypatch, lambda ptx: 2e-4)
    monkeypatch.setattr(cublas, "_library", lambda: FakeCublas(driver, 3.5e-4))
    monkeypatch.setattr(machine, "usable_cores", lambda: 1)
    monkeypatch.setattr(search, "tune_jobs", partial(search.tune_jobs, parts=PARTS))
    monkeypatch.setattr(cases, "STREAMING_BYTES", 256 * 8 * 6)
    monkeypatch.setattr(large_duel, "warm_up", lambda *_: None)
    np.save("eye.npy", np.eye(3))

    def invoke(options):
        words = ["eye.npy", "--generated=", "--dtypes=f64", *options.split()]
        result = CliRunner().invoke(sparse_matrices.main, words, catch_exceptions=False)
        lines = (tmp_path / "sparse.jsonl").read_text().splitlines()
        return result, list(map(json.loads, lines))

    return invoke


def test_winners_are_timed_and_held_to_the_targets(run):
    result, records = run("--sizes 1,streaming --trials trials")
    assert result.exit_code == 0, result.output
    assert [(r["matrix"], r["n"], round(r["speedup"], 3)) for r in records] == [
        ("eye.npy", 1, 1.75),
        ("eye.npy", 256, 1.75),
    ]
    verdicts = [line.rpartition(": ")[2] for line in result.output.split("\n\n")[1].splitlines()]
    assert verdicts[:3] == ["NOT MET", "met", "met"]


def test_the_deadline_stops_the_search(run):
    result, (record,) = run("--sizes 16 --deadline 0")
    assert (result.exit_code, record["error"]) == (1, "the deadline came first")


def test_only_a_pattern_gets_random_values(tmp_path):
    for name, a in (("pattern", np.eye(3)), ("real", 2 * np.eye(3))):
        np.save(tmp_path / name, a)
    assert len(set(sparse_matrices.read_matrix(tmp_path / "pattern.npy").data)) == 3
    assert set(sparse_matrices.read_matrix(tmp_path / "real.npy").data) == {2}


def test_the_generated_patterns():
    lengths = np.diff(sparse_patterns.elasticity(3).indptr)
    assert (len(lengths), lengths.min(), lengths.max()) == (81, 24, 81)
    lengths = np.diff(sparse_patterns.power_law(2000).indptr)
    assert lengths.max() > 100 * np.median(lengths)
