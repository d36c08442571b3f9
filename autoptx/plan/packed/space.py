"""Lists the most promising candidates of each packed design of `configs/spaces.toml`."""

from contextlib import suppress

from autoptx.config import read_config
from autoptx.plan.algorithm import Unfit
from autoptx.plan.gathered.space import OutsideDesign, check_size, drafts, settle
from autoptx.plan.packed.candidate import PackedCandidate
from autoptx.plan.packed.cost import estimate_ns
from autoptx.plan.packed.geometry import PackedGeometry
from autoptx.problem.product import Problem
from autoptx.problem.target import Target

# Each feed of a design keeps so many for each n: for a stream of tiles, and for about one wave.
_KEPT = {1 << 22: 10, 1 << 13: 3}


def list_candidates(problem: Problem, target: Target) -> list[PackedCandidate]:
    found: dict[PackedCandidate, None] = {}
    for design in read_config("spaces")["packed"]:
        by_feed: dict[str, dict[PackedCandidate, PackedGeometry]] = {}
        for draft, _ in drafts(design, PackedCandidate):
            with suppress(OutsideDesign, Unfit):
                candidate = settle(problem, target, draft, 0, design)
                geometry = PackedGeometry(problem, target, candidate)
                check_size(geometry)
                if geometry.stores_in_bulk or not geometry.loads_in_bulk:
                    by_feed.setdefault(candidate.feed, {})[candidate] = geometry
        for fitting in by_feed.values():
            for n, count in _KEPT.items():
                times = {each: estimate_ns(geometry, n) for each, geometry in fitting.items()}
                found |= dict.fromkeys(sorted(times, key=times.__getitem__)[:count])
    return list(found)
