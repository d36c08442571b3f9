"""Sets of threads, and their registers.

A register is an unsigned (or bool) array with one value per thread, or one value for all. It is
never changed in place. Its taint says which bytes are undefined: bit i of byte t of a Python
integer stands for byte i of thread t's value. Nearly all taints are 0, which costs nothing.
"""

from functools import cached_property

import numpy as np

from tests.ptx.memory import PtxError

WARP = 32

_ANY_TO_ALL = bytes([0] + [255] * 255)
_BITS_TO_BYTES = (
    np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little") * np.uint8(255)
).view(np.uint64)


def to_bits(per_thread):
    """An integer with one byte per thread, from an array of bools or bytes."""
    return int.from_bytes(per_thread.tobytes(), "little")


def to_taint(shadow):
    """The taint that marks the nonzero bytes of `shadow`."""
    marked = np.ascontiguousarray(shadow).view(np.uint8).reshape(len(shadow), -1) != 0
    return to_bits(np.packbits(marked, axis=1, bitorder="little"))


class Lanes:
    """A set of threads: byte t of `bits` is 1 if thread t is in it."""

    def __init__(self, bits, width):
        self.bits = bits
        self.bytes = bits * 255
        self.mask = np.frombuffer(bits.to_bytes(width, "little"), bool)
        self.index = np.flatnonzero(self.mask)
        self.count = len(self.index)

    @cached_property
    def warp(self):
        """Each thread's warp."""
        return self.index // WARP

    @cached_property
    def warps(self):
        return np.unique(self.warp).tolist()

    @cached_property
    def whole_warps(self):
        return to_bits(self.mask.reshape(-1, WARP).all(axis=1).repeat(WARP))


class Registers:
    """The registers of `width` threads, of which the set `live` have not exited."""

    def __init__(self, values, defined, live):
        self.width = len(live)
        self.live = to_bits(live)
        self.everyone = to_bits(np.ones(self.width, bool))
        self._undefined = self.everyone * 255
        self._lanes = {}
        self.values = values
        self.taints = [0 if is_defined else self._undefined for is_defined in defined]

    def lanes(self, bits):
        if (lanes := self._lanes.get(bits)) is None:
            lanes = self._lanes[bits] = Lanes(bits, self.width)
        return lanes

    def where(self, slot, wanted, lanes):
        """Those of `lanes` in which a predicate has the `wanted` value, or None."""
        self._check_defined(slot, lanes, "a predicate")
        value = self.values[slot]
        if len(value) == 1:
            return lanes if value[0] == wanted else None
        bits = lanes.bits & to_bits(value if wanted else ~value)
        return self.lanes(bits) if bits else None

    def write(self, slot, lanes, value, taint=0):
        """Set a register in `lanes`, from a value and a taint that cover all threads."""
        if lanes.bits == self.live:
            self.values[slot], self.taints[slot] = value, taint
            return
        old = self.taints[slot]
        if old is not self._undefined:
            value = np.where(lanes.mask, value, self.values[slot])
        self.values[slot] = value
        if old or taint:
            self.taints[slot] = old ^ ((old ^ taint) & lanes.bytes)

    def put(self, slot, lanes, value, shadow=None):
        """Set a register from arrays that have one entry for each of `lanes`."""
        taint = 0 if shadow is None else to_taint(self._scatter(shadow, lanes))
        self.write(slot, lanes, self._scatter(value, lanes), taint)

    def pick(self, slot, lanes):
        """A register's value in each of `lanes`."""
        value = self.values[slot]
        if len(value) == 1:
            return value.repeat(lanes.count)
        return value if lanes.count == self.width else value.take(lanes.index)

    def defined(self, slot, lanes, use):
        """As `pick`, for a `use` that must not depend on an undefined value."""
        self._check_defined(slot, lanes, use)
        return self.pick(slot, lanes).astype(np.int64)

    def address(self, operand, lanes):
        slot, offset = operand
        addresses = self.defined(slot, lanes, "an address") + offset
        return addresses & 0xFFFFFFFF if self.values[slot].itemsize == 4 else addresses

    def is_tainted(self, slots, lanes):
        return any(self.taints[slot] and self.taints[slot] & lanes.bytes for slot in slots)

    def shadow(self, slot):
        """An array like the register, for all threads, with every bit set in undefined bytes."""
        taint = np.frombuffer(self.taints[slot].to_bytes(self.width, "little"), np.uint8)
        return _BITS_TO_BYTES.take(taint).astype(self.values[slot].dtype)

    def spread(self, taint):
        """Mark all of each value that is undefined in part."""
        marks = taint.to_bytes(self.width, "little").translate(_ANY_TO_ALL)
        return int.from_bytes(marks, "little")

    def _scatter(self, value, lanes):
        if lanes.count == self.width:
            return np.ascontiguousarray(value)
        full = np.zeros(self.width, value.dtype)
        full[lanes.index] = value
        return full

    def _check_defined(self, slot, lanes, use):
        if self.taints[slot] and self.taints[slot] & lanes.bytes:
            raise PtxError(f"an uninitialised value is used as {use}")
