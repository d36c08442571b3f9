"""A copy that lets the next kernel start at once, and only writes some time afterwards.

A kernel that is launched as its dependent sees the copied bytes only if it waits for them.
"""

from functools import cache

from autoptx.gpu.device import Device, Function

_THREADS = 256
_DELAY_CYCLES = 4_000_000  # about 2 ms, in which the host must launch the dependent kernel

LATE_COPY_PTX = """
.version 7.8
.target sm_90
.address_size 64

.visible .entry late_copy(
    .param .u64 destination_, .param .u64 source_, .param .u64 size_, .param .u64 delay_)
{
    .reg .pred p;
    .reg .b32 r<4>;
    .reg .b64 destination, source, size, delay, start, elapsed, at, step, address;

    griddepcontrol.launch_dependents;
    ld.param.u64 destination, [destination_];
    ld.param.u64 source, [source_];
    ld.param.u64 size, [size_];
    ld.param.u64 delay, [delay_];
    mov.u64 start, %clock64;
idle:
    mov.u64 elapsed, %clock64;
    sub.u64 elapsed, elapsed, start;
    setp.lt.u64 p, elapsed, delay;
    @p bra idle;

    mov.u32 r0, %ctaid.x;
    mov.u32 r1, %ntid.x;
    mov.u32 r2, %tid.x;
    mov.u32 r3, %nctaid.x;
    mad.lo.u32 r0, r0, r1, r2;
    mul.lo.u32 r1, r1, r3;
    mul.wide.u32 at, r0, 16;
    mul.wide.u32 step, r1, 16;
next:
    setp.ge.u64 p, at, size;
    @p bra finish;
    add.u64 address, source, at;
    ld.global.v4.u32 {r0, r1, r2, r3}, [address];
    add.u64 address, destination, at;
    st.global.v4.u32 [address], {r0, r1, r2, r3};
    add.u64 at, at, step;
    bra next;
finish:
    ret;
}
"""


def copy_late(device: Device, destination: int, source: int, size: int) -> None:
    """Queue the copy, on sm_90 or later. The addresses and the size are multiples of 16."""
    # Most of the GPU must stay free, or the dependent kernel could not start early.
    blocks = max(1, device.card.gpu.sm_count // 8)
    args = destination, source, size, _DELAY_CYCLES
    _function(device).launch((blocks, 1, 1), (_THREADS, 1, 1), args)


@cache
def _function(device: Device) -> Function:
    return device.load_function(LATE_COPY_PTX, "late_copy")
