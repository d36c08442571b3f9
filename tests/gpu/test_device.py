from autoptx.gpu.device import Device
from autoptx.gpu.driver import cuda
from autoptx.measure.verify import awkward_cases
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.templates import generate
from tests.benchmarks.fake_driver import CARD, FakeDriver


def test_a_full_card_does_not_narrow_the_awkward_cases(monkeypatch):
    FakeDriver(monkeypatch, seconds=lambda ptx: 0)
    problem = make_problem([[1.0, 2.0], [3.0, 4.0]])
    candidate = Planner(problem, CARD.target).first_choice(1000)
    launch = generate(problem, CARD.target, candidate).launch
    monkeypatch.setattr(cuda, "cuMemGetInfo", lambda: (0, 1 << 20, CARD.memory_bytes))
    on_a_full_card = awkward_cases(problem, launch, Device().arena_limit())
    assert on_a_full_card == awkward_cases(problem, launch, 1 << 30)
