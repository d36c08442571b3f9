"""The estimates and the default search, replayed on searches that were recorded on a GPU."""

import math
from dataclasses import replace
from statistics import geometric_mean
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from autoptx.config import read_config
from autoptx.plan import Planner
from autoptx.plan.planner import FUNCTION_ALGORITHMS, algorithms_for
from autoptx.problem.results import Status, Trial
from autoptx.search.payoff import Payoff
from autoptx.search.strategy import Strategy, search
from benchmarks.estimates import recordings
from benchmarks.estimates.fit import Timings, current_tables, fit
from benchmarks.estimates.recordings import read_recordings, recordings_of
from benchmarks.estimates.subjects import subjects_named
from tests.benchmarks.fake_driver import CARD
from tests.kernels.samples import gathered_planner

pytest.importorskip("pyfr")

GATHERED = recordings_of("gathered")
EXHAUSTIVE = [each for each in GATHERED if len(each.microseconds) > 100]  # the rest had --most 100
HELD_OUT = [each for each in read_recordings() if not each.subject.is_fitted]
# These time nearly all that a search would try. The others have a sample, which flatters it.
THOROUGH = [each for each in HELD_OUT if each in EXHAUSTIVE or each in recordings_of("blocked")]
SAMPLED = [each for each in HELD_OUT if each not in THOROUGH]
each_kind_of_recording = pytest.mark.parametrize(
    "held_out", [THOROUGH, SAMPLED], ids=["thorough", "sampled"]
)


class Replay:
    """Today's planner proposes, and the recording says what each candidate took."""

    def __init__(self, recording):
        self.recording, self.tried, self.best = recording, 0, {}
        problem, target = recording.subject.problem, recording.target
        self.is_sampled = recording in SAMPLED
        recorded = [x for x in algorithms_for(problem) if x.name in recording.subject.algorithms]
        self.planner = Planner(problem, target, algorithms=recorded if self.is_sampled else ())
        self.payoff = Payoff(problem, 1e9 * target.bandwidth_gb_s)

    def propose(self, asks):
        return [self.picks(*ask) for ask in asks]

    def picks(self, n, limit, leader):
        planner = self.planner
        if limit is None:
            return [each.name for each in planner.menu().candidates]
        ranked = planner.neighbours(planner.find(leader), n) if leader else planner.shortlist(n)
        if self.is_sampled:
            ranked = [each for each in ranked if each.name in self.recording.microseconds]
        predicted = {each.name: planner.build_seconds(each) for each in ranked[:limit]}
        favourites = 0 if leader else self.payoff.favourites_seconds([*predicted.values()])
        worth = self.payoff.build_seconds(n, 1e-6 * self.best.get(n, math.inf), favourites)
        if leader and planner.build_seconds(planner.find(leader)) >= worth:
            return []
        return [name for name, seconds in predicted.items() if seconds < worth]

    def screen(self, keys, needed=False):
        self.tried += len(keys)
        trials = [self.final([name], n)[0] for name, n in keys]
        for trial in trials:
            self.best[trial.n] = min(self.best.get(trial.n, math.inf), trial.seconds or math.inf)
        return trials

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


@pytest.mark.slow
@each_kind_of_recording
def test_the_default_search_comes_near_the_best_kernel_on_operators_outside_the_fit(held_out):
    found = [regret for each in held_out for regret in regrets(each, Strategy.default())]
    assert sum(each in EXHAUSTIVE for each in HELD_OUT) >= 3
    assert geometric_mean(found) <= 1.01
    assert max(found) <= 1.10


@pytest.mark.slow
@each_kind_of_recording
def test_the_estimates_alone_put_a_good_kernel_among_the_first_four(held_out):
    unrefined = replace(Strategy.default(), shortlist=4, refinements=[])
    found = [regret for each in held_out for regret in regrets(each, unrefined)]
    assert geometric_mean(found) <= 1.02


