"""Chooses, among the entries of a matrix, those that serve a request."""

from __future__ import annotations

from autoptx.lookup.entries import StoredEntry
from autoptx.lookup.functions import HashedFunction
from autoptx.lookup.gpu import Gpu, similar_gpus
from autoptx.lookup.hashing import HashedMatrix
from autoptx.lookup.hints import Any, NamedTuple
from autoptx.lookup.key import options_key
from autoptx.lookup.ranges import subtract_ranges
from autoptx.lookup.withdrawn import why_withdrawn

REACH = 2  # a kernel serves any n within this factor of its tuned range


class Lookup(NamedTuple):
    """What a caller asked for, in canonical form."""

    a: HashedMatrix | HashedFunction
    options: dict[str, Any]
    n: int
    align: int
    gpu: str | Gpu | None
    chop: float
    similar: bool


def choose_entries(
    entries: list[StoredEntry], request: Lookup, differences: dict[str, float], reach: float
) -> list[StoredEntry]:
    """The best entry within a factor of `reach` of n; or, for an n of 0, the best for every n."""
    n = request.n
    usable = [one for one in _serving(entries, request) if request.gpu in (one.gpu, None)]

    def unfitness(one: StoredEntry) -> tuple[float, ...]:
        distance = one.distance(n) if n else 1
        other_align = one.align != request.align
        return max(distance, REACH), other_align, distance, differences[one.matrix], -one.align

    usable.sort(key=unfitness)
    if n:
        return [one for one in usable[:1] if one.distance(n) <= reach]
    kept: list[StoredEntry] = []
    for one in usable:
        if subtract_ranges(
            [one.n_range], [other.n_range for other in kept if other.gpu == one.gpu]
        ):
            kept.append(one)
    return kept


def _serving(entries: list[StoredEntry], request: Lookup) -> list[StoredEntry]:
    key = options_key(**request.options)
    return [one for one in entries if one.options == key and not why_withdrawn(one)]


def stand_ins(entries: list[StoredEntry], request: Lookup) -> list[Gpu]:
    """The similar GPUs whose kernels may serve the request, best first."""
    tuned = sorted({one.gpu for one in _serving(entries, request)})
    others = similar_gpus(request.gpu, tuned)
    if request.options["single_kernel"]:  # which promises the same kernel at every n
        return [] if request.gpu in tuned else others[:1]
    return others
