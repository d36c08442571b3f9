import numpy as np
import pytest

from tests.ptx import PtxError
from tests.ptx.harness import run

LANES = np.arange(32)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("sub.u32 %r4, 1, 2", 0xFFFFFFFF),
        ("mul.hi.u32 %r4, 0x80000000, 6", 3),
        ("mul.hi.s32 %r4, -2, 3", 0xFFFFFFFF),
        ("mul.hi.u64 %d0, 0x8000000000000000, 10; cvt.u32.u64 %r4, %d0", 5),
        ("mad.wide.s32 %d0, -1, 2, 1; mov.b64 {_, %r4}, %d0", 0xFFFFFFFF),
        ("mul.wide.u32 %d0, -1, 4; mov.b64 {%r5, %r4}, %d0", 3),
        ("div.s32 %r4, -7, 2", 2**32 - 3),
        ("rem.s32 %r4, -7, 2", 2**32 - 1),
        ("div.u32 %r4, %r0, 5", LANES // 5),
        ("div.rn.f32 %r4, 3.0, 2.0", 0x3FC00000),
        ("min.s32 %r4, -1, 1", 0xFFFFFFFF),
        ("min.u32 %r4, -1, 1", 1),
        ("shl.b32 %r4, 1, 32", 0),
        ("shr.s32 %r4, -8, 300", 0xFFFFFFFF),
        ("shr.u32 %r4, -8, 28", 15),
        ("bfe.u32 %r4, 0xABCD, 4, 8", 0xBC),
        ("bfe.s32 %r4, 0xABCD, 4, 8", 0xFFFFFFBC),
        ("prmt.b32 %r4, 0x33221100, 0x77665584, 0xC173", 0xFF117733),
        ("setp.lt.s32 %p0, -1, %r0; selp.u32 %r4, 1, 2, %p0", 1),
        (
            "setp.lt.u32 %p0, %r0, 4; setp.lt.and.u32 %p1, %r0, 9, !%p0; selp.u32 %r4, 1, 0, %p1",
            (LANES >= 4) & (LANES < 9),
        ),
        ("mov.b32 %r5, 0x180; cvt.s32.s8 %r4, %r5", 0xFFFFFF80),
        ("mov.b16 %h0, 1; mov.b16 %h1, 2; mov.b32 %r4, {%h0, %h1}", 0x20001),
        ("cvt.rna.tf32.f32 %r4, 0f3F801000", 0x3F802000),
        ("cvt.rn.tf32.f32 %r4, 0f3F801000", 0x3F800000),
        ("cvt.rn.f16x2.f32 %r4, 1.0, -2.0", 0x3C00C000),
        ("cvt.rn.bf16x2.f32 %r4, 0f3F808000, 0f3F818000", 0x3F803F82),
        ("mov.b16 %h0, 0x3FC0; cvt.f32.bf16 %r4, %h0", 0x3FC00000),
        ("mov.b16 %h0, 0x3E00; cvt.f32.f16 %r4, %h0", 0x3FC00000),
        ("cvt.rzi.s32.f64 %r4, -1e30", 0x80000000),
        ("cvt.rn.f32.s32 %r4, -2", 0xC0000000),
        ("fma.rn.f32 %r4, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000),
        ("fma.rz.f32 %r4, 0f7F000000, 0fFF000000, 0f00000000", 0xFF7FFFFF),
        ("fma.rz.f32 %r4, 0f7F800000, 0f3F800000, 0f00000000", 0x7F800000),
        (
            "fma.rn.f64 %d0, 0d3FF0000000400000, 0d3FF0000000400000, 0dBFF0000000800000;"
            "cvt.rn.f32.f64 %r4, %d0",
            np.float32(2.0**-60).view(np.uint32),
        ),
        ("shfl.sync.bfly.b32 %r4, %r0, 1, 31, -1", LANES ^ 1),
        ("shfl.sync.down.b32 %r4, %r0, 2, 31, -1", np.where(LANES < 30, LANES + 2, LANES)),
        ("shfl.sync.up.b32 %r4, %r0, 1, 0, -1", np.maximum(LANES - 1, 0)),
        ("shfl.sync.idx.b32 %r4, %r0, 1, 0x1C1F, -1", LANES // 4 * 4 + 1),
        ("elect.sync _|%p0, 0xffffffff; selp.u32 %r4, 1, 0, %p0", LANES == 0),
        ("mov.u32 %r4, 1; { .reg .b32 %r4; mov.u32 %r4, 2; } /* a; */ // b;\n not.b32 %r5, 0", 1),
        # %r9 and %h7 are undefined, but do not reach the result.
        ("and.b32 %r4, %r9, 0", 0),
        ("setp.eq.u32 %p0, 0, 0; selp.b32 %r4, 7, %r9, %p0", 7),
        ("prmt.b32 %r4, %r0, %r9, 0x3210", LANES),
        ("mov.b16 %h0, 5; mov.b32 %r5, {%h7, %h0}; shr.u32 %r4, %r5, 16", 5),
        ("cvt.rn.f16x2.f32 %r5, %r9, 1.0; and.b32 %r4, %r5, 0xFFFF", 0x3C00),
    ],
)
def test_value(body, expected):
    got = run(f"{body}; st.global.u32 [%my_out], %r4;")
    np.testing.assert_array_equal(got, np.broadcast_to(expected, 32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ret; sin.approx.f32 %r4, %r4", "unknown instruction sin"),
        ("add.sat.s32 %r4, %r0, 1", "unknown instruction"),
        ("add.u32 %r32, %r0, 1", "not a declared register"),
        ("add.u64 %d0, %r0, 1", "cannot hold"),
        ("add.u32 %r4, %r0", "expected 3 operands"),
        ("mov.f64 %d0, 0f3F800000", "not a literal of type f64"),
        ("mul.f32 %r4, %r9, 0f00000000", "stores an uninitialised value"),
        ("setp.lt.u32 %p0, %r0, 31; @%p0 mov.u32 %r4, 1", "thread 31 .* uninitialised"),
        ("prmt.b32 %r4, %r0, %r9, 0x4210", "uninitialised"),
        ("shl.b32 %r4, 1, %r9", "uninitialised"),
        ("setp.eq.u32 %p0, %r9, 0; @%p0 ret", "uninitialised value is used as a predicate"),
        ("ld.global.u32 %r4, [%d9]", "uninitialised value is used as an address"),
    ],
)
def test_fault(body, message):
    with pytest.raises(PtxError, match=message):
        run(f"{body}; st.global.u32 [%my_out], %r4;")
