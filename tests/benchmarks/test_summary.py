import csv
import json
import re
from statistics import geometric_mean
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks.records import append_record, read_records, speed_up
from benchmarks.sets import SETS
from benchmarks.summary import summary
from tests.cache.samples import ROOT


def record(matrix, ours, peer, group="f64", **fields):
    return {
        **{"set": "pyfr", "group": group, "case": f"{matrix} row streaming", "hard": None},
        **{"gpu": "A card", "floor_us": 100, "autoptx_us": ours, "autoptx_dependent_us": None},
        "peers": {"GiMMiK": {"us": peer}, "cuBLAS": {"us": 1000}},
        "left_out": {},
    } | fields


@pytest.fixture
def results(tmp_path):
    path = tmp_path / "results.jsonl"
    append_record(path, record("hard", 999, 999, error="an earlier try"))
    append_record(path, record("hard", 100, 400))
    append_record(path, record("lost|$x$", 400, 100))
    append_record(path, record("other", 125, 1000, "$y$", hard=False, autoptx_dependent_us=100))
    return path


def test_tables(results):
    lines = CliRunner().invoke(summary, [str(results)]).output.splitlines()
    assert lines[4:8] == [
        "| f64 | 2 | 1.000x | 0.250x | 0.500 | 0.250 | 0.500 |  |",
        "| its hard cases | 1 | 4.000x | 4.000x | 1.000 | 1.000 | 0.250 |  |",
        "| $y$ | 1 | 8.000x | 8.000x | 0.800 | 0.800 | 0.100 | 1.250x |",
        "| All | 3 | 2.000x | 0.250x | 0.585 | 0.250 | 0.292 | 1.250x (1 cases) |",
    ]
    assert lines[-1] == r"| lost\|$x$ row streaming | 0.250x | 400.00 | 100.00 | GiMMiK |"


def test_the_picture_names_every_group(results, tmp_path):
    pytest.importorskip("matplotlib")
    CliRunner().invoke(summary, [str(results), "--plot", str(tmp_path / "plot.svg")])
    texts = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {"f64", "$y$", "PyFR's operators"} <= texts


def test_a_line_cut_short_loses_no_other(results):
    results.write_text(results.read_text()[:-30])
    append_record(results, record("later", 1, 1))
    assert [case.split()[0] for _, case in read_records([results])] == ["hard", "lost|$x$", "later"]


def test_the_readmes_table_sums_up_all_the_kept_records():
    kinds = {}
    for one in read_records(ROOT / f"benchmarks/results/{x}.jsonl" for x in SETS).values():
        has_own_row = one["set"] == "pyfr" and one["group"] in ("f64", "f32")
        kinds.setdefault(one["group" if has_own_row else "set"], []).append(speed_up(one))
    expected = [
        (str(len(values)), f"{geometric_mean(values):.2f}", f"{min(values):.2f}")
        for values in kinds.values()
    ]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"\| (\d+) \| ([\d.]+)x \| ([\d.]+)x \|", readme)) == sorted(expected)


def test_the_readmes_whole_programs_agree_with_their_records():
    results = ROOT / "benchmarks/results"
    steps = map(json.loads, (results / "pyfr-steps.jsonl").read_text().splitlines())
    large = [each["stock"]["step_ms"] / each["fused"]["step_ms"] for each in steps][:4]
    on_largest_mesh = {}
    for row in csv.DictReader((results / "solvers.csv").read_text().splitlines()):
        peer = min(float(row["compiled_us"]), float(row["stacked_us"]))
        on_largest_mesh.setdefault(row["program"], peer / float(row["autoptx_us"]))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert f"| {min(large):.2f}x to {max(large):.2f}x |" in readme
    assert "| {bp3:.2f}x and {bp5:.2f}x |".format(**on_largest_mesh) in readme
    assert f"| {on_largest_mesh['acoustics']:.2f}x |" in readme
