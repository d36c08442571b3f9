"""A numpy interpreter for the PTX that autoptx emits, so that kernels can be tested with no GPU.

    memory = Memory()
    b = memory.add(b_bytes, writable=np.zeros(len(b_bytes), bool))
    c = memory.add(c_bytes, misalign=8)
    run_kernel(ptx, grid, block, shared_bytes, [b, c, n, ldb, ldc], memory)

It is stricter than hardware, and raises `PtxError` on:

- an unknown instruction, or illegal sparse metadata;
- an access that is out of bounds, misaligned or forbidden by a buffer's masks;
- an undefined value that is stored to global memory or used as an address or a guard. Registers
  and shared memory are undefined until written, and so is every byte computed from them;
- two warps that touch the same shared memory with no barrier between them, if either writes.
  Lanes of one warp count as ordered, and every barrier as a full fence;
- a bulk copy over bytes that have been read, unless its warp has had a proxy fence since;
- touching the destination of an asynchronous copy that has not been waited for;
- in a kernel that has `griddepcontrol.wait`, touching a buffer before it, or with `ld.global.nc`;
- two threads that store to the same global bytes;
- a deadlock.
"""

from tests.ptx.launch import run_kernel
from tests.ptx.memory import Memory, PtxError

__all__ = ["Memory", "PtxError", "run_kernel"]