def test_an_exhaustive_search_finds_the_best_recorded_kernel():
    recording = EXHAUSTIVE[0]
    everything = replace(Strategy.default(), exhaustive=True, noise=0)
    chosen = search(Replay(recording), recording.sizes, everything)
    for n in recording.sizes:
        assert chosen[n].seconds == min(recording.times_at(n).values())


@pytest.mark.parametrize("name", ["gathered", "skinny", "blocked"])
@pytest.mark.slow
def test_no_weight_is_far_from_its_best_fit(name):
    timings, tables = Timings(name), current_tables(name)
    least = 0.99 * timings.loss(tables)
    assert not [
        (key, factor)
        for table, values in tables.items()
        for key, value in values.items()
        for factor in (3, 1 / 3)
        if timings.loss({**tables, table: {**values, key: value * factor}}) < least
    ]


@pytest.mark.slow
@pytest.mark.parametrize("recording", GATHERED, ids=str)
def test_the_recordings_are_of_the_candidates_that_there_are(recording):
    """If this fails, run `python -m benchmarks record` on a GPU, and fit the weights again."""
    planner = gathered_planner(recording.subject.problem, recording.target)
    recorded = set(recording.microseconds)
    # Duplicates have no time, and a design that is removed leaves its times behind.
    first = {each.name for n in recording.sizes for each in planner.shortlist(n)[:10]}
    assert len(recorded & first) >= 0.8 * len(first)
    if recording in EXHAUSTIVE:
        offered = {each.name for each in planner.menu().candidates}
        assert len(recorded & offered) >= 0.9 * len(offered)


def test_every_design_has_a_factor():
    designs = {design["name"] for design in read_config("spaces")["design"]}
    assert designs == set(current_tables("gathered")["designs"])


@pytest.mark.parametrize("algorithm", [each.name for each in FUNCTION_ALGORITHMS])
def test_every_algorithm_has_a_dozen_recorded_subjects_and_some_are_held_out(algorithm):
    subjects = subjects_named((algorithm,))
    assert len(subjects) >= 12 and sum(not each.is_fitted for each in subjects) >= 3
    assert {each.name for each in recordings_of(algorithm)} == {each.name for each in subjects}


@pytest.mark.slow
def test_every_subject_suits_its_algorithms():
    for subject in subjects_named(()):
        for name in subject.algorithms:
            (algorithm,) = (x for x in algorithms_for(subject.problem) if x.name == name)
            assert algorithm.roofline(subject.problem, CARD.target, 1) > 0, subject.name


def test_what_is_recorded_can_be_fitted(monkeypatch, tmp_path):
    def tune(jobs):
        """The GPU is the estimate itself, with a slower memory."""
        with monkeypatch.context() as slower:
            slower.setitem(start["weights"], "memory", truth)
            return [SimpleNamespace(problem=job.problem, trials=[*trials(job)]) for job in jobs]

    def trials(job):
        algorithm, offered = subject.candidates(job.only_algorithm, CARD.target)
        offered = [each for each in offered if each.name in job.candidates]
        for n, _ in job.ranges:
            times = algorithm.estimate(job.problem, CARD.target, offered, n, True)
            for candidate, time in zip(offered, times, strict=True):
                yield Trial(candidate.name, (), n, Status.OK, 1e-9 * time)

    start, (subject,) = current_tables("factored"), subjects_named(("interp-4^3 f64",))
    truth = 1.5 * start["weights"]["memory"]
    (path := tmp_path / "recordings.jsonl").touch()
    monkeypatch.setattr(recordings, "PATH", path)
    monkeypatch.setattr(recordings, "tune", tune)
    monkeypatch.setattr(recordings, "describe_gpu", lambda: CARD)
    read_recordings.cache_clear()
    try:
        CliRunner().invoke(recordings.record, [subject.name, "--most=8"], catch_exceptions=False)
        timings = Timings("factored")
    finally:
        read_recordings.cache_clear()
    assert [len(case.candidates) for case in timings.cases] == [8] * 3
    before = dict(start["weights"])
    assert timings.loss(fit(timings, start)) < 0.3 * timings.loss(start)
    assert start["weights"] == before
