"""Parts of a search whose GPU worker runs the real checks and timings, over the fake driver."""

from dataclasses import dataclass

import pytest

from autoptx import templates
from autoptx.plan import Planner
from autoptx.search.workers.build_tasks import Builder, Pick
from autoptx.search.workers.gpu_tasks import GpuTasks
from autoptx.search.workers.machine import Parts
from tests.benchmarks.fake_driver import CARD, COPY_BYTES_PER_SECOND, FakeDriver


@dataclass(frozen=True)
class OneKernelBuilder(Builder):
    """Offers one kernel without tensor cores, as PTX, which is what the fake driver loads."""

    def count(self, problem, sizes):
        return 1

    def propose(self, problem, asks):
        choice = Planner(problem, self.target, ["scalar"]).first_choice(1)
        return [[Pick(choice, 0)] for _ in asks]

    def build(self, problem, candidate):
        bare = templates.render(Planner(problem, self.target).plan(candidate))
        return bare.with_cubin(bare.kernel.ptx.encode())


@dataclass(frozen=True)
class InterpretedGpuTasks(GpuTasks):
    def describe(self):
        return CARD

    def count_others(self):
        return 0

    def open(self):
        FakeDriver(pytest.MonkeyPatch(), lambda ptx: 2e-4)  # for as long as the process lives
        return COPY_BYTES_PER_SECOND

    def check_awkward(self, problem, code, case):
        return None  # they take the interpreter long, and have tests of their own


PARTS = Parts(OneKernelBuilder, InterpretedGpuTasks)
