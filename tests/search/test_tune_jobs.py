"""Whole searches in real processes, on scripted parts."""

import os
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from autoptx.assembler import ptxas
from autoptx.cache.store import Store
from autoptx.config import read_config
from autoptx.options import make_problem
from autoptx.problem.results import Breadth, Status
from autoptx.search import Finished, Notice, Progress, Started, tune_jobs
from autoptx.search.workers import machine
from tests.search.scripted import BROKEN_DEVICE, LARGEST_N, MODELS, PARTS, make_job

ROOT = Path(__file__).parents[2]


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)

    def run(*jobs, **options):
        run.events = []
        outcomes = tune_jobs(
            jobs, cache=run.cache, parts=PARTS, on_event=run.events.append, **options
        )
        run.notices = [event for event in run.events if isinstance(event, Notice)]
        return outcomes

    run.cache = tmp_path / "cache.sqlite"
    return run


def stored(cache, job, gpu=MODELS[0]):
    entries = Store(cache).winners(job.problem, gpu, job.align, ((1, 10**12),))
    return [(entry.n_low, entry.n_high, entry.candidate) for entry in entries]


def set_limit(monkeypatch, name, value):
    monkeypatch.setitem(read_config("search")["limits"], name, value)


def test_winners_cover_the_range_and_only_what_is_missing_is_tuned_again(tune):
    job = make_job(n="1..1e6")
    (outcome,) = tune(job)
    assert stored(tune.cache, job) == [(1, 7808, "small"), (7809, 10**6, "large")]
    assert [type(event) for event in tune.events[:2]] == [Started, Progress]
    assert tune.events[-1] == Finished(0, outcome)
    assert {trial.status for trial in outcome.tuning.trials} == {Status.OK, Status.CUT_SHORT}

    assert tune(job)[0].cached
    assert [type(event) for event in tune.events] == [Finished]

    wider, compared = tune(make_job(n="1..1e8"), make_job(n="100,1e6", compare=True))
    assert [(w.n_low, w.n_high, w.timed_n, w.shrunk) for w in wider.tuning.winners] == [
        (10**6 + 1, LARGEST_N, LARGEST_N, False),
        (LARGEST_N + 1, 10**8, LARGEST_N, True),
    ]
    assert "does not fit" in tune.notices[0].message
    assert compared.cached
    times = {each.n: 1e6 * each.winner_seconds for each in compared.comparisons}
    assert times == pytest.approx({100: 2.1, 10**6: 256})


@pytest.mark.slow
def test_libraries_are_timed_in_a_search_unless_that_is_turned_off(tune, monkeypatch):
    monkeypatch.setenv("SCRIPTED_LIBRARY", "installed")
    default, off = tune(make_job(1, "100,1e6"), make_job(2, compare=False))
    found = [(b.n, b.library, b.seconds, b.winner_seconds) for b in default.tuning.baselines]
    assert found == [
        (100, "cuBLAS", pytest.approx(1e-4), pytest.approx(2.1e-6)),
        (10**6, "cuBLAS", pytest.approx(1), pytest.approx(256e-6)),
    ]
    assert not (default.comparisons or off.tuning.baselines)

    monkeypatch.setenv("SCRIPTED_LIBRARY", "crashes")
    (outcome,) = tune(make_job(3))
    assert outcome.tuning.winners and not (outcome.tuning.baselines or tune.notices)


def test_a_job_that_is_not_stored_leaves_the_cache_alone(tune):
    (outcome,) = tune(make_job(store=False))
    (winner,) = outcome.tuning.winners
    assert (winner.cubin, winner.kernel.ptx) == (b"small", "")
    assert not tune.cache.exists()


def test_a_large_matrix_is_searched_where_it_fills_the_card_and_confirmed_at_the_top(tune):
    problem, families = make_problem(np.ones((2048, 1024))), ("wrong-when-large", "large", "slow")
    (outcome,) = tune(replace(make_job(n="1e4..1e6", families=families), problem=problem))
    assert tune.events[0].sizes == (15616, 62496)
    above = [(t.candidate, t.n, t.status) for t in outcome.tuning.trials if t.n > 62496]
    assert above == [("wrong-when-large", 10**6, Status.WRONG), ("large", 10**6, Status.OK)]
    (winner,) = outcome.tuning.winners
    assert (winner.n_low, winner.n_high, winner.timed_n) == (10**4, 10**6, 10**6)
    assert (winner.seconds, winner.shrunk) == (pytest.approx(256e-6), False)


@pytest.mark.slow
def test_timeouts_at_the_top_leave_the_sizes_that_were_verified(tune):
    def large_job(number, *families):
        problem = make_problem(np.full((2048, 1024), number))
        return replace(make_job(n="1e4..1e5,1e7", families=families), problem=problem)

    one, every, bounded = tune(
        large_job(1, "times-out", "large"),
        large_job(2, "times-out", "times-out-too", "times-out-as-well"),
        large_job(3, "bounded"),
    )
    assert stored(tune.cache, one.job) == [(10**4, 10**5, "large"), (10**7, 10**7, "large")]
    assert [span[:2] for span in stored(tune.cache, every.job)] == [(10**4, 10**5)]
    assert "no kernel works at n = 10000000 (2 hang" in str(every.error)
    assert not (one.error or bounded.error)
    timed = [(w.n_high, w.timed_n, w.shrunk) for w in bounded.tuning.winners]
    assert timed == [(10**5, 10**5, False), (10**7, 10**5, True)]


