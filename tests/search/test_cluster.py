"""A real Dask cluster on this machine, whose workers replay recorded trials."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from autoptx.errors import UsageError
from autoptx.search import Notice, tune_jobs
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
    async with Worker(sys.argv[1], nthreads=1, name=sys.argv[2], **options) as worker:
        await worker.finished()
asyncio.run(serve())
"""


@pytest.fixture
def cluster(tmp_path):
    """Starts a worker for each model, and gives the address, the processes and their folders."""
    workers, folders = [], []

    def start(*models, **environment):
        joining = []
        for model in models:
            folders.append(tmp_path / f"worker-{len(folders)}")
            folders[-1].mkdir()
            environment |= {"SCRIPTED_FOLDER": str(folders[-1]), "SCRIPTED_MODEL": str(model)}
            command = [sys.executable, "-c", WORKER, local.scheduler_address, folders[-1]]
            workers.append(subprocess.Popen(command, cwd=ROOT, env=os.environ | environment))
            joining.append(str(folders[-1]))
        wait_until(lambda: {w.name for w in list(local.scheduler.workers.values())} >= {*joining})
        return local.scheduler_address, workers, folders

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **options) as local:
        start.close = local.close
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_each_job_runs_on_every_model_and_on_no_worker_that_cannot_tune(cluster, tmp_path):
    address, *_ = cluster(0, 1, "none")
    cluster(0, SCRIPTED_BROKEN="yes")
    jobs, cache, events = list(map(make_job, range(1, 9))), tmp_path / "cache.sqlite", []
    options = {"cache": cache, "scheduler": address, "parts": PARTS}
    outcomes = tune_jobs(jobs, on_event=events.append, **options)
    assert [outcome.error for outcome in outcomes] == [None] * 16
    for job in jobs:
        assert [stored(cache, job, gpu) for gpu in MODELS] == [[(1000, 1000, "small")]] * 2
    causes = [event.message.split("tune: ")[1] for event in events if isinstance(event, Notice)]
    assert causes == ["there is no driver", "it fell off the bus"]
    assert all(outcome.cached for outcome in tune_jobs(jobs, **options))


@pytest.fixture
def hanging(cluster, tmp_path):
    """A run of two jobs on one worker, which is stuck in the second."""
    address, workers, folders = cluster(0)
    jobs = [make_job(1), make_job(2, families=("hangs-announced",))]
    options = {"cache": tmp_path / "cache.sqlite", "scheduler": address, "parts": PARTS}
    threads = ThreadPoolExecutor()
    run = threads.submit(tune_jobs, jobs, **options)
    wait_until((folders[0] / "hanging").exists)
    yield run, workers, folders
    threads.shutdown(wait=False)


@pytest.mark.slow
def test_a_job_waits_for_a_new_worker_of_its_model_but_not_to_end_it_too(cluster, hanging):
    run, workers, folders = hanging
    workers[0].kill()
    cluster(1, "none")
    for _ in range(2):
        cluster(0)
        wait_until((folders[-1] / "hanging").exists)
        workers[-1].kill()
    first, second = run.result(120)
    assert first.tuning.winners and "3 workers were lost" in str(second.error)
    assert not (folders[1] / "hanging").exists()


@pytest.mark.slow
def test_a_lost_scheduler_ends_only_the_unfinished_jobs(cluster, hanging):
    cluster.close()
    first, second = hanging[0].result(120)
    assert first.tuning.winners and "the cluster could not finish" in str(second.error)


@pytest.mark.parametrize("protocol", ["tcp", "tls"])
def test_a_scheduler_that_cannot_be_reached_is_named(tmp_path, monkeypatch, protocol):
    monkeypatch.setattr("autoptx.search.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"{protocol}://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UsageError, match=f"cannot reach a Dask scheduler at {address}"):
            tune_jobs([make_job()], cache=tmp_path / "cache.sqlite", scheduler=address)
