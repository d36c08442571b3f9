"""The benchmark that uses `Operator`."""

import numpy as np
import pytest

from autoptx import Operator
from benchmarks import calls
from tests.operator.conftest import A
from tests.operator.test_operator import cp  # noqa: F401


@pytest.mark.parametrize("machine", ["interpreter"], indirect=True)
def test_the_benchmark_checks_each_way_before_timing_it(cp, monkeypatch):  # noqa: F811
    cp.asnumpy, cp.cuda.runtime.deviceSynchronize = np.array, lambda: None
    monkeypatch.setattr("autoptx.lookup.gpu.attached_gpu", lambda: None)
    assert len(calls.checked_calls("cupy", A, 8).ways) == 5
    monkeypatch.setattr(Operator, "bind", lambda op, b, c: (op @ b, lambda: None)[1])
    with pytest.raises(AssertionError, match="bound"):
        calls.checked_calls("cupy", A, 8)
