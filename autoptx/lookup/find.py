"""Finds kernels in a cache."""

import math
import os
import sqlite3
from contextlib import ExitStack

from autoptx.lookup.choice import REACH, Lookup, choose_entries, stand_ins
from autoptx.lookup.entries import StoredEntry, stored_entries, stored_gpus
from autoptx.lookup.errors import Miss, RequestError
from autoptx.lookup.failures import explained, retried
from autoptx.lookup.file import snapshot
from autoptx.lookup.functions import HashedFunction, hash_function, stored_dtype
from autoptx.lookup.gpu import Gpu, choose_gpu
from autoptx.lookup.hints import Any
from autoptx.lookup.inputs import hash_matrix
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.key import MAX_ALIGN, canonical_options, chop_tolerance, positive_count
from autoptx.lookup.misses import explain_miss, tune_command, why_untunable
from autoptx.lookup.near import near_matrices
from autoptx.lookup.paths import FilePath, absolute_path, default_cache_path
from autoptx.lookup.spool import record_miss


class Cache:
    """A cache to look kernels up in: a path, the bytes of its file, or None for the default.

    It holds no lock between lookups, and may be shared by threads. With `spool`, each miss
    is recorded in that directory for `autoptx tune --pending`.
    """

    kernel_type = TunedKernel

    def __init__(self, source: FilePath | bytes | None = None, *, spool: FilePath | None = None):
        self.spool = None if spool is None else absolute_path(spool)
        self.path: str | None = None
        self._name = "the cache given as bytes"
        self._memory: sqlite3.Connection | None = None
        if source is None or isinstance(source, str | os.PathLike):
            self._name = self.path = absolute_path(source or default_cache_path())
        else:
            content = bytes(memoryview(source))
            with explained(self._name):
                self._memory = snapshot(content, self._name)

    def find(
        self,
        a: Any,
        n: int,
        *,
        gpu: str | Gpu | None = None,
        align: int = 16,
        exact: bool = False,
        nearest: bool = False,
        label: str = "MATRIX",
        chop: float | None = None,
        similar: bool = False,
        **options: Any,
    ) -> TunedKernel:
        """The kernel for A and n, or `Miss`. `options` are those of `KEY_DEFAULTS`.

        `exact` forbids a near match; `nearest` accepts a range however far from n. `label` is
        what a miss calls A in its command. With `chop`, entries of up to that share of the largest
        are taken as zero. With `similar`, a GPU that has no kernel of its own may take one that was
        tuned on another GPU of the same architecture.

        In place of A there may be a saved function: its path, the bytes of its file, or its hash.
        It takes no `options`, and is found if it was tuned as one kernel.
        """
        request = _make_lookup(a, positive_count("n", n), gpu, align, chop, similar, options)
        return retried(lambda: self._serve(request, exact, label, nearest=nearest))[0]

    def find_all(
        self,
        a: Any,
        *,
        gpu: str | Gpu | None = None,
        align: int = 16,
        exact: bool = False,
        label: str = "MATRIX",
        chop: float | None = None,
        similar: bool = False,
        **options: Any,
    ) -> list[TunedKernel]:
        """The kernels for every tuned range of n, on every GPU unless `gpu` names one."""
        request = _make_lookup(a, 0, gpu, align, chop, similar, options)
        return retried(lambda: self._serve(request, exact, label, nearest=True))

    def _serve(self, request: Lookup, exact: bool, label: str, nearest: bool) -> list[TunedKernel]:
        """The kernels for a request, or `Miss`. An n of 0 stands for every n."""
        with explained(self._name), ExitStack() as stack:
            db = self._memory
            if self.path and (db := snapshot(self.path, self.path)):
                stack.callback(db.close)
            gpus = stored_gpus(db) if db else {}
            if request.n or request.gpu:
                request = request._replace(gpu=choose_gpu(request.gpu, gpus.values()))
            if db:
                kernels, reason = self._search(db, gpus, request, exact, nearest)
            else:
                kernels, reason = [], f"{self._name} is empty or does not exist"
        if reason and (obstacle := why_untunable(request)):
            if kernels:
                return kernels
            raise Miss(f"{reason}, and it cannot be tuned: {obstacle}")
        # Tuning takes only powers of two, and a pitch is aligned to each one that divides it.
        request = request._replace(align=math.gcd(request.align, MAX_ALIGN))
        if self.spool and request.n and reason:
            reason += record_miss(self.spool, request, exact)
        if not kernels:
            raise Miss(reason, tune_command(request, label, self.path))
        return kernels

    def _search(
        self,
        db: sqlite3.Connection,
        gpus: dict[int, Gpu],
        request: Lookup,
        exact: bool,
        nearest: bool,
    ) -> tuple[list[TunedKernel], str]:
        """The kernels that serve, and what is amiss if they need `nearest` or `similar` to."""
        a, differences = request.a, {request.a.hash: 0.0}
        if isinstance(a, HashedFunction):
            if not (dtype := stored_dtype(db, a)):
                return [], "this function has not been tuned as one kernel"
            request = request._replace(options=canonical_options({"dtype": dtype}))
        entries = stored_entries(db, gpus, differences)

        def choose(allowed: list[Any], reach: float = REACH) -> list[StoredEntry]:
            """The choice for the first of the allowed GPUs that has any."""
            asked = (request._replace(gpu=gpu) for gpu in allowed)
            choices = (choose_entries(entries, one, differences, reach) for one in asked)
            return next(filter(None, choices), [])

        chosen, reason = choose([request.gpu]), ""
        if not chosen or not request.n:
            dtype = request.options["dtype"]
            near = {} if isinstance(a, HashedFunction) else near_matrices(db, a, dtype)
            if not exact:
                differences |= near
                entries += stored_entries(db, gpus, near)
            if not (chosen := choose([request.gpu])):
                reason = explain_miss(db, entries, request, near)
                others = stand_ins(entries, request)
                chosen = choose(others)
                if chosen and not request.similar:
                    reason += f" (--similar or similar=True takes the kernel of {chosen[0].gpu})"
                    chosen = []
                if nearest and not chosen:
                    allowed = [request.gpu, *others] if request.similar else [request.gpu]
                    chosen = choose(allowed, math.inf)
        kernels = [
            self.kernel_type(db, one, request, differences[one.matrix], self._name)
            for one in chosen
        ]
        if kernels and request.n > kernels[0].max_n:
            return [], f"the kernel tuned nearest to it takes n up to {kernels[0].max_n} only"
        return kernels, reason


def open_cache(source: FilePath | bytes | None = None, *, spool: FilePath | None = None) -> Cache:
    """Open a cache for lookups. See `Cache`."""
    return Cache(source, spool=spool)


def _make_lookup(
    a: Any, n: int, gpu: Any, align: Any, chop: Any, similar: bool, options: dict[str, Any]
) -> Lookup:
    chop, align = chop_tolerance(chop), positive_count("align", align)
    function = hash_function(a)
    if function and (chop or options):
        name = "chop" if chop else min(options)
        raise RequestError(f"a saved function takes no {name}: its file says all that it computes")
    hashed = function or hash_matrix(a, chop)
    return Lookup(hashed, canonical_options(options), n, align, gpu, chop, similar)
