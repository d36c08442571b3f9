"""Decides which runs are fused: those whose kernels agree with PyFR's, and were timed faster."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from autoptx.gpu import is_exclusive, list_gpus
from autoptx.lookup.kernel import TunedKernel
from autoptx.problem.kernel import GENERATOR
from autoptx.pyfr.compose import Region, compose
from autoptx.pyfr.describe import leaves
from autoptx.pyfr.launches import FusedLaunch, Launch, Loader
from autoptx.pyfr.memory import Field
from autoptx.pyfr.operations import Operation
from autoptx.pyfr.supplier import Need, Supplier
from autoptx.pyfr.trial import Trial, Verdict
from autoptx.pyfr.verdicts import Verdicts

_FASTER = 0.97  # a smaller gain may be noise


@dataclass(frozen=True, eq=False)
class Run:
    """Kernels of PyFR's that follow each other within an element, and leave `dropped` unread."""

    kernels: tuple[Any, ...]
    operations: tuple[Operation, ...]
    dropped: tuple[Field, ...] = ()

    @cached_property
    def regions(self) -> list[Region]:
        return compose(self.operations, self.dropped)

    @cached_property
    def key(self) -> Hashable:
        """The same for each register bank of the stepper."""
        return tuple((region.function.hash, len(region.elements)) for region in self.regions)

    @cached_property
    def name(self) -> str:
        """A product for each dimension is named once."""
        steps = groupby(self.regions[0].operations, key=lambda x: getattr(x, "a", x))
        names = (next(same).name for _, same in steps)
        points = self.regions[0].results[-1].points
        return f"{', '.join(names)} ({points} points)"


class Fuser:
    """If it `retries`, it ignores what earlier starts found."""

    def __init__(self, backend: Any, supplier: Supplier, loader: Loader, retries: bool) -> None:
        self._backend, self._supplier, self._loader = backend, supplier, loader
        self._retries = retries
        self._needs: dict[Hashable, Need] = {}
        self._is_fused: dict[Hashable, bool] = {}

    def needs(self, run: Run) -> list[Need]:
        """One for each region. They must be settled before `launch`."""
        return [self._need(run, region) for region in run.regions]

    def launch(
        self, run: Run, rivals: Callable[[], Sequence[Launch]], before_send: bool = False
    ) -> FusedLaunch | None:
        """None unless it is faster than `rivals`, which may be only what comes `before_send`."""
        key, needs = (run.key, before_send), self.needs(run)
        kernels = [need.kernel for need in needs if need.kernel]
        if key not in self._is_fused:
            if len(kernels) < len(needs):
                verdict = Verdict(self._why_no_kernel(needs))
            else:
                verdict = self._verdict(run, kernels, rivals, key)
            self._is_fused[key] = self._report(run, verdict, before_send)
        return FusedLaunch(self._loader, run.regions, kernels) if self._is_fused[key] else None

    def decline(self, name: str, reason: str) -> None:
        """Count a run that has no function, once however many graphs have it."""
        if (name, reason) not in self._is_fused:
            self._is_fused[name, reason] = False
            self._supplier.count_run(name, False, reason)

    def _need(self, run: Run, region: Region) -> Need:
        function, n = region.function, len(region.elements)
        if (key := (function.hash, n)) not in self._needs:
            need = self._needs[key] = Need(f"PyFR {run.name}", function, n, {})
            if failure := self._verdicts.recall(self._search_facts(need)):
                need.failure = failure.flaw
        return self._needs[key]

    def _why_no_kernel(self, needs: Sequence[Need]) -> str:
        failed = [need for need in needs if need.failure and not need.kernel]
        if not is_exclusive(self._backend.cuda.dev):  # which says nothing about the function
            for need in failed:
                self._verdicts.keep(self._search_facts(need), Verdict(need.failure))
        return f"it has no kernel: {failed[0].failure}" if failed else "it has not been tuned"

    def _verdict(
        self,
        run: Run,
        kernels: Sequence[TunedKernel],
        rivals: Callable[[], Sequence[Launch]],
        key: Hashable,
    ) -> Verdict:
        facts = key, self._gpu, [hashlib.sha256(kernel.cubin).hexdigest() for kernel in kernels]
        if verdict := self._verdicts.recall(facts):
            return verdict
        self._backend.finish()
        stock = [getattr(leaf, "stock", leaf) for kernel in run.kernels for leaf in leaves(kernel)]
        fused = FusedLaunch(self._loader, run.regions, kernels)
        try:
            verdict = Trial(self._backend.cuda, run.regions).judge(fused, stock, rivals())
        except MemoryError:
            return Verdict("the host has no memory to check it")
        if verdict.flaw:  # this may depend on the flow, so it is not remembered
            self._supplier.say(f"{run.name} is not fused: {verdict.flaw}")
        else:
            self._verdicts.keep(facts, verdict)
        return verdict

    def _report(self, run: Run, verdict: Verdict, before_send: bool) -> bool:
        flaw, fused, apart = verdict
        is_fused = not flaw and fused < _FASTER * apart
        rival = "for what an MPI send waits for" if before_send else "apart"
        times = f"{1e6 * fused:,.1f} us, against {1e6 * apart:,.1f} us {rival}"
        self._supplier.count_run(run.name, is_fused, flaw or times)
        return is_fused

    def _search_facts(self, need: Need) -> Hashable:
        return getattr(need.a, "hash", None), need.n, self._gpu, GENERATOR

    @cached_property
    def _gpu(self) -> str:
        return str(list_gpus()[self._backend.cuda.dev])

    @cached_property
    def _verdicts(self) -> Verdicts:
        return Verdicts(forgets=self._retries)