def test_a_winner_that_is_wrong_on_a_tail_gives_way_at_every_size(tune):
    job = make_job(n="100,1e6", families=("wrong-on-a-tail", "small", "large"))
    (outcome,) = tune(job)
    assert stored(tune.cache, job) == [(100, 100, "small"), (10**6, 10**6, "large")]
    assert [trial.candidate for trial in outcome.wrong] == ["wrong-on-a-tail"]


@pytest.mark.slow
def test_each_failure_costs_one_candidate_and_has_a_name(tune, monkeypatch):
    set_limit(monkeypatch, "hang_seconds", 2)
    expected = {
        "hangs": Status.HANG,
        "faults": Status.FAULT,
        "crashes": Status.FAULT,
        "wrong": Status.WRONG,
        "inaccurate": Status.INACCURATE,
        "faults-late": Status.FAULT,
        "faults-on-a-tail": Status.FAULT,
        "too-big": Status.LAUNCH_FAILED,
        "limited": Status.LAUNCH_FAILED,
        "no-memory": Status.OUT_OF_MEMORY,
        "refused": Status.ASSEMBLER_FAILED,
        "generator-bug": Status.ASSEMBLER_FAILED,
        "assembler-crash": Status.ASSEMBLER_FAILED,
        "assembler-oom": Status.OUT_OF_MEMORY,
        "small": Status.OK,
    }
    job = make_job(families=tuple(expected))
    (outcome,) = tune(job)
    store = Store(tune.cache)
    assert {trial.candidate: trial.status for trial in store.trials(store.entries())} == expected
    assert stored(tune.cache, job) == [(1000, 1000, "small")]
    assert [trial.candidate for trial in outcome.wrong] == ["wrong"]
    assert [notice.message for notice in tune.notices if notice.alarm] == [
        "job 1: wrong gave a wrong answer and was dropped: C[0, 0] is wrong"
    ]


def test_an_inaccurate_kernel_is_tried_once_and_wins_nowhere(tune):
    job = make_job(n="1..1e6", families=("inaccurate", "large"))
    (outcome,) = tune(job)
    assert stored(tune.cache, job) == [(1, 10**6, "large")]
    assert [trial.candidate for trial in outcome.tuning.trials].count("inaccurate") == 1
    assert not tune.notices


def test_a_family_lost_to_an_old_assembler_is_reported_once(tune, monkeypatch):
    monkeypatch.setattr(ptxas, "_places", list)
    monkeypatch.setenv("SCRIPTED_DRIVER", "12020")
    assert not any(outcome.error for outcome in tune(make_job(1), make_job(2)))
    (notice,) = tune.notices
    assert "mma-sp family needs CUDA 12.5" in notice.message and "nvcc-cu12" in notice.message


def test_a_slow_assembly_is_given_up_once_another_kernel_works(tune, monkeypatch):
    set_limit(monkeypatch, "straggler_seconds", 0.1)
    set_limit(monkeypatch, "straggler_ratio", 0)
    (outcome,) = tune(make_job(families=("small", "endless")))
    statuses = {trial.candidate: trial.status for trial in outcome.tuning.trials}
    assert statuses == {"small": Status.OK, "endless": Status.ASSEMBLER_FAILED}


def test_no_build_is_awaited_that_cannot_repay_it(tune, monkeypatch):
    set_limit(monkeypatch, "straggler_seconds", 600)
    outcomes = tune(
        make_job(1, "1e6", families=("floor", "endless")),
        make_job(2, "1e6", families=("large", "endless-foreseen")),
    )
    tried = [[trial.candidate for trial in outcome.tuning.trials] for outcome in outcomes]
    assert tried == [["floor"], ["large"]]
    assert [outcome.tuning.breadth.budget_seconds for outcome in outcomes] == [None, None]


@pytest.mark.slow
def test_jobs_end_apart_from_one_another(tune):
    hopeless, twins, unsafe, single = tune(
        make_job(1, families=("wrong", "refused")),
        make_job(2, families=("fast", "fast-again")),
        make_job(4, "1..1e6", families=("wrong-when-large", "large")),
        make_job(5, "1e4..1e6,100", single_kernel=True),
    )
    assert "no kernel works at n = 1000" in str(hopeless.error)
    assert stored(tune.cache, hopeless.job) == []
    assert {trial.status for trial in twins.tuning.trials} == {Status.OK, Status.DUPLICATE}
    assert stored(tune.cache, unsafe.job) == [(1, 10**6, "large")]
    assert stored(tune.cache, single.job) == [(100, 100, "large"), (10**4, 10**6, "large")]

    # Alone, n = 50 would take another kernel than the n that were tuned before.
    tune(make_job(5, "50", single_kernel=True))
    assert {name for *_, name in stored(tune.cache, single.job)} == {"large"}


