"""An algorithm that lives outside the package: a thread for each column of a diagonal A."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from autoptx.plan import Algorithm, Candidate, Grid, Menu, Plan, Unfit
from autoptx.problem.tables import Table


@dataclass(frozen=True)
class ToyCandidate(Candidate):
    algorithm = "toy"
    traits = ("scalar",)

    threads: int

    @property
    def name(self):
        return f"toy-t{self.threads}"


class ToyPlan(Plan):
    template = Path(__file__).with_suffix(".mako")
    arithmetic, k_parts = "ieee", 1

    def __init__(self, problem, target, candidate):
        super().__init__(problem, target, candidate)
        self.b = self.in_global(problem.signature.b, 8)
        self.c = self.in_global(problem.signature.c, 8)
        self.tables = [Table.of("diagonal", np.diag(problem.a.dense()))]
        self.grid = Grid(candidate.threads, shared_bytes=0, tile_columns=candidate.threads)

    def names(self):
        return {}


class Toy(Algorithm):
    name = "toy"

    def roofline(self, problem, target, n):
        a = problem.a.dense()
        if problem.key != "{}" or not np.array_equal(a, np.diag(np.diag(a))):
            raise Unfit("A is not diagonal")
        return 1500 + n * problem.bytes_per_column / target.bandwidth_gb_s

    def candidates(self, problem, target, families):
        return Menu((ToyCandidate(32), ToyCandidate(128)))

    def estimate(self, problem, target, candidates, n, aligned):
        return [abs(n - candidate.threads) + 1 for candidate in candidates]

    def plan(self, problem, target, candidate):
        return ToyPlan(problem, target, candidate)
