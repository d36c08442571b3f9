"""Says why a lookup missed, and what mends that."""

import sqlite3

from autoptx.lookup.choice import Lookup
from autoptx.lookup.entries import StoredEntry, checksum
from autoptx.lookup.errors import RequestError
from autoptx.lookup.functions import HashedFunction
from autoptx.lookup.hashing import MAX_NONZEROS, ROUND_OFF, HashedMatrix
from autoptx.lookup.hints import Any
from autoptx.lookup.key import MAX_N, NARROW_FLOATS, canonical_options, key_options, overflows
from autoptx.lookup.near import near_matrices
from autoptx.lookup.paths import absolute_path, default_cache_path
from autoptx.lookup.withdrawn import why_withdrawn
from autoptx.lookup.words import (
    describe_option,
    describe_round_off,
    format_ranges,
    option_flags,
    path_argument,
)


def explain_miss(
    db: sqlite3.Connection, entries: list[StoredEntry], request: Lookup, near: dict[str, float]
) -> str:
    a = request.a
    subject = (
        "this function" if isinstance(a, HashedFunction) else "this {} x {} matrix".format(*a.shape)
    )
    if not entries:
        if near:
            gap = f"{min(near.values()):.1e} of the largest entry"
            return f"{subject} has only a near match (off by {gap}), and an exact one was asked for"
        hint = (
            "" if isinstance(a, HashedFunction) else _hint_for_miss(db, a, request.options["dtype"])
        )
        return f"{subject} has not been tuned" + (f" ({hint})" if hint else "")

    def mismatches(one: StoredEntry) -> list[str]:
        options = key_options(one.options)
        names = [name for name in options if options[name] != request.options.get(name)]
        return names if request.gpu in (one.gpu, None) else [*names, "gpu"]

    names = min(map(mismatches, entries), key=lambda names: (len(names), names))
    closest = [one for one in entries if mismatches(one) == names]
    if not names:
        nearest = min(closest, key=lambda one: one.distance(request.n or one.n_low))
        if why := why_withdrawn(nearest):
            return f"the kernel of {subject} is withdrawn: {why}"
        spans = format_ranges(one.n_range for one in closest)
        whole = spans.startswith("1..") and "," not in spans
        covered = f"up to {spans[3:]}" if whole else f"= {spans}"
        wanted = format_ranges([(request.n, request.n)])
        return f"the tuning of {subject} covers n {covered}, not {wanted}"

    def describe(gpu: object, options: dict[str, Any]) -> str:
        parts = [describe_option(name, options.get(name)) for name in names if name != "gpu"]
        return " ".join([*parts, str(gpu)] if "gpu" in names else parts)

    have = " or ".join(sorted({describe(one.gpu, key_options(one.options)) for one in closest}))
    return f"{subject} is tuned for {have} only, not {describe(request.gpu, request.options)}"


def _hint_for_miss(db: sqlite3.Connection, a: HashedMatrix, dtype: str) -> str:
    """What the cache has that the caller may have meant, or what else may be amiss, or ""."""
    m, k = a.shape
    # Transposing a large A takes seconds, so the facts that it keeps are compared first.
    query = "SELECT 1 FROM matrices WHERE m = ? AND k = ? AND nnz = ? AND norm BETWEEN ? AND ?"
    possible = db.execute(query, (k, m, len(a.nonzeros), 0.99 * a.norm, 1.01 * a.norm)).fetchone()
    if possible and _is_stored(db, a.transposed(), dtype):
        return "but its transpose has: see --transpose"
    if count := a.count_round_off():
        stored = _is_stored(db, a.chopped(ROUND_OFF), dtype)
        found = ", and the cache has that matrix" * stored
        return describe_round_off(count, len(a.nonzeros), "--chop {0} or chop={0}") + found
    query = "SELECT 1 FROM matrices WHERE pattern = ? AND m = ?"
    if db.execute(query, (checksum(a.pattern), m)).fetchone():
        return "the cache has its zero pattern, but with values that differ beyond rounding"
    return ""


def _is_stored(db: sqlite3.Connection, a: HashedMatrix, dtype: str) -> bool:
    """Whether the cache has A, or a near match."""
    exact = db.execute("SELECT 1 FROM matrices WHERE hash = ?", (a.hash,)).fetchone()
    return bool(exact or near_matrices(db, a, dtype))


def why_untunable(request: Lookup) -> str:
    """Why `autoptx tune` would refuse the request, or "" if it would not."""
    a, dtype = request.a, request.options["dtype"]
    if request.n > MAX_N:
        return f"n is limited to {MAX_N:.0e}"
    if isinstance(a, HashedFunction):
        return ""
    try:
        canonical_options(request.options, a.shape)
    except RequestError as error:
        return str(error)
    if len(a.nonzeros) > MAX_NONZEROS:
        return f"A is limited to {MAX_NONZEROS:,} nonzeros"
    if dtype in NARROW_FLOATS:
        if overflows(a.norm, dtype) and overflows(a.largest, dtype):
            return f"an entry of A overflows {dtype}"
    elif dtype != "f64":
        values = set(a.nonzeros)
        if not (values.issubset(range(-128, 128)) or values.issubset(range(256))):
            return "the entries of A are not whole numbers that all fit s8, or all fit u8"
    return ""


def tune_command(request: Lookup, label: str, path: str | None) -> str:
    import shlex

    if label == "MATRIX" and isinstance(request.a, HashedFunction):
        label = request.a.label
    words = ["autoptx", "tune", path_argument(str(label)), "--n", str(request.n or "1..1e6")]
    words += option_flags(request.options, request.align)
    if request.chop:
        words += ["--chop", repr(request.chop)]
    if path and path != absolute_path(default_cache_path()):
        words += ["--cache", path]
    return shlex.join(words)
