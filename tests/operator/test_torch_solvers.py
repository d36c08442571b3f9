"""The solvers in examples/ on PyTorch's tensors, and the peers that they are timed beside."""

from functools import partial

import numpy as np
import pytest

from benchmarks import solvers
from benchmarks.solvers import backends
from tests.operator.conftest import require
from tests.operator.test_solvers import state_after_steps

require("torch")

PROGRAMS = [partial(solvers.start_poisson, "bp3", 3, 2), partial(solvers.start_acoustics, 2, 2)]


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(backends.Backend, "has_gpu", False)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", ["bp3", "bp5", "acoustics"])
def test_tensors_give_what_numpy_does(name, fuse):
    wanted = state_after_steps(backends.Backend("numpy", False), name)
    state = state_after_steps(backends.Backend("torch", fuse), name)
    np.testing.assert_allclose(state.numpy(), wanted, 0, 1e-13)


@pytest.mark.parametrize("program", PROGRAMS, ids=["poisson", "acoustics"])
def test_the_benchmark_compares_its_ways_before_timing_them(program):
    assert tuple(solvers.checked_steps(program, lambda function: function)) == solvers.WAYS

    def with_a_slightly_wrong_peer(way, backend, jit):
        step, state = program(way, backend, jit)
        return (lambda: (step(), state.mul_(1 + 1e-8))) if way == "stacked" else step, state

    with pytest.raises(AssertionError, match="stacked"):
        solvers.checked_steps(with_a_slightly_wrong_peer, lambda function: function)
