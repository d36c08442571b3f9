"""A working directory with matrices, and a search that stores made-up winners without a GPU."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import pytest
import scipy.io
from click.testing import CliRunner

from autoptx.cache.store import Store
from autoptx.cli import main
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.launch import Launch
from autoptx.problem.kernel import PtxKernel
from autoptx.problem.results import Baseline, Breadth, Status, Trial, Tuning, Winner
from autoptx.search import Finished, Outcome, Progress, Started

ROOT = Path(__file__).parents[2]
GPU = Gpu("NVIDIA H100 PCIe", (9, 0), 114)
COPY_RATE = 2e12
MATRICES = {
    "m0.mtx": np.array([[1.0, 0, 0.1], [0, -2, 0]]),
    "m460.mtx": np.arange(8.0).reshape(4, 2),
    "m6.mtx": np.arange(12.0).reshape(4, 3),
}


class FakeSearch:
    """Every winner runs at half of the floor; a rival `mma` kernel at a quarter."""

    def __init__(self):
        self.gpu = GPU
        self.jobs, self.calls = [], []
        self.baselines = ()
        self.before_job = lambda job, on_event: None  # may return the job's error

    def __call__(self, jobs, *, cache, on_event, **where):
        self.jobs += jobs
        self.calls.append(where)
        store = Store(cache)
        for index, job in enumerate(jobs):
            error, tuning = self.before_job(job, on_event), None
            key = job.problem, self.gpu, job.align, job.ranges
            if not error and store.uncovered(*key, Breadth()):
                on_event(Started(index, job, self.gpu, (1,)))
                on_event(Progress(index, 1, 2, 1))
                store.save(tuning := self._tuning(job), job.label)
            times = (
                Baseline(10, "cuSPARSE", 3e-6, 1e-6),
                Baseline(10, "cuBLAS", 5e-6, 1e-6),
                Baseline(20, "cuBLAS", 2e-6, 4e-6),
            )
            outcome = Outcome(job, self.gpu, tuning, error, times if job.compare else ())
            on_event(Finished(index, outcome))

    def _tuning(self, job):
        launch = Launch("k", "sm_90", job.problem.args, (128, 1, 1), 0, 256, 2, 999, 2**40, False)
        kernel = PtxKernel("made-up", ("scalar",), "// ptx\n", launch, "ieee", 1)
        winners, trials = [], []
        for low, high in job.ranges:
            floor = job.problem.bytes_per_column * high / COPY_RATE
            winners.append(Winner(low, high, kernel, b"\x7fELF", high, 2 * floor, 0.1))
            trials += [
                Trial("made-up", ("scalar",), high, Status.OK, 2 * floor),
                Trial("rival", ("mma",), high, Status.OK, 4 * floor),
                Trial("slower", ("mma", "split-k"), high, Status.CUT_SHORT, 8 * floor),
                Trial("broken", ("mma",), high, Status.FAULT),
            ]
        facts = tuple(winners), tuple(trials), COPY_RATE, "13.0", "ptxas 13.0", self.baselines
        return Tuning(job.problem, self.gpu, job.align, Breadth(), *facts)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOPTX_CACHE", str(tmp_path / "cache.sqlite"))
    monkeypatch.setattr("autoptx.lookup.gpu.attached_gpu", lambda: None)
    Path("operators").mkdir()
    for name, a in MATRICES.items():
        scipy.io.mmwrite(name, a)
        scipy.io.mmwrite(f"operators/{name}", a)
    return tmp_path


@pytest.fixture
def search(monkeypatch):
    fake = FakeSearch()
    monkeypatch.setattr("autoptx.commands.shared.job_runner.tune_jobs", fake)
    monkeypatch.setattr("autoptx.commands.shared.job_runner.list_gpus", lambda: [GPU] * 3)
    monkeypatch.setattr(
        "autoptx.commands.shared.job_runner.describe_gpu", lambda _: SimpleNamespace(gpu=GPU)
    )
    return fake


def all_commands(command=main, words=()):
    yield " ".join(words)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from all_commands(command.get_command(context, name), (*words, name))


def examples(text):
    return re.findall(r"^ *autoptx (.*)$", text, re.MULTILINE)


def run(command, *words, status=0):
    """Run in this process, and check the exit status."""
    result = CliRunner().invoke(main, [*shlex.split(command), *words], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def spawn(*words, env=None, python=("-m", "autoptx"), **streams):
    """Run in a process of its own, which sees no GPU unless `env` says so."""
    path = os.pathsep.join([str(ROOT), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""} | (env or {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, *python, *words], env=environment, text=True, **streams)
