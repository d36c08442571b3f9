"""Checks and times autoptx's winner and its peers for one case, on the same buffers."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from autoptx.cache.catalog import Catalog
from autoptx.errors import AutoptxError
from autoptx.gpu.buffers import Launcher, Operands
from autoptx.gpu.device import Device, LoadedKernel
from autoptx.measure.cublas import Cublas
from autoptx.measure.cusparse import Cusparse
from autoptx.measure.placement import Case
from autoptx.measure.reference import library_arithmetic
from autoptx.measure.timing import QUICK, copy_rate, time_launchers
from autoptx.measure.verify import Verifier
from benchmarks.cases import SuiteCase
from benchmarks.gimmik_build import Recipe
from benchmarks.peers import Gimmik

FINALISTS = 3  # of GiMMiK's variants
# cuSPARSE can take a hundred times as long as the rest, so one launch decides if it is timed.
_HOPELESS_RATIO, _LAUNCH_SECONDS = 2, 50e-6


class Peer(NamedTuple):
    library: str
    name: str
    launch: Launcher


@dataclass(frozen=True)
class Task:
    """`banned` names peers that have brought down a worker."""

    case: SuiteCase
    recipes: list[list[Recipe]]
    cache: Path
    banned: Collection[str] = ()


class Measurement:
    """`announce` is given each peer's name before its first launch, and "" once it is safe."""

    def __init__(self, device: Device, task: Task, announce: Callable[[str], object]) -> None:
        self._device, self._task, self._announce = device, task, announce
        self._n, self._align = task.case.n, task.case.align
        self._placed = Case(self._n, self._align)
        self._left_out = dict.fromkeys(task.banned, "crashed or hung")
        self._resources = ExitStack()

    def run(self) -> dict[str, Any]:
        with self._resources:
            return self._compare()

    def _compare(self) -> dict[str, Any]:
        case, verifier = self._task.case, Verifier(self._device, self._task.case.problem)
        winner = self._load_winner()
        dependent = partial(winner, dependent=True)
        kernel = winner.kernel
        ours: list[Launcher] = [winner, dependent] if kernel.launch.dependent_launch else [winner]
        for launch in ours:
            verdict = verifier.verify(
                launch, self._placed, arithmetic=kernel.arithmetic, k_parts=kernel.k_parts
            )
            if not verdict.ok:
                raise AutoptxError(f"{kernel.candidate} gives a wrong answer: {verdict.detail}")

        if len(case.parts) == 1:
            peers = self._finalists(verifier, self._task.recipes[0])
        else:
            peers = self._chains(verifier)
        launchers = ours + [peer.launch for peer in peers]
        micros = [
            1e6 * each for each in time_launchers(verifier.inputs, launchers, self._n, self._align)
        ]
        best: dict[str, dict[str, Any]] = {}
        for time, peer in sorted(zip(micros[len(ours) :], peers, strict=True), key=lambda x: x[0]):
            best.setdefault(peer.library, {"us": time, "kernel": peer.name})
        return {
            "gpu": self._device.card.gpu.name,
            "floor_us": 1e6 * case.problem.bytes_per_column * self._n / copy_rate(self._device),
            "autoptx_us": micros[0],
            "autoptx_dependent_us": micros[1] if len(ours) > 1 else None,
            "candidate": kernel.candidate,
            "peers": best,
            "left_out": self._left_out,
        }

    def _load_winner(self) -> LoadedKernel:
        catalog, gpu = Catalog(self._task.cache), self._device.card.gpu
        entries = catalog.winners(self._task.case.problem, gpu, self._align, ((self._n, self._n),))
        if not entries:
            raise AutoptxError("the cache has no winner for this case")
        return self._resources.enter_context(self._device.load(*catalog.code(entries[0])))

    def _finalists(self, verifier: Verifier, recipes: Sequence[Recipe]) -> list[Peer]:
        """The peers that are right, and fast enough to be worth timing with care."""
        device, problem = self._device, verifier.problem
        peers = [
            peer
            for recipe in recipes
            for peer in self._try(
                verifier, "gimmik", recipe.variant, partial(Gimmik, device, recipe)
            )
        ]
        if len(peers) > FINALISTS:
            peers = self._fastest_first(verifier, peers)[:FINALISTS]
        peers += self._try(verifier, "cublas", "cublas", partial(Cublas, device, problem))
        for sparse in self._try(
            verifier, "cusparse", "cusparse", partial(Cusparse, device, problem)
        ):
            launchers = [peer.launch for peer in (sparse, *peers)]
            own, *others = time_launchers(
                verifier.inputs, launchers, self._n, self._align, give_up_seconds=0
            )
            if own < _HOPELESS_RATIO * min(others, default=own) + _LAUNCH_SECONDS:
                peers.append(sparse)
            else:
                self._left_out[sparse.name] = f"one launch took {1e6 * own:.0f} us"
        return peers

    def _chains(self, verifier: Verifier) -> list[Peer]:
        """For a sum: each library's best launch for every term, and the best of any library."""
        ranked = []
        for part, recipes in zip(self._task.case.parts, self._task.recipes, strict=True):
            part_verifier = Verifier(self._device, part)
            ranked.append(
                self._fastest_first(part_verifier, self._finalists(part_verifier, recipes))
            )
        chains: dict[str, Peer] = {}
        for library in ("gimmik", "cublas", "cusparse", "mixed"):
            usable = [[p for p in peers if library in (p.library, "mixed")] for peers in ranked]
            if all(usable):
                name = " + ".join(peers[0].name for peers in usable)
                launch = partial(_launch_terms, [peers[0].launch for peers in usable])
                if name not in chains and self._is_right(verifier, name, launch):
                    chains[name] = Peer(library, name, launch)
        return list(chains.values())

    def _fastest_first(self, verifier: Verifier, peers: list[Peer]) -> list[Peer]:
        if len(peers) < 2:
            return peers
        times = time_launchers(
            verifier.inputs, [peer.launch for peer in peers], self._n, self._align, QUICK
        )
        return [peers[index] for index in sorted(range(len(peers)), key=times.__getitem__)]

    def _try(
        self, verifier: Verifier, library: str, name: str, load: Callable[[], Any]
    ) -> list[Peer]:
        """The peer, if it loads and gets every entry right."""
        if name in self._task.banned:
            return []
        self._announce(name)
        peers = []
        try:
            launch = load()
            if hasattr(launch, "close"):
                self._resources.callback(launch.close)
            if self._is_right(verifier, name, launch):
                peers = [Peer(library, name, launch)]
        except AutoptxError as error:
            self._device.synchronize()  # raises if the error has spoilt the context
            self._left_out[name] = str(error)
        self._announce("")
        return peers

    def _is_right(self, verifier: Verifier, name: str, launch: Launcher) -> bool:
        allowed = library_arithmetic(verifier.problem.dtype)
        verdict = verifier.verify(launch, self._placed, arithmetic=allowed)
        if not verdict.ok:
            self._left_out[name] = f"wrong answer: {verdict.detail}"
        return verdict.ok


def _launch_terms(launchers: Sequence[Launcher], operands: Operands) -> None:
    for index, (launch, b) in enumerate(zip(launchers, operands.b, strict=True)):
        launch(replace(operands, b=(b,), beta=1.0 if index else operands.beta))
