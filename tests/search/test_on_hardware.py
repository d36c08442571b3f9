"""Whole searches on a GPU, among kernels that are written to fail."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

from autoptx.cache.store import Store
from autoptx.config import read_config
from autoptx.measure import timing
from autoptx.measure.placement import Case
from autoptx.measure.recheck import recheck_winners
from autoptx.measure.verify import Verifier
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.problem.results import Status
from autoptx.search import Job, Notice, tune_jobs
from autoptx.search.workers.build_tasks import Builder
from autoptx.search.workers.machine import Parts
from autoptx.templates import generate
from tests.search.handmade import HandmadeBuilder

pytestmark = pytest.mark.gpu

PROBLEM = make_problem(np.random.default_rng(0).standard_normal((6, 5)))


def test_a_hang_a_fault_and_a_wrong_answer_cost_one_candidate_each(tmp_path, monkeypatch):
    monkeypatch.setitem(read_config("search")["limits"], "hang_seconds", 2)
    expected = {
        "hangs": Status.HANG,
        "faults": Status.FAULT,
        "misses-one-entry": Status.WRONG,
        "right": Status.OK,
    }
    events = []
    (outcome,) = tune_jobs(
        [Job(PROBLEM, ((100_000, 100_000),), candidates=tuple(expected))],
        cache=tmp_path / "cache.sqlite",
        on_event=events.append,
        parts=Parts(builder=HandmadeBuilder),
    )
    assert {trial.candidate: trial.status for trial in outcome.tuning.trials} == expected
    assert [winner.kernel.candidate for winner in outcome.tuning.winners] == ["right"]
    (alarm,) = [event for event in events if isinstance(event, Notice) and event.alarm]
    assert "misses-one-entry gave a wrong answer" in alarm.message


@dataclass(frozen=True)
class BuilderWithoutPtxas(HandmadeBuilder):
    def __post_init__(self):
        object.__setattr__(self, "ptxas", None)


def test_the_driver_assembles_when_there_is_no_ptxas_and_cublas_is_compared(tmp_path):
    (outcome,) = tune_jobs(
        [Job(PROBLEM, ((1000, 4000),), candidates=("right",), compare=True)],
        cache=tmp_path / "cache.sqlite",
        parts=Parts(builder=BuilderWithoutPtxas),
    )
    (winner,) = outcome.tuning.winners
    assert winner.cubin.startswith(b"\x7fELF")
    assert [comparison.n for comparison in outcome.comparisons] == [1000, 4000]


@dataclass(frozen=True)
class DriftingBuilder(Builder):
    """Its results are too large by 14 x 2^-24, which the bound on an entry of 3xTF32 allows."""

    def build(self, problem, candidate):
        built = super().build(replace(problem, alpha=1 + 14 * 2.0**-24), candidate)
        return replace(built, kernel=replace(built.kernel, arithmetic="3xtf32"))


def test_an_inaccurate_f32_kernel_is_not_stored_and_fails_a_recheck(device, tmp_path):
    problem = make_problem(PROBLEM.a, dtype="f32")
    job, cache = Job(problem, ((1000, 1000),), families=("scalar",)), tmp_path / "cache.sqlite"
    (outcome,) = tune_jobs([job], cache=cache, parts=Parts(builder=DriftingBuilder))
    assert "inaccurate" in str(outcome.error) and not outcome.wrong
    assert not outcome.tuning.winners

    (outcome,) = tune_jobs([job], cache=cache)
    with Store(cache) as store:
        assert list(recheck_winners(store, store.entries())) == [""]
        (winner,) = outcome.tuning.winners
        card = device.card
        candidate = Planner(problem, card.target).find(winner.kernel.candidate)
        kernel = DriftingBuilder(card.target, card.arch, None).build(problem, candidate).kernel
        drifting = replace(winner, kernel=kernel, cubin=device.assemble(kernel.ptx))
    with Store(tmp_path / "drifting.sqlite") as store:
        store.save(replace(outcome.tuning, winners=(drifting,)), "drifting")
        (fault,) = recheck_winners(store, store.entries())
    assert "RMS error" in fault


def test_the_pace_of_a_few_columns_bounds_a_launch(device, monkeypatch):
    bound = 0.02
    monkeypatch.setattr(timing, "LONGEST_SECONDS", bound)
    monkeypatch.setattr(timing, "_PROBE_SECONDS", bound / 16)
    problem = make_problem(np.random.default_rng(0).standard_normal((2048, 2048)))
    verifier, target = Verifier(device, problem), device.card.target
    kernel = generate(problem, target, Planner(problem, target).first_choice(10**6))
    with device.load(kernel) as loaded:
        n = timing.timely_n(verifier.inputs, loaded, Case(10**7))
        assert n < 10**7 and verifier.verify(loaded, n).ok
        assert verifier.check_awkward(loaded, partial(timing.timely_n, verifier.inputs, loaded)).ok