def test_a_budget_ends_the_search_with_a_winner_for_every_n(tune):
    options = {"n": "1..1e6", "families": ("large", "endless", "endless-too")}
    job = make_job(budget_seconds=0.001, **options)
    (outcome,) = tune(job)
    assert stored(tune.cache, job) == [(1, 10**6, "large")]
    assert outcome.tuning.breadth == Breadth(job.families, 0.001)
    assert tune(job)[0].cached
    unbounded = Breadth(job.families)
    assert Store(tune.cache).uncovered(job.problem, MODELS[0], 16, job.ranges, unbounded)


def test_a_budget_ends_planning_once_a_kernel_works(tune):
    job = make_job(budget_seconds=2, families=("plans-for-ever",))
    (outcome,) = tune(job)
    assert outcome.tuning.winners and outcome.tuning.breadth.budget_seconds == 2


def test_jobs_take_turns_if_the_worker_cannot_remember_them_all(tune, monkeypatch):
    monkeypatch.setattr("autoptx.search.local.KEPT_BYTES", 1)
    tune(make_job(1), make_job(2))
    indices = [event.index for event in tune.events if isinstance(event, Started | Progress)]
    assert len(list(groupby(indices))) == 2


def test_each_model_tunes_every_job_and_gpus_of_one_model_share_them(tune):
    jobs = [make_job(number) for number in (1, 2, 3)]
    outcomes = tune(*jobs, devices=[0, 1, 2, BROKEN_DEVICE])
    assert [(o.job, o.gpu) for o in outcomes] == [(job, gpu) for job in jobs for gpu in MODELS]
    assert all(stored(tune.cache, job, gpu) for job in jobs for gpu in MODELS)
    used = [{trial.detail for trial in outcome.tuning.trials} for outcome in outcomes[::2]]
    assert used == [{"device 0"}, {"device 2"}, {"device 0"}]
    assert sorted(notice.message for notice in tune.notices) == [
        "another process is using device 1 (Scripted B), which may spoil the timings",
        "it fell off the bus; its work goes to device 0 (Scripted A)",
    ]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def processes_with(mark):
    def has_mark(process):
        try:
            return mark.encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    return [process.name for process in Path("/proc").glob("[0-9]*") if has_mark(process)]


# It has no `if __name__` guard, as a user's script need not.
SCRIPT = """
import signal, sys
from autoptx.search import tune_jobs
from autoptx.search.workers import machine
from tests.search.scripted import PARTS, announce, make_job
signal.signal(signal.SIGINT, signal.default_int_handler)
machine.usable_cores = lambda: 2
jobs = [make_job(1), make_job(2, families=("hangs-announced", "endless-announced"))]
tune_jobs(jobs[:1], cache=sys.argv[1], parts=PARTS)
tune_jobs(jobs, cache=sys.argv[1], parts=PARTS)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
@pytest.mark.slow
def test_a_signal_keeps_finished_work_and_leaves_no_process(tune, tmp_path, ending):
    mark, script = uuid.uuid4().hex, tmp_path / "script.py"
    script.write_text(SCRIPT)
    environment = {"SCRIPTED_FOLDER": str(tmp_path), "MARK": mark, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, script, tune.cache]
    child = subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: (tmp_path / "hanging").exists() and (tmp_path / "assembling").exists())
        # The script, two builders and their server, an assembler, and the GPU's worker.
        assert len(processes_with(mark)) == 6
        child.send_signal(ending)
        assert child.wait(60) == -ending
    finally:
        child.kill()
    wait_until(lambda: not processes_with(mark))
    assert stored(tune.cache, make_job(1)) == [(1000, 1000, "small")]
    assert stored(tune.cache, make_job(2)) == []


@pytest.mark.slow
def test_an_interrupt_keeps_the_best_kernel_so_far_as_cut_short(tune):
    job = make_job(n="1..1e6", families=("large", "endless"))

    def interrupt(event):
        if isinstance(event, Progress):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune_jobs([job], cache=tune.cache, parts=PARTS, on_event=interrupt)
    assert stored(tune.cache, job) == [(1, 10**6, "large")]
    store = Store(tune.cache)
    assert store.entries()[0].breadth.budget_seconds > 0
    assert store.uncovered(job.problem, MODELS[0], 16, job.ranges, Breadth(job.families))

    tune(make_job(n="1..1e6"))
    finished = stored(tune.cache, job)
    with pytest.raises(KeyboardInterrupt):
        tune_jobs([replace(job, force=True)], cache=tune.cache, parts=PARTS, on_event=interrupt)
    assert stored(tune.cache, job) == finished != [(1, 10**6, "large")]


def test_an_interrupt_stores_a_result_that_has_just_come_in(tune, monkeypatch):
    save = Store.save

    def interrupted_once(*args):
        monkeypatch.setattr(Store, "save", save)
        raise KeyboardInterrupt

    monkeypatch.setattr(Store, "save", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        tune(make_job())
    assert tune(make_job())[0].cached
