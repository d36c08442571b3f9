"""A real Dask cluster on this machine, whose workers replay recorded trials."""

import os
import socket
import subprocess
import sys
import threading

import pytest

from autoptx.errors import UsageError
from autoptx.search import tune_jobs
from tests.search.scripted import MODELS, PARTS, make_job, recording
from tests.search.test_tune_jobs import ROOT, processes_with, stored, wait_until

distributed = pytest.importorskip("distributed")

WORKER = """
import asyncio, sys
from distributed import Worker
from autoptx.search.workers import machine
machine.usable_cores = lambda: 1
async def serve():
    options = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", local_directory=sys.argv[2])
    async with Worker(sys.argv[1], nthreads=1, **options) as worker:
        await worker.finished()
asyncio.run(serve())
"""


@pytest.fixture
def cluster(tmp_path):
    """Starts a worker for each model, and gives the address, the processes and their folders."""
    workers, folders = [], []

    def start(*models):
        for number, model in enumerate(models):
            folders.append(tmp_path / f"worker-{number}")
            folders[-1].mkdir()
            environment = {"SCRIPTED_FOLDER": str(folders[-1]), "SCRIPTED_MODEL": str(model)}
            command = [sys.executable, "-c", WORKER, local.scheduler_address, folders[-1]]
            workers.append(subprocess.Popen(command, cwd=ROOT, env=os.environ | environment))
        wait_until(lambda: len(local.scheduler.workers) == len(models))
        return local.scheduler_address, workers, folders

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **options) as local:
        yield start
        for worker in workers:
            worker.kill()
            worker.wait()


def recorded_job(number):
    """A job over a recording's first candidates, and the fastest of them."""
    n = recording().sizes[-1]
    times = recording().times_at(n)
    names = list(times)[number : number + 10]
    return make_job(number, n, families=tuple(names)), min(times[name] for name in names)


def test_a_worker_is_killed_and_nothing_is_lost(cluster, tmp_path):
    address, workers, folders = cluster(0, 0)
    jobs, fastest = zip(*map(recorded_job, range(1, 6)), strict=True)
    doomed = make_job(9, families=("hangs-announced",))
    killed = []

    def kill_the_worker_that_hangs():
        wait_until(lambda: any((folder / "hanging").exists() for folder in folders))
        killed.append(next(i for i, folder in enumerate(folders) if (folder / "hanging").exists()))
        (folders[1 - killed[0]] / "hanging").touch()  # so that the other one gets through
        workers[killed[0]].kill()

    killer = threading.Thread(target=kill_the_worker_that_hangs)
    killer.start()
    cache = tmp_path / "cache.sqlite"
    outcomes = tune_jobs(
        [*jobs[:2], doomed, *jobs[2:]], cache=cache, scheduler=address, parts=PARTS
    )
    killer.join()

    assert workers[killed[0]].wait(60) == -9
    assert [outcome.error for outcome in outcomes] == [None] * 6
    assert all(stored(cache, job) for job in (*jobs, doomed))
    times = [1e6 * o.tuning.winners[0].seconds for o in outcomes if o.job is not doomed]
    assert times == pytest.approx(fastest)
    wait_until(lambda: not processes_with(str(folders[killed[0]])))


def test_results_are_keyed_by_the_gpu_of_the_worker(cluster, tmp_path):
    address, *_ = cluster(0, 1)
    job, cache = make_job(), tmp_path / "cache.sqlite"
    outcomes = tune_jobs([job], cache=cache, scheduler=address, parts=PARTS)
    assert sorted(outcome.gpu for outcome in outcomes) == MODELS
    assert all(stored(cache, job, gpu) == [(1000, 1000, "small")] for gpu in MODELS)
    assert all(o.cached for o in tune_jobs([job], cache=cache, scheduler=address, parts=PARTS))


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("autoptx.search.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UsageError, match=f"cannot reach a Dask scheduler at {address}"):
            tune_jobs([make_job()], cache=tmp_path / "cache.sqlite", scheduler=address)
