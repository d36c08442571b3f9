"""Global and constant memory."""

import numpy as np

# The bits of an address above this one say which buffer it is in.
BUFFER_SHIFT = 40
# Buffers start just below a multiple of 2^32, so that a lost carry shows in small tests.
BUFFER_START = 2**32 - 256


class PtxError(Exception):
    """The kernel did something illegal, or something that the interpreter does not know."""


def base_address(number):
    return (number << BUFFER_SHIFT) + BUFFER_START


def check_aligned(addresses, size):
    if np.bitwise_or.reduce(addresses) & (size - 1):
        address = addresses[addresses % size != 0][0]
        raise PtxError(f"misaligned access of {size} bytes at {address:#x}")


class Buffer:
    """Bytes at an address. A mask of None allows every byte."""

    def __init__(self, name, base, data, readable=None, writable=None, is_table=False):
        self.name = name
        self.base = base
        self.data = data
        self.masks = {"read": readable, "write": writable}
        self.is_table = is_table

    def check_bounds(self, addresses, size, verb):
        low, high = int(addresses.min()) - self.base, int(addresses.max()) - self.base
        if low < 0 or high + size > len(self.data):
            raise PtxError(
                f"out-of-bounds {verb} of {size} bytes at offset {low if low < 0 else high} "
                f"of {self.name}, which has {len(self.data)}"
            )

    def read(self, addresses, size):
        return self._rows(self.data, size).take(self._locate(addresses, size, "read"), axis=0)

    def write(self, addresses, rows):
        if self.is_table:
            raise PtxError(f"write to {self.name}, which is constant")
        size = rows.shape[1]
        index = self._locate(addresses, size, "write")
        self._rows(self.data, size)[index] = rows
        if self.masks["read"] is not None:  # a kernel may read back what it wrote
            self._rows(self.masks["read"], size)[index] = True

    def _rows(self, array, size):
        """`array` cut into the pieces that an aligned access of `size` bytes can reach."""
        skip = -self.base % size
        return array[skip : skip + (len(array) - skip) // size * size].reshape(-1, size)

    def _locate(self, addresses, size, verb):
        self.check_bounds(addresses, size, verb)
        index = (addresses - self.base) // size
        if (mask := self.masks[verb]) is not None:
            allowed = self._rows(mask, size).take(index, axis=0)
            if not allowed.all():
                offset = addresses[~allowed.all(axis=1)][0] - self.base
                raise PtxError(
                    f"forbidden {verb} of {size} bytes at offset {offset} of {self.name}"
                )
        return index


class Memory:
    """The buffers that a kernel is given."""

    def __init__(self):
        self.buffers = {}

    def add(self, data, readable=None, writable=None, misalign=0):
        """Map a uint8 array, which kernels update in place, and return its address.

        The masks have one entry per byte. The address is `misalign` past a multiple of 256.
        """
        if data.dtype != np.uint8 or not data.flags.c_contiguous:
            raise ValueError("a buffer must be a contiguous uint8 array")
        masks = [m if m is None else np.asarray(m, bool).ravel() for m in (readable, writable)]
        if any(mask is not None and mask.size != data.size for mask in masks):
            raise ValueError("a mask must have one entry per byte")
        number = len(self.buffers) + 1
        base = base_address(number) + misalign
        self.buffers[number] = Buffer(f"buffer {number}", base, data.reshape(-1), *masks)
        return base


class GlobalMemory:
    """What one launch sees: the caller's buffers and the module's tables."""

    def __init__(self, buffers):
        self._buffers = buffers
        self._stores = []

    def split(self, addresses):
        """Pairs of a buffer and an index of the addresses that are in it."""
        numbers = addresses >> BUFFER_SHIFT
        if (numbers == numbers[0]).all():
            parts = [(int(numbers[0]), slice(None))]
        else:
            parts = [(int(number), numbers == number) for number in np.unique(numbers)]
        for number, part in parts:
            if number not in self._buffers:
                raise PtxError(f"out-of-bounds access at {addresses[part][0]:#x}, in no buffer")
        return [(self._buffers[number], part) for number, part in parts]

    def read(self, addresses, size, tables_only):
        rows = np.empty((len(addresses), size), np.uint8)
        for buffer, part in self._access(addresses, size, tables_only):
            rows[part] = buffer.read(addresses[part], size)
        return rows

    def write(self, addresses, rows, tables_only, threads=None):
        """Store a row of bytes at each address. An atomic write names no `threads`."""
        size = rows.shape[1]
        for buffer, part in self._access(addresses, size, tables_only):
            buffer.write(addresses[part], rows[part])
        if threads is not None:
            self._stores.append(np.stack([addresses, addresses + size, threads]))

    def check_single_writers(self):
        """Threads in lockstep would hide an entry of C that two of them update."""
        if not self._stores:
            return
        stores = np.concatenate(self._stores, axis=1)
        start, end, thread = stores[:, np.argsort(stores[0], kind="stable")]
        widest = np.maximum.accumulate(end)
        owner = np.maximum.accumulate(np.where(end == widest, np.arange(len(end)), 0))
        clashes = np.flatnonzero((start[1:] < widest[:-1]) & (thread[1:] != thread[owner[:-1]]))
        if clashes.size:
            at = clashes[0] + 1
            [(buffer, _)] = self.split(start[at : at + 1])
            raise PtxError(
                f"threads {thread[owner[at - 1]]} and {thread[at]} of the grid both store "
                f"to offset {start[at] - buffer.base} of {buffer.name}"
            )

    def _access(self, addresses, size, tables_only):
        check_aligned(addresses, size)
        parts = self.split(addresses)
        for buffer, _ in parts:
            if tables_only and not buffer.is_table:
                raise PtxError(f"{buffer.name} is touched before griddepcontrol.wait")
        return parts
