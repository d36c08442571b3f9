"""The two solvers in examples/."""

import math
import re
import sys

import numpy as np
import pytest

from autoptx import fuse
from autoptx.plan import Planner
from autoptx.problem.function_file import load_function
from autoptx.problem.target import find_target
from autoptx.templates import generate
from benchmarks.solvers import acoustics, backends, poisson
from tests.fused import interpret

TARGET = find_target("sm_90a")
SMALL_RUNS = [
    pytest.param(poisson, "--problem bp3 --nodes 4 --side 3", id="bp3"),
    pytest.param(poisson, "--problem bp5 --nodes 4 --side 3", id="bp5"),
    pytest.param(acoustics, "--order 3 --side 3", id="acoustics"),
]


@pytest.fixture
def error_of(monkeypatch, capsys):
    def run(example, arguments):
        monkeypatch.setattr(sys, "argv", [example.__file__, *arguments.split()])
        example.main()
        return float(re.search(r"error (\S+)", capsys.readouterr().out)[1])

    return run


@pytest.mark.parametrize(
    ("example", "options", "order"),
    [
        (poisson, "--problem bp3 --nodes 3", 3),
        (poisson, "--problem bp3 --nodes 5", 5),
        (poisson, "--problem bp5 --nodes 4", 4),
        (acoustics, "--order 2", 3),
        (acoustics, "--order 3 --time 0.05", 4),
    ],
)
def test_the_error_falls_at_the_expected_order(error_of, example, options, order):
    coarse, fine = (
        error_of(example, f"{options} --side {side} --library numpy --no-fuse") for side in (4, 8)
    )
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.45)


@pytest.mark.parametrize("order", [1, 4])
def test_the_flux_damps_jumps_between_elements(order):
    """A central flux would converge too, but keep them. Too long a step would make them grow."""
    solver = acoustics.Acoustics(backends.Backend("numpy", fuse=False), order, 2)
    solver.state[...] = np.random.default_rng(0).normal(size=solver.state.shape)
    solver.backend.time(solver.step, 100)
    pressure = solver.state[0]
    jumps = pressure.ravel()[solver.neighbours] - pressure[np.array(solver.element.face_nodes)]
    assert jumps.std() < 0.2  # from the square root of 2


def state_after_steps(backend, name, count=4):
    if name == "acoustics":
        solver = acoustics.Acoustics(backend, 3, 2)
    else:
        solver = poisson.Poisson(backend, name, 4, 2, "col" if backend.fuse else "row")
    backend.time(solver.step, count)
    return solver.state if name == "acoustics" else solver.solution


@pytest.mark.parametrize("name", ["bp3", "bp5", "acoustics"])
def test_fused_agrees_with_unfused_to_rounding(name):
    fused, plain = (state_after_steps(backends.Backend("numpy", on), name) for on in (True, False))
    assert abs(plain).max() > 0.5
    np.testing.assert_allclose(fused, plain, 0, 1e-13)


class SavingBackend(backends.Backend):
    """Notes the graph of each call that is bound."""

    def __init__(self, folder):
        super().__init__("numpy")
        self.path, self.functions = folder / "function.npz", []

    def binder(self, function):
        fused = fuse(function)

        def bind(*args, out):
            fused.save(self.path, *args, out=out)
            self.functions.append(load_function(self.path))

        return bind


@pytest.mark.parametrize(("problem", "nodes"), [("bp3", 5), ("bp5", 8)])
def test_the_stiffness_is_one_kernel_of_sweeps(tmp_path, problem, nodes):
    poisson.Poisson(backend := SavingBackend(tmp_path), problem, nodes, 2, "col")
    (function,) = backend.functions
    assert {array.layout for array in function.arguments if not array.is_flat} == {"col"}
    assert Planner(function, TARGET).first_choice(20_000).name.startswith("fused-fma-axes")


def test_all_stages_are_one_kernel_on_tensor_cores(tmp_path):
    acoustics.Acoustics(backend := SavingBackend(tmp_path), 4, 1)
    function, *others = backend.functions
    assert [each.hash for each in others] == [function.hash] * 4
    assert len(function.overwrites) == 1
    shortlist = Planner(function, TARGET).shortlist(196_608)
    candidate = next(each for each in shortlist if each.name.startswith("fused-mma"))
    interpret.check(function, generate(function, TARGET, candidate), 11, in_place=True)


@pytest.mark.parametrize("options", ["--library numpy --graph", "--library cupy --graph --no-fuse"])
def test_a_graph_that_cannot_be_captured_is_refused(error_of, capsys, options):
    with pytest.raises(SystemExit):
        error_of(acoustics, options)
    assert "--graph" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize(("example", "options"), SMALL_RUNS)
@pytest.mark.parametrize("machine", ["hardware"], indirect=True)
def test_on_a_gpu(machine, error_of, example, options, library):
    pytest.importorskip(library)
    wanted = error_of(example, f"{options} --library numpy --no-fuse")
    for way in ("--no-fuse", "", "--graph"):
        error = error_of(example, f"{options} --library {library} {way}")
        assert error == pytest.approx(wanted, rel=2e-3), way
    assert machine.tuned
