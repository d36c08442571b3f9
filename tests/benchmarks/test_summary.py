from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks import summary
from benchmarks.records import append_record, read_records


def record(matrix, ours, peer, **fields):
    return {
        **{"matrix": matrix, "dtype": "f64", "beta": 0.0, "layout": "row", "odd_pitch": False},
        **{"n": 1024, "streaming": True, "hard": None, "gpu": "A card", "floor_us": 100},
        **{"autoptx_us": ours, "autoptx_dependent_us": None},
        "peers": {"gimmik": {"us": peer}, "cublas": {"us": 1000}},
    } | fields


@pytest.fixture
def results(tmp_path):
    path = tmp_path / "results.jsonl"
    append_record(path, record("hard", 999, 999, error="an earlier try"))
    append_record(path, record("hard", 100, 400))
    append_record(path, record("lost|$x$", 400, 100))
    append_record(path, record("hard", 125, 400, odd_pitch=True, hard=False))
    return path


def test_tables(results):
    lines = CliRunner().invoke(summary.main, [str(results)]).output.splitlines()
    assert "| f64, streaming | 2 | 0.500 | 0.500 | 0.100 | 1.000x | 0.250x |  |  |" in lines
    assert "| its hard cases | 1 | 1.000 | 0.250 | 0.100 | 4.000x | 4.000x |  |  |" in lines
    [odd] = [line for line in lines if "odd pitch" in line]
    assert odd.endswith("| 0.800 |")
    assert lines[-1] == r"| f64, streaming | lost\|$x$ | 400.00 | 100.00 | GiMMiK | 300.0% |"


def test_plot_names_every_operator(results, tmp_path):
    pytest.importorskip("matplotlib")
    CliRunner().invoke(summary.main, [str(results), "--plot", str(tmp_path / "plot.svg")])
    texts = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {"hard", "lost|$x$", "GiMMiK", "autoptx"} <= texts


def test_line_cut_short_loses_no_other(results):
    results.write_text(results.read_text()[:-30])
    append_record(results, record("later", 1, 1))
    assert [key[0] for key in read_records([results])] == ["hard", "lost|$x$", "later"]
