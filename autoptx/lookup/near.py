"""Finds the stored matrices that differ from A only by rounding."""

import math
import sqlite3
from array import array
from collections.abc import Sequence

from autoptx.lookup.entries import checksum, unpack
from autoptx.lookup.errors import RequestError
from autoptx.lookup.hashing import HashedMatrix
from autoptx.lookup.key import NARROW_FLOATS

_NEAR_OF_LARGEST, _NEAR_OF_ITSELF = 1e-13, 1e-10  # for f64
_WITHIN_AN_F32_ULP = 2.0**-25


def near_difference(ours: Sequence[float], theirs: Sequence[float], dtype: str) -> float | None:
    """The largest gap over the largest entry, or None if the nonzeros differ beyond rounding."""
    largest = max(max(ours), -min(ours))
    widest = 0.0
    # Most pairs pass the first test of the loop, which is all that a large A has time for.
    safe = _WITHIN_AN_F32_ULP if dtype in NARROW_FLOATS else _NEAR_OF_ITSELF
    for x, y in zip(ours, theirs, strict=True):
        if x != y:
            gap = abs(x - y)
            if gap > safe * abs(x) and not _round_alike(x, y, dtype):
                return None
            if gap > widest:
                widest = gap
    difference = widest / largest
    if dtype in NARROW_FLOATS:
        return difference
    return difference if dtype == "f64" and difference <= _NEAR_OF_LARGEST else None


def _round_alike(x: float, y: float, dtype: str) -> bool:
    """Whether they round to one number of a narrow type, or to neighbours in f32.

    Another CPU may change the last bit of an f32. The last bit of a narrower type is the user's.
    """
    if dtype not in NARROW_FLOATS:
        return False
    if _position(x, dtype) == _position(y, dtype):
        return True
    return abs(_position(x, "f32") - _position(y, "f32")) <= 1


def _position(value: float, dtype: str) -> float:
    """How many numbers of the type lie between zero and `value`, once it is rounded."""
    if dtype == "tf32":  # an f32 loses 13 bits, and a tie goes away from zero
        return int(_position(value, "f32") / 2**13 + math.copysign(0.5, value))
    bits, lowest, _ = NARROW_FLOATS[dtype]
    exponent = max(math.frexp(value)[1] - bits, lowest)
    steps = round(math.ldexp(abs(value), -exponent)) + ((exponent - lowest) << (bits - 1))
    return math.copysign(steps, value)


def near_matrices(db: sqlite3.Connection, a: HashedMatrix, dtype: str) -> dict[str, float]:
    """The other stored matrices that differ from A only by rounding, each with its difference."""
    if not math.isfinite(a.norm):
        if all(map(math.isfinite, a.nonzeros)):
            return {}  # the norm overflows, so only the hash can find this A
        raise RequestError("A holds a value that is infinite or not a number")
    # Near matrices have near norms, so the index spares us reading the others.
    bits, lowest = NARROW_FLOATS.get(dtype, (34, -1074))[:2]
    slack = 8 * (a.norm * 0.5**bits + math.sqrt(len(a.nonzeros)) * 2.0**lowest)
    rows = db.execute(
        "SELECT hash, digest, size, data FROM matrices JOIN blobs ON digest = nonzeros "
        "WHERE pattern = ? AND norm BETWEEN ? AND ? AND m = ? AND hash != ?",
        (checksum(a.pattern), a.norm - slack, a.norm + slack, a.shape[0], a.hash),
    )
    found = {}
    for name, *blob in rows:
        difference = near_difference(a.nonzeros, array("d", unpack(*blob)), dtype)
        if difference is not None:
            found[name] = difference
    return found
