"""The example and the benchmark that use `Operator`."""

import re
import runpy
import sys

import numpy as np
import pytest

from autoptx import Operator
from benchmarks import calls
from tests.cache.samples import ROOT
from tests.operator.conftest import A
from tests.operator.test_operator import cp  # noqa: F401

EXAMPLE = str(ROOT / "examples/advection.py")


def errors_of_example(monkeypatch, capsys, library, side):
    arguments = "--library", library, "--side", str(side), "--steps", str(5 * side)
    monkeypatch.setattr(sys, "argv", [EXAMPLE, *arguments])
    runpy.run_path(EXAMPLE, run_name="__main__")
    return list(map(float, re.findall(r"error (\S+)", capsys.readouterr().out)))


def test_the_example_converges_at_fifth_order(monkeypatch, capsys):
    (coarse,), (fine,) = (errors_of_example(monkeypatch, capsys, "numpy", n) for n in (8, 16))
    assert fine < 1e-6 and 2**4.5 < coarse / fine < 2**5.5


def test_a_step_of_the_example_is_the_same_with_operators(cp):  # noqa: F811
    example = runpy.run_path(EXAMPLE)
    matrices, start, advance = example["matrices"](2), example["exact"](2, 0), example["advance"]
    xp = type("xp", (), {"roll": np.roll, "concatenate": lambda x: cp.asarray(np.concatenate(x))})
    ours = advance(xp, *map(Operator, matrices), cp.asarray(start), 2, 0.02, 1)
    np.testing.assert_allclose(ours.get(), advance(np, *matrices, start, 2, 0.02, 1), 0, 1e-13)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("machine", ["hardware"], indirect=True)
def test_the_example_on_a_gpu(machine, monkeypatch, capsys, library):
    pytest.importorskip(library)
    plain, ours = errors_of_example(monkeypatch, capsys, library, 16)
    assert ours == plain < 1e-6


@pytest.mark.parametrize("machine", ["interpreter"], indirect=True)
def test_the_benchmark_checks_each_way_before_timing_it(cp, monkeypatch):  # noqa: F811
    cp.asnumpy, cp.cuda.runtime.deviceSynchronize = np.array, lambda: None
    monkeypatch.setattr("autoptx.lookup.gpu.attached_gpu", lambda: None)
    assert len(calls.checked_calls("cupy", A, 8).ways) == 5
    monkeypatch.setattr(Operator, "bind", lambda op, b, c: (op @ b, lambda: None)[1])
    with pytest.raises(AssertionError, match="bound"):
        calls.checked_calls("cupy", A, 8)
