"""The work of a search that needs only a CPU. Its methods run in the pool's processes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from autoptx import plan, templates
from autoptx.kernel import Kernel
from autoptx.problem import Problem
from autoptx.search.assemble import Ptxas, assemble
from autoptx.search.process import KEPT_PROBLEMS
from autoptx.search.strategy import Ask
from autoptx.target import Target


class Pick(NamedTuple):
    """A candidate, and the memory that building it takes."""

    candidate: plan.Candidate
    memory: int


class Built(NamedTuple):
    """`cubin` is empty until it has been assembled."""

    kernel: Kernel
    cubin: bytes

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for kernels that the GPU cannot tell apart."""
        return hashlib.sha256(self.cubin).digest(), self.kernel.launch


@dataclass(frozen=True)
class Builder:
    """Makes kernels for one job and GPU. What `ptxas` cannot read is left to the driver.

    `lost` names the families that neither can assemble.
    """

    target: Target
    arch: str
    ptxas: Ptxas | None
    families: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    aligned: bool = True
    lost: tuple[str, ...] = ()

    def count(self, problem: Problem) -> int:
        """How many candidates there are. If the GPU has none, UsageError says why."""
        return len(_menu(problem, self))

    def count_lost(self, problem: Problem) -> int:
        """How many more candidates there would be with a newer assembler."""
        return len(_full_menu(problem, self)) - len(_menu(problem, self))

    def propose(self, problem: Problem, asks: Sequence[Ask]) -> list[list[Pick]]:
        menu, proposals = _menu(problem, self), []
        for n, limit, leader in asks:
            picks: Sequence[plan.Candidate]
            if limit is None or self.names:
                picks = menu
            elif leader is None:
                picks = plan.shortlist(problem, self.target, menu, n, limit, aligned=self.aligned)
            else:
                centre = next(candidate for candidate in menu if candidate.name == leader)
                picks = plan.neighbours(problem, self.target, menu, centre, n, limit)
            proposals.append([Pick(pick, plan.assembly_bytes(problem, pick)) for pick in picks])
        return proposals

    def build(self, problem: Problem, candidate: plan.Candidate) -> Built:
        kernel = templates.generate(problem, self.target, candidate)
        if not (self.ptxas and self.ptxas.reads(kernel.ptx)):
            return Built(kernel, b"")
        return Built(kernel, assemble(kernel.ptx, kernel.arch_for(self.arch), self.ptxas))


@lru_cache(KEPT_PROBLEMS)
def _menu(problem: Problem, builder: Builder) -> tuple[plan.Candidate, ...]:
    lost = set(builder.lost)
    return tuple(each for each in _full_menu(problem, builder) if lost.isdisjoint(each.families))


@lru_cache(KEPT_PROBLEMS)
def _full_menu(problem: Problem, builder: Builder) -> tuple[plan.Candidate, ...]:
    if builder.names:
        return tuple(plan.find_candidate(problem, builder.target, name) for name in builder.names)
    return plan.require_candidates(problem, builder.target, builder.families)
