"""Checks and times autoptx's winner and its peers for one case, on the same buffers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from autoptx.errors import AutoptxError
from autoptx.gpu.buffers import Launcher, Operands
from autoptx.gpu.device import Device
from autoptx.lookup.baselines import CUSPARSE
from autoptx.measure.baselines import Libraries, LibraryTime, Variant, time_variant
from autoptx.measure.placement import Case, Placement
from autoptx.measure.timing import copy_rate, time_launchers, warm_up
from autoptx.measure.verify import Verifier
from autoptx.problem.product import Problem
from autoptx.problem.results import Winner
from autoptx.search.workers.process import per_problem
from benchmarks.peers import cusparselt
from benchmarks.peers.gimmik_build import Recipe
from benchmarks.peers.gimmik_launch import GIMMIK, Gimmik
from benchmarks.records import Record

_FINALISTS = 3  # of GiMMiK's variants
# A peer that takes this many times the best one is not timed again.
_HOPELESS_RATIO = 2
_WARM_SECONDS = 0.02  # the clock falls while the host makes a reference


@dataclass(frozen=True)
class Task:
    """A fused sum has `parts`. `recipes` are GiMMiK's for each part, or for the whole.

    `banned` names peers that have brought down a worker.
    """

    winner: Winner
    n: int
    align: int
    parts: Sequence[Problem]
    recipes: list[list[Recipe]]
    banned: Collection[str] = ()


class Peer(NamedTuple):
    """A variant that is right, its first time, and the verifier whose operands it takes."""

    time: LibraryTime
    verifier: Verifier


@per_problem
def _libraries(problem: Problem, device: Device) -> tuple[Verifier, Libraries]:
    verifier = Verifier(device, problem)
    return verifier, Libraries(verifier)


class Measurement:
    """`announce` is given each peer's name before its first launch, and "" once it is safe."""

    def __init__(
        self, device: Device, problem: Problem, task: Task, announce: Callable[[str], object]
    ) -> None:
        self._device, self._problem, self._task, self._announce = device, problem, task, announce
        self._verifier, _ = _libraries(problem, device)
        self._case = Case(task.n, task.align)
        self._left_out = dict.fromkeys(task.banned, "crashed or hung")
        self._resources = ExitStack()

    def run(self) -> Record:
        with self._resources:
            ours, task = self._load_winner(), self._task
            peers = self._chains() if task.parts else self._peers(self._problem, task.recipes[0])
            micros, peer_times = self._time_in_turn(ours, peers)
        best: dict[str, Record] = {}
        for variant, time in sorted(peer_times.items(), key=lambda pair: pair[1]):
            best.setdefault(variant.library, {"us": time, "kernel": variant.name})
        moved = self._problem.bytes_per_column * task.n * Placement(self._problem, self._case).batch
        return {
            "gpu": self._device.card.gpu.name,
            "floor_us": 1e6 * moved / copy_rate(self._device),
            "autoptx_us": micros[0],
            "autoptx_dependent_us": micros[1] if len(ours) > 1 else None,
            "candidate": task.winner.kernel.candidate,
            "peers": best,
            "left_out": self._left_out,
        }

    def _load_winner(self) -> list[Launcher]:
        """Its plain launch, and its dependent one if it has that."""
        kernel = self._task.winner.kernel
        plain = self._resources.enter_context(self._device.load(kernel, self._task.winner.cubin))
        verdict = self._verifier.verify(plain, self._case)
        if not verdict.ok:
            raise AutoptxError(f"{kernel.candidate} gives a wrong answer: {verdict.detail}")
        return [plain, *[partial(plain, dependent=True)] * kernel.launch.dependent_launch]

    def _time_in_turn(
        self, ours: list[Launcher], peers: list[Peer]
    ) -> tuple[list[float], dict[Variant, float]]:
        """Microseconds. A peer that takes other operands is timed just as carefully, but alone."""

        def timed(verifier: Verifier, launchers: list[Launcher], case: Case) -> list[float]:
            return [1e6 * x for x in time_launchers(verifier.inputs, launchers, case.n, case.align)]

        times = {peer.time.variant: 1e6 * peer.time.seconds for peer in peers}
        limit = _HOPELESS_RATIO * min(times.values(), default=0)
        alike = []
        warm_up(self._device, _WARM_SECONDS)
        for (variant, case, _), verifier in peers:
            if times[variant] > limit:
                continue
            if verifier is self._verifier and case == self._case:
                alike.append(variant)
            else:
                (times[variant],) = timed(verifier, [variant.launch], case)
        micros = timed(self._verifier, ours + [each.launch for each in alike], self._case)
        return micros[: len(ours)], times | dict(zip(alike, micros[len(ours) :], strict=True))

    def _peers(self, problem: Problem, recipes: Sequence[Recipe]) -> list[Peer]:
        verifier, libraries = _libraries(problem, self._device)
        gimmik = []
        for recipe in recipes:
            if recipe.variant not in self._task.banned:
                with self._on_trial(recipe.variant):
                    launch = self._resources.enter_context(Gimmik(self._device, recipe))
                    variant = Variant(GIMMIK, recipe.variant, launch)
                    gimmik.append(time_variant(verifier, variant, self._case))
        times = sorted(gimmik, key=lambda each: each.seconds)[:_FINALISTS]
        with self._on_trial(CUSPARSE):  # cuBLAS has not been seen to crash
            times += libraries.time(self._case, without=self._task.banned)
        self._left_out |= libraries.left_out
        peers = [Peer(time, verifier) for time in times]
        if cusparselt.takes(problem) and cusparselt.NAME not in self._task.banned:
            with self._on_trial(cusparselt.NAME):
                padded, variant = cusparselt.prepare(verifier)
                peers.append(Peer(time_variant(padded, variant, self._case), padded))
        return peers

    def _chains(self) -> list[Peer]:
        """For a sum: each library's best launch for every term, and the best of any library."""
        ranked = []
        for part, recipes in zip(self._task.parts, self._task.recipes, strict=True):
            peers = sorted(self._peers(part, recipes), key=lambda peer: peer.time.seconds)
            ranked.append([peer.time.variant for peer in peers])
        chains: dict[str, Peer] = {}
        for library in (*dict.fromkeys(variant.library for variant in ranked[0]), None):
            usable = [[each for each in term if library in (each.library, None)] for term in ranked]
            if all(usable) and (name := " + ".join(each[0].name for each in usable)) not in chains:
                launch = partial(_launch_terms, [each[0].launch for each in usable])
                variant = Variant(library or "two libraries", name, launch)
                with self._on_trial(name):
                    time = time_variant(self._verifier, variant, self._case)
                    chains[name] = Peer(time, self._verifier)
        return list(chains.values())

    @contextmanager
    def _on_trial(self, name: str) -> Iterator[None]:
        self._announce(name)
        try:
            yield
        except AutoptxError as error:
            self._device.synchronize()  # raises if the error has spoilt the context
            self._left_out[name] = str(error)
        self._announce("")


def _launch_terms(launchers: Sequence[Launcher], operands: Operands) -> None:
    for index, (launch, b) in enumerate(zip(launchers, operands.b, strict=True)):
        launch(replace(operands, b=(b,), beta=1.0 if index else operands.beta))
