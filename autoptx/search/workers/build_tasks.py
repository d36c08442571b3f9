"""The work of a search that needs only a CPU. Its methods run in the pool's processes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from autoptx.assembler.ptxas import Ptxas, assemble
from autoptx.plan import BaseAlgorithm, Candidate, Planner
from autoptx.problem.computation import Computation
from autoptx.problem.tables import BareKernel
from autoptx.problem.target import Target
from autoptx.search.strategy import Ask
from autoptx.search.workers.process import per_problem


def prepare() -> None:
    """Compile the templates for small matrices once for all, since their searches are so short."""
    from autoptx import templates  # the search's own process has no use for Mako

    templates.compile_folder("gathered")


class Pick(NamedTuple):
    """A candidate, and about the memory and the time that building it takes."""

    candidate: Candidate
    memory: int
    seconds: float = 0.0


Survey = tuple[int, list[list[Pick]]]  # what `Builder.count` and `Builder.propose` give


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
    algorithms: tuple[BaseAlgorithm[Any, Any], ...] = ()  # or else autoptx's own

    def count(self, problem: Computation, sizes: Sequence[int]) -> int:
        """The length of the longest shortlist at `sizes`, or a UsageError if there is none."""
        if not self.names:
            _planner(problem, replace(self, lost=())).first_choice(sizes[-1])
        return max(len(self._choices(problem, Ask(n, 1))) for n in sizes)

    def survey(self, problem: Computation, sizes: Sequence[int], asks: Sequence[Ask]) -> Survey:
        """`count` and `propose` in one call, so that one process lists the candidates for both."""
        return self.count(problem, sizes), self.propose(problem, asks)

    def count_lost(self, problem: Computation, sizes: Sequence[int]) -> int:
        """How many more candidates there would be with a newer assembler."""
        return replace(self, lost=()).count(problem, sizes) - self.count(problem, sizes)

    def propose(self, problem: Computation, asks: Sequence[Ask]) -> list[list[Pick]]:
        planner = _planner(problem, self)
        limits = [None if self.names else ask.limit for ask in asks]
        return [
            [
                Pick(each, planner.build_bytes(each), planner.build_seconds(each))
                for each in self._choices(problem, ask)[:limit]
            ]
            for ask, limit in zip(asks, limits, strict=True)
        ]

    def build(self, problem: Computation, candidate: Candidate) -> BareKernel:
        """The kernel, which is assembled unless that is left to the driver."""
        from autoptx import templates

        bare = templates.render(_planner(problem, self).plan(candidate))
        ptx, arch = bare.kernel.ptx, bare.kernel.arch_for(self.arch)
        if self.ptxas and self.ptxas.reads(ptx):
            return bare.with_cubin(assemble(ptx, arch, self.ptxas))
        return bare

    def _choices(self, problem: Computation, ask: Ask) -> Sequence[Candidate]:
        planner = _planner(problem, self)
        if self.names:
            return list(map(planner.find, self.names))
        if ask.limit is None:
            return planner.menu().candidates
        if ask.leader:
            return planner.neighbours(planner.find(ask.leader), ask.n)
        return planner.shortlist(ask.n, self.aligned)


@per_problem
def _planner(problem: Computation, builder: Builder) -> Planner:
    families = () if builder.names else builder.families
    return Planner(
        problem, builder.target, families, without=builder.lost, algorithms=builder.algorithms
    )
