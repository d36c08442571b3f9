"""What a solver is given for its products, on one rank and on several."""

import json
import os
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from autoptx import search
from autoptx.cache import tuning_rows
from autoptx.cache.store import Store
from autoptx.cli import main
from autoptx.pyfr import supplier
from autoptx.pyfr.supplier import Need, Supplier, Tally
from tests.cache.samples import A100, H100, A, make_tuning, operator, save
from tests.pyfr.processes import needs_mpiexec, python


def tune_on(gpu, cubin=None):
    """A stand-in for `tune_jobs`, whose winners are called "new"."""

    def tune_jobs(jobs, *, cache, devices, on_event):
        outcomes = []
        for index, job in enumerate(jobs):
            winners, dtype = {"new": job.ranges[0]}, job.problem.dtype.name
            tuning = make_tuning(job.problem.a, winners, gpu=gpu, cubin=cubin, dtype=dtype)
            Store(cache).save(tuning, job.label)
            outcomes.append(search.Outcome(job, gpu, tuning))
            on_event(search.Finished(index, outcomes[-1]))
        return outcomes

    return tune_jobs


@pytest.mark.parametrize(
    ("second", "apart"),
    [((64, 0.9e-6), True), ((64, 1.1e-6), False), ((80, 0.9e-6), False), (None, False)],
    ids=["faster", "slower", "timed at another n", "not tuned"],
)
def test_a_sum_stays_apart_if_its_terms_were_timed_faster(tmp_path, monkeypatch, second, apart):
    path, spool = tmp_path / "cache.sqlite", tmp_path / "misses"
    monkeypatch.setattr(supplier, "list_gpus", lambda: [H100])
    whole = Need("sum", A, 64, {"b_rows": (2, 2)})
    terms = Need("first", A[:, :2], 64, {}), Need("second", A[:, 2:], 64, {"beta": 1})
    for need, timing in zip((whole, *terms), [(64, 2e-6), (64, 1e-6), second], strict=True):
        if timing:
            tuning = make_tuning(need.a, {"only": (1, timing[0])}, **need.options)
            Store(path).save(
                replace(tuning, winners=(replace(*tuning.winners, seconds=timing[1]),))
            )

    source = Supplier(path, print, spool=spool)
    source.settle([whole], 0)
    assert source.is_faster_apart(whole, terms) == apart
    assert source.tally == Tally(hits=1) and not spool.exists()


@pytest.fixture
def inaccurate_cache(tmp_path, monkeypatch):
    path = tmp_path / "cache.sqlite"
    old = make_tuning(dtype="f32")
    (winner,) = old.winners
    winner = replace(winner, kernel=replace(winner.kernel, arithmetic="3xtf32"))
    with monkeypatch.context() as patch:
        patch.setattr(tuning_rows, "GENERATOR", 1)
        Store(path).save(replace(old, winners=(winner,)))
    return path


def test_doctor_warns_of_an_inaccurate_kernel(inaccurate_cache):
    result = CliRunner().invoke(main, ["doctor", "--cache", str(inaccurate_cache)])
    assert "less accurate than FP32" in result.output


@pytest.mark.parametrize("record", [False, True])
def test_an_inaccurate_kernel_is_a_miss(inaccurate_cache, tmp_path, monkeypatch, record):
    path, spool = inaccurate_cache, tmp_path / "misses"
    monkeypatch.setattr(supplier, "list_gpus", lambda: [H100])
    monkeypatch.setattr(search, "tune_jobs", tune_on(H100))

    need = Need("M0", A, 64, {"dtype": "f32"})
    source = Supplier(path, print, budget=1, spool=spool if record else None)
    source.settle([need], 0)
    if record:
        assert need.kernel is None and source.tally == Tally(misses=1, fallbacks=1)
        assert [json.loads(file.read_text())["n"] for file in spool.glob("*.json")] == [64]
    else:
        assert need.kernel.candidate == "new" and source.tally == Tally(misses=1, tuned=1)


def run_one_of_three_ranks(path):
    """The ranks differ in GPU, n and misses. A result is too large for MPI to buffer."""
    from mpi4py import MPI

    world, opened = MPI.COMM_WORLD, set()
    sys.addaudithook(lambda event, args: event == "sqlite3.connect" and opened.add(str(args[0])))
    gpu = A100 if world.rank == 2 else H100
    supplier.list_gpus, search.tune_jobs = lambda: [gpu], tune_on(gpu, os.urandom(1 << 20))
    source = Supplier(path, print, budget=1)
    source.join(world)

    def settle(label, a, n):
        source.settle([need := Need(label, a, n, {})], 0)
        return need.kernel.candidate

    assert settle("stored", A, 10 + world.rank) == ("new" if gpu == A100 else "only")
    if world.rank == 1:
        assert settle("mid-run", operator(1), 500) == "new"
    world.barrier()  # the solver's own traffic, while results are still on their way
    while world.rank == 0 and len(Store(path).entries()) < 3:
        source.store_arrivals()
    world.barrier()
    if world.rank == 2:
        settle("last step", operator(2), 700)
    source.leave()
    assert any(path in name for name in opened) == (world.rank == 0)


@needs_mpiexec
def test_only_the_first_rank_opens_the_cache_and_it_stores_every_result(tmp_path):
    path = tmp_path / "shared.sqlite"
    save(path, label="stored")
    script = f"import sys, {__name__} as tests; tests.run_one_of_three_ranks(sys.argv[1])"
    python(tmp_path, "-c", script, path, ranks=3)
    assert {(entry.label, entry.gpu, entry.n_range) for entry in Store(path).entries()} == {
        ("stored", H100, (1, 10**6)),
        ("stored", A100, (12, 12)),
        ("mid-run", H100, (500, 500)),
        ("last step", A100, (700, 700)),
    }
