"""Chooses a kernel that no GPU will verify.

ptxas miscompiles a few of the kernels in which it spills registers, so none of those is chosen.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from autoptx import templates
from autoptx.assembler.ptxas import AssemblerError, find_ptxas, how_to_install, spills
from autoptx.errors import UsageError
from autoptx.plan import Candidate, Planner
from autoptx.problem.tables import BareKernel
from autoptx.problem.target import Target, find_target, target_names


def later_targets(target: Target) -> list[Target]:
    """`target`'s architecture and all later ones, each of which runs its plain PTX."""
    targets = map(find_target, target_names())
    return [each for each in targets if each.sm >= target.sm and not each.specific]


def checkable_architectures(target: Target) -> list[str]:
    """Those of `later_targets` that some ptxas knows, of which there must be one."""
    known = [each.name for each in later_targets(target) if find_ptxas(arch=each.name)]
    if not known:
        raise AssemblerError(
            f"an untuned kernel needs a ptxas that knows {target.name}, to rule out those that "
            f"spill registers and may be miscompiled. {how_to_install(None, target.name)}"
        )
    return known


def is_spilling(bare: BareKernel, architectures: Sequence[str]) -> bool:
    """Whether it spills on any of them. The first is asked alone, since the rest mostly agree."""
    first, *others = dict.fromkeys(map(bare.kernel.arch_for, architectures))
    spills_on = partial(spills, bare.kernel.ptx)
    with ThreadPoolExecutor() as pool:
        return spills_on(first) or any(pool.map(spills_on, others))


class UntunedKernels:
    """A planner's best kernels that spill on none of `architectures`, in PTX up to `newest_ptx`."""

    def __init__(
        self,
        planner: Planner,
        architectures: Sequence[str],
        newest_ptx: tuple[int, int] | None = None,
    ) -> None:
        self._planner, self._architectures, self._newest_ptx = planner, architectures, newest_ptx
        self._built: dict[Candidate, BareKernel | str] = {}

    def best(self, n: int, aligned: bool) -> BareKernel:
        first = self._planner.first_choice(n, aligned)
        for candidate in self._planner.in_order(n, aligned):
            if candidate not in self._built:
                self._built[candidate] = self._build(candidate)
            if isinstance(built := self._built[candidate], BareKernel):
                return built
        raise UsageError(
            f"no candidate is fit to go untuned ({first.name}: {self._built[first]}); "
            "try another --family, or `autoptx tune`"
        )

    def _build(self, candidate: Candidate) -> BareKernel | str:
        """The kernel, or why it must not be chosen."""
        plan = self._planner.plan(candidate)
        if self._newest_ptx and plan.ptx_version > self._newest_ptx:
            return "its PTX is too new for the oldest driver that autoptx supports"
        bare = templates.render(plan)
        try:
            return "ptxas spills registers" if is_spilling(bare, self._architectures) else bare
        except AssemblerError as error:
            return str(error)
