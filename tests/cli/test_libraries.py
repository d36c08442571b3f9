"""What the commands say about NVIDIA's libraries, and about the card's limits."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest

import autoptx
from autoptx.cache.store import Store
from autoptx.options import make_problem
from autoptx.problem.results import Baseline
from autoptx.report.progress import show_progress
from autoptx.search import Finished, Job, Outcome, Progress, Started
from tests.cache.samples import make_tuning
from tests.cli.conftest import GPU, MATRICES, run
from tests.cli.test_reports import Page


def test_every_table_says_where_a_library_is_faster(search):
    search.baselines = Baseline(10, "cuBLAS", 2e-6, 3e-6), Baseline(1000, "cuBLAS", 8e-6, 2e-6)
    for command in ("tune m0.mtx --n 1..1000", "tune m0.mtx --n 500", "cache list", "cache show"):
        text = run(command).stdout
        assert "4.00x cuBLAS" in text and "cuBLAS is faster at n = 10 (1.50x)." in text
    assert "3.00 us  cuBLAS   2.00 us     0.67x" in text
    page = Page(run("report").stdout)
    assert "4.00x cuBLAS" in page.text and ("g", {"class": "library"}) in page.tags
    (entry,) = json.loads(run("cache list --json").stdout)["entries"]
    assert entry["baseline"] == entry["baselines"][1]
    assert (entry["baseline"]["n"], entry["baseline"]["speedup"]) == (1000, 4)


@pytest.mark.parametrize(
    ("arithmetic", "limit", "shown"),
    [("ieee", "arithmetic", ["TFLOP/s", "of peak", "29.6", "50%"]), ("factored", "memory", [])],
)
def test_a_large_dense_product_is_measured_against_the_peak(arithmetic, limit, shown):
    """132 SMs that each do 128 multiply-adds a clock, at 1.75 GHz, make 59.1 TFLOP/s."""
    tuning = make_tuning(np.ones((512, 512)))
    (winner,) = tuning.winners
    seconds = 2 * 512**2 * winner.timed_n / 29.568e12
    winner = replace(winner, seconds=seconds, kernel=replace(winner.kernel, arithmetic=arithmetic))
    Store().save(replace(tuning, winners=(winner,)))
    assert json.loads(run("cache list --json").stdout)["entries"][0]["limit"] == limit
    for text in (run("cache list").stdout, Page(run("report").stdout).text):
        assert all(word in text for word in shown)
        assert ("of floor" in text) == (limit == "memory")


@pytest.mark.parametrize(
    ("words", "a"),
    [
        ("m0.mtx --dtype f32 --beta 1 --allow-atomics --align 8", MATRICES["m0.mtx"]),
        (
            'm460.mtx m6.mtx --fuse sum --alpha runtime --cache "it\'s.sqlite"',
            np.hstack([MATRICES["m460.mtx"], MATRICES["m6.mtx"]]),
        ),
    ],
)
def test_the_lines_of_the_report_work_when_copied(search, words, a):
    run(f"tune {words}")
    cache = "".join(words.partition("--cache")[1:])
    (problem,) = json.loads(run(f"report --json {cache}").stdout)["problems"]
    assert run(problem["emit"].removeprefix("autoptx")).stdout == "// ptx\n"
    exec(problem["find"], names := {"autoptx": autoptx, "a": a})
    assert names["kernel"].in_range
    page = Page(run(f"report {cache}").stdout)
    assert problem["emit"] in page.text and problem["find"] in page.text


def test_piped_output_shows_that_a_long_search_goes_on(search, monkeypatch):
    monkeypatch.setattr("autoptx.report.progress.REMINDER_SECONDS", 0.01)

    def slow_start(job, on_event):
        for event in (Started(0, job, GPU, (1,)), Progress(0, 1, 4, 4096)):
            on_event(event)
            time.sleep(0.3)

    search.before_job = slow_start
    result = run("tune m0.mtx")
    assert "m0.mtx is being planned" in result.stderr
    assert "m0.mtx is at 25%, n = 4,096" in result.stderr and "after" not in result.stdout


def test_piped_output_does_not_say_starting_while_a_result_is_stored(capsys, monkeypatch):
    monkeypatch.setattr("autoptx.report.progress.REMINDER_SECONDS", 0.01)
    with show_progress(1, lambda outcome: time.sleep(0.3)) as on_event:
        time.sleep(0.3)
        on_event(Finished(0, Outcome(Job(make_problem([[1.0]]), ((1, 1),)), None)))
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].endswith("starting") and lines[-1].endswith("1 of 1 searches ended")
