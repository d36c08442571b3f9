"""The estimates and the default search, replayed on searches that were recorded on a GPU."""

from dataclasses import replace
from functools import cache
from statistics import geometric_mean

import pytest

from autoptx.config import read_config
from autoptx.plan import Planner
from autoptx.problem.results import Status, Trial
from autoptx.search.strategy import Strategy, search
from benchmarks.estimates.fit import CONFIGS, current_tables, timings_of
from benchmarks.estimates.recordings import read_recordings
from tests.kernels.samples import gathered_planner

pytest.importorskip("pyfr")

EXHAUSTIVE = [each for each in read_recordings() if each.is_exhaustive]
HELD_OUT = [each for each in read_recordings() if not each.is_fitted]


class Replay:
    """Today's planner proposes, and the recording says what each candidate took."""

    def __init__(self, recording):
        self.recording, self.tried = recording, 0
        self.planner = Planner(recording.problem, recording.target)
        self.candidates = {each.name: each for each in self.planner.menu().candidates}

    def propose(self, asks):
        def ranked(n, leader):
            if leader:
                return self.planner.neighbours(self.candidates[leader], n)
            return self.planner.shortlist(n)

        return [[each.name for each in ranked(n, leader)[:limit]] for n, limit, leader in asks]

    def screen(self, keys, needed=False):
        self.tried += len(keys)
        return [self.final([name], n)[0] for name, n in keys]

    def final(self, names, n):
        times = self.recording.times_at(n)
        return [
            Trial(name, (), n, Status.OK if name in times else Status.DUPLICATE, times.get(name))
            for name in names
        ]


def regrets(recording, strategy):
    """For each size, searched alone: the winner's time over that of the best recorded kernel."""
    replay = Replay(recording)
    found = [
        search(replay, [n], strategy)[n].seconds / min(recording.times_at(n).values())
        for n in recording.sizes
    ]
    assert replay.tried <= 40 * len(found)
    return found


@cache
def fitted_timings(name):
    return timings_of(name, [each for each in read_recordings() if each.is_fitted])


def test_the_default_search_comes_near_the_best_kernel_on_operators_outside_the_fit():
    found = [regret for each in HELD_OUT for regret in regrets(each, Strategy.default())]
    assert sum(each.is_exhaustive for each in HELD_OUT) >= 3
    assert geometric_mean(found) <= 1.01
    assert max(found) <= 1.10


def test_the_estimates_alone_put_a_good_kernel_among_the_first_four():
    unrefined = replace(Strategy.default(), shortlist=4, refinements=[])
    found = [regret for each in HELD_OUT for regret in regrets(each, unrefined)]
    assert geometric_mean(found) <= 1.02


def test_an_exhaustive_search_finds_the_best_recorded_kernel():
    recording = EXHAUSTIVE[0]
    everything = replace(Strategy.default(), exhaustive=True, noise=0)
    chosen = search(Replay(recording), recording.sizes, everything)
    for n in recording.sizes:
        assert chosen[n].seconds == min(recording.times_at(n).values())


@pytest.mark.parametrize("name", CONFIGS)
def test_no_weight_is_far_from_its_best_fit(name):
    timings, tables = fitted_timings(name), current_tables(name)
    least = 0.99 * timings.loss(tables)
    assert not [
        (key, factor)
        for table, values in tables.items()
        for key, value in values.items()
        for factor in (3, 1 / 3)
        if timings.loss({**tables, table: {**values, key: value * factor}}) < least
    ]


@pytest.mark.parametrize("recording", EXHAUSTIVE, ids=str)
def test_the_recordings_are_of_the_candidates_that_there_are(recording):
    """If this fails, run `python -m benchmarks record` on a GPU, and fit the weights again."""
    menu = gathered_planner(recording.problem, recording.target).menu()
    offered, recorded = {each.name for each in menu.candidates}, set(recording.microseconds)
    # Duplicates have no time, and a design that is removed leaves its times behind.
    assert len(recorded & offered) >= 0.9 * len(offered)


def test_every_design_has_a_factor():
    designs = {design["name"] for design in read_config("spaces")["design"]}
    assert designs == set(current_tables("gathered")["designs"])
