"""An algorithm is added from outside the package, with no change to it."""

import numpy as np
import pytest

from autoptx import open_cache
from autoptx.options import make_problem
from autoptx.plan import ALGORITHMS, Planner
from autoptx.problem.target import find_target
from autoptx.search import Job, tune_jobs
from autoptx.search.workers.machine import Parts
from tests.kernels.interpret import interpret
from tests.search.scripted import MODELS, ScriptedGpuTasks
from tests.search.toy import Toy

DIAGONAL = make_problem(np.diag([1.5, -2.0, 0.3]))
JOB = Job(DIAGONAL, ((100, 100),), families=("scalar",), algorithms=(Toy(),))


class FavoursToys(ScriptedGpuTasks):
    def microseconds(self, name, n):
        return 1.0 if name == "toy-t32" else 2.0


def test_the_search_tries_it_beside_the_others_and_stores_its_kernel(tmp_path):
    cache = tmp_path / "cache.sqlite"
    (outcome,) = tune_jobs([JOB], cache=cache, parts=Parts(gpu_tasks=FavoursToys))
    tried = {trial.candidate.split("-")[0] for trial in outcome.tuning.trials if trial.seconds}
    assert tried == {"toy", "fma"}
    found = open_cache(cache).find(DIAGONAL.a.dense(), 100, gpu=MODELS[0])
    assert (found.candidate, found.algorithm) == ("toy-t32", "toy")
    assert interpret(DIAGONAL, outcome.tuning.winners[0].kernel, 33) <= 1


def test_it_may_decline_and_says_why():
    planner = Planner(make_problem([[1, 2]]), find_target("sm_90"), algorithms=[*ALGORITHMS, Toy()])
    assert ("toy", "A is not diagonal") in planner.menu().declined
    assert {candidate.algorithm for candidate in planner.shortlist(100)} == {"gathered"}


@pytest.mark.gpu
def test_its_kernels_pass_verification(device, tmp_path):
    (outcome,) = tune_jobs([JOB], cache=tmp_path / "cache.sqlite")
    toys = [trial for trial in outcome.tuning.trials if trial.candidate.startswith("toy")]
    assert len(toys) == 2 and all(trial.seconds for trial in toys)
