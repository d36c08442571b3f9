"""Made-up tunings, whose code is text that says which kernel it is."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from autoptx.cache.store import Store
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.launch import Launch
from autoptx.options import make_problem
from autoptx.problem.kernel import GENERATOR, PtxKernel
from autoptx.problem.results import Breadth, Status, Trial, Tuning, Winner

ROOT = Path(__file__).parents[2]
H100 = Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132)
H100_PCIE = Gpu("NVIDIA H100 PCIe", (9, 0), 114)
A100 = Gpu("NVIDIA A100-SXM4-40GB", (8, 0), 108)
MAX_N = 2**40
DEFAULT_BREADTH = Breadth()


def operator(seed=0, shape=(6, 4)):
    """Dense but for its first entry, with magnitudes from 0.5 to 1."""
    rng = np.random.default_rng(seed)
    a = rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)
    a[0, 0] = 0
    return a


A = operator()


def make_winner(problem, name, low, high, cubin=None):
    launch = Launch("product", "sm_90", problem.args, (128, 2, 1), 65536, 64, 2, 1000, MAX_N, True)
    kernel = PtxKernel(name, ("scalar", "split-k"), f"ptx {name}", launch, "ieee", 2)
    cubin = f"cubin {name}\0".encode() if cubin is None else cubin
    return Winner(low, high, kernel, cubin, high, 2e-6, 0.25)


def make_tuning(
    a=A, winners=None, *, gpu=H100, align=16, breadth=DEFAULT_BREADTH, cubin=None, **options
):
    """`winners` maps a candidate's name to its range of n."""
    problem = make_problem(a, **options)
    winners = winners or {"only": (1, 10**6)}
    trials = [
        Trial(name, ("scalar",), n, Status.OK, 2e-6, 0.25) for name, (_, n) in winners.items()
    ]
    trials.append(Trial("loser", ("mma", "pipelined"), 33, Status.HANG, detail="[red] after 5 s"))
    made = tuple(make_winner(problem, name, *ends, cubin) for name, ends in winners.items())
    return Tuning(problem, gpu, align, breadth, made, tuple(trials), 4e12, "13.0", "ptxas 13.0")


def save(path, *arguments, label="m0.mtx", generator=GENERATOR, arithmetic="ieee", **settings):
    tuning = make_tuning(*arguments, **settings)
    winners = [
        replace(one, kernel=replace(one.kernel, arithmetic=arithmetic)) for one in tuning.winners
    ]
    tuning = replace(tuning, winners=tuple(winners))
    with patch("autoptx.cache.tuning_rows.GENERATOR", generator):
        Store(path).save(tuning, label)
    return tuning


def layout(path):
    """Each entry's candidate and range, in order."""
    return [(entry.candidate, *entry.n_range) for entry in Store(path).entries()]


def execute(path, statement, *values):
    """Run SQL on a cache, as another program might."""
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def run_python(script, *arguments, **settings):
    """What a script prints when a fresh process runs it in the checkout."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def events(printed):
    """What the mock driver did."""
    return [json.loads(line) for line in printed.splitlines()]


def bits(double):
    return int(np.float64(double).view(np.uint64))
