"""What is timed and how it is counted, on a device whose clock counts set costs."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from autoptx.measure import timing
from autoptx.measure.placement import Case, Placement
from autoptx.options import make_problem

PROBLEM = make_problem(np.ones((3, 5)))
L2_BYTES = 50 << 20


class CountingDevice:
    """Records each launch and copy as (address, bytes moved)."""

    card = SimpleNamespace(l2_bytes=L2_BYTES)

    def __init__(self):
        self.clock, self.traffic = 0.0, []

    def arena(self, size):
        return 1 << 40

    def copy(self, destination, source, size):
        self.clock += 1
        self.traffic.append((None, 2 * size))

    def launcher(self, seconds):
        def launch(operands):
            self.clock += seconds
            self.traffic.append((operands.b, PROBLEM.bytes_per_column * operands.n))

        return launch

    def time_each(self, actions):
        seconds = []
        for action in actions:
            self.clock = 0.0
            action()
            seconds.append(self.clock)
        return seconds


@pytest.fixture
def inputs(monkeypatch):
    @contextmanager
    def graph_of(device, action):
        device.traffic.clear()  # the rough times before the graphs are not reported
        yield action

    monkeypatch.setattr(timing, "time_each", CountingDevice.time_each)
    monkeypatch.setattr(timing, "graph_of", graph_of)
    reference = SimpleNamespace(fill=lambda arena, placement: placement.operands(arena, 1, 0))
    reference.place = lambda *args: Placement(PROBLEM, *args)
    return SimpleNamespace(
        device=CountingDevice(),
        problem=PROBLEM,
        reference_for=lambda case: reference,
        for_timing=reference,
    )


@pytest.mark.parametrize("n", [1, 100_000, 4_000_000])
def test_each_launch_is_counted_once(inputs, n):
    costs = [2e-6, 3e-4]
    seconds = timing.time_launchers(inputs, list(map(inputs.device.launcher, costs)), n)
    assert seconds == pytest.approx(costs)


@pytest.mark.parametrize("n", [1, 100_000, 4_000_000])
def test_operands_have_left_l2_before_they_are_used_again(inputs, n):
    timing.time_launchers(inputs, [inputs.device.launcher(2e-6)], n)
    moved, last_use, distances = 0, {}, []
    for address, size in inputs.device.traffic:
        if address and address in last_use:
            distances.append(moved - last_use[address])
        last_use[address] = moved
        moved += size
    assert min(distances) >= 4 * L2_BYTES


@pytest.mark.parametrize("n", [1, 257, 5000, 10**6, 10**9])
@pytest.mark.parametrize("column_seconds", [1e-11, 2e-7, 6e-5, 3e-3])
def test_a_launch_gets_about_as_many_columns_as_end_in_time(inputs, n, column_seconds):
    def seconds(columns):
        return 5e-6 + column_seconds * columns

    def launch(operands):
        assert seconds(operands.n) <= timing.LONGEST_SECONDS
        inputs.device.clock += seconds(operands.n) + next(loading, 0)

    loading = iter([3])  # the first launch alone waits for its code
    found = timing.timely_n(inputs, launch, Case(n))
    assert found <= n and seconds(found) <= timing.LONGEST_SECONDS
    assert found == n or seconds(found) > timing.LONGEST_SECONDS / 2
