import os
import time
from contextlib import closing
from itertools import combinations

import pytest

from autoptx.options import make_problem
from autoptx.search.workers import build_pool
from autoptx.search.workers.build_pool import Pool, Task

PROBLEM = make_problem([[1.0]])


def where(problem):
    return os.getpid(), id(problem), os.environ["OPENBLAS_NUM_THREADS"]


def occupy(problem):
    start = time.monotonic()
    time.sleep(0.05)
    return start, time.monotonic()


@pytest.fixture(scope="module")
def pool():
    with closing(Pool(2, memory=100)) as pool:
        yield pool


def test_a_problem_is_sent_once_and_stays_with_its_process(pool):
    problem = make_problem([[2.0]])
    (answer,) = {pool.submit(Task(where, problem)).result() for _ in range(8)}
    assert answer[0] != os.getpid() and answer[2] == "1"


def test_tasks_that_do_not_fit_in_memory_together_take_turns(pool):
    tasks = [pool.submit(Task(occupy, PROBLEM, memory=size)) for size in (60, 60, 500, 60, 60)]
    for first, second in combinations(sorted(task.result() for task in tasks), 2):
        assert first[1] <= second[0]


def test_few_processes_hold_a_large_problem(monkeypatch):
    monkeypatch.setattr(build_pool, "_COPIES_BYTES", PROBLEM.a.nbytes)
    with closing(Pool(3, memory=100)) as pool:
        tasks = [pool.submit(Task(where, PROBLEM)) for _ in range(9)]
        assert len({task.result()[0] for task in tasks}) <= 2


def test_an_error_comes_back_with_its_traceback(pool):
    with pytest.raises(AttributeError, match="In a worker process"):
        pool.submit(Task(getattr, PROBLEM, "missing")).result()
