"""Wraps a few lines of PTX in a module and runs them, for the interpreter's own tests."""

import numpy as np

from tests.ptx import Memory, run_kernel

# %r0 is the thread, %r1 the block, %r2 the thread's 4 bytes of shared memory and %r3 its warp.
# %in and %out point at the buffers, and %my_in and %my_out at the thread's own bytes of them.
MODULE = """
.version 8.6
.target sm_90a
.address_size 64
{variables}
.extern .shared .align 1024 .b8 smem[];
.visible .entry test(.param .u64 in, .param .u64 out) {directives}
{{
    .reg .pred %p<8>;
    .reg .b16 %h<8>;
    .reg .b32 %r<32>;
    .reg .b64 %d<32>, %in, %out, %my_in, %my_out;
    ld.param.u64 %in, [in];
    ld.param.u64 %out, [out];
    mov.u32 %r0, %tid.x;
    mov.u32 %r1, %ctaid.x;
    mov.u32 %r2, %ntid.x;
    mad.lo.u32 %r2, %r1, %r2, %r0;
    mad.wide.u32 %my_in, %r2, {in_bytes}, %in;
    mad.wide.u32 %my_out, %r2, {out_bytes}, %out;
    mov.u32 %r2, smem;
    mad.lo.u32 %r2, %r0, 4, %r2;
    shr.u32 %r3, %r0, 5;
    {body}
}}
"""


def run(
    body, given=None, *, threads=32, blocks=1, out=(np.uint32, 1), shared_bytes=1024, **options
):
    """Each thread's results. `given` has a row per thread, and is 0, 1, 2... by default."""
    count = threads * blocks
    given = np.arange(count, dtype=np.uint32) if given is None else np.ascontiguousarray(given)
    results = np.zeros((count, out[1]), out[0])
    ptx = MODULE.format(
        body=body,
        in_bytes=given.nbytes // count,
        out_bytes=results.nbytes // count,
        variables=options.pop("variables", ""),
        directives=options.pop("directives", ""),
    )
    memory = Memory()
    args = [memory.add(given.view(np.uint8), **options), memory.add(results.view(np.uint8))]
    run_kernel(ptx, (blocks, 1, 1), (threads, 1, 1), shared_bytes, args, memory, max_steps=20_000)
    return results[:, 0] if out[1] == 1 else results
