import numpy as np
import pytest

from tests.ptx import PtxError
from tests.ptx.harness import run

STORE = "st.global.u32 [%my_out], %r4;"
TABLES = """
    .global .align 4 .u16 wide[4] = {1, 2, 3, 0x4};
    .const .align 4 .b8 first[4] = {255, 0, 0, 0};
    .const .align 4 .b32 second[1] = {0f3F800000};"""


def test_many_blocks_with_a_partial_warp():
    got = run(f"ld.global.nc.L1::no_allocate.u32 %r4, [%my_in]; {STORE}", threads=40, blocks=70)
    np.testing.assert_array_equal(got, np.arange(2800))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.global.u16 %r4, [wide+6];", 4),
        ("mov.u64 %d0, wide; ld.global.u32 %r4, [%d0+4];", 0x40003),
        ("ld.const.s8 %r4, [first];", 0xFFFFFFFF),
        ("mov.u32 %r5, second; ld.const.b32 %r4, [%r5];", 0x3F800000),
    ],
)
def test_tables(body, expected):
    assert (run(body + STORE, variables=TABLES) == expected).all()


def test_atomic_updates_combine():
    assert run("red.global.max.u32 [%out], %r0;", blocks=2)[0] == 31
    assert run("red.global.add.u32 [%out], %r0;", blocks=2)[0] == 2 * sum(range(32))


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("ld.global.u32 %r4, [%my_in+4];", {}, "out-of-bounds read .* offset 128"),
        ("ld.global.u32 %r4, [%my_in+-4];", {}, "out-of-bounds read .* offset -4"),
        ("cvt.u64.u32 %d0, %r0; ld.global.u8 %r4, [%d0];", {}, "in no buffer"),
        ("ld.global.v2.u32 {%r4, %r5}, [%in];", {"misalign": 4}, "misaligned"),
        ("ld.global.u32 %r4, [%my_in];", {"readable": np.arange(128) != 9}, "forbidden read"),
        ("st.global.u32 [%my_in], 0;", {"writable": np.arange(128) != 9}, "forbidden write"),
        ("st.global.u32 [%out], %r0;", {}, "both store"),
        ("ld.const.u32 %r4, [first+4];", {"variables": TABLES}, "forbidden read"),
        ("st.global.u16 [wide], 0;", {"variables": TABLES}, "is constant"),
        ("st.shared.u32 [%r2+900], 0;", {}, "out-of-bounds .* shared"),
        ("st.shared.u32 [%r2+2], 0;", {}, "misaligned"),
        (f"st.shared.u16 [%r2], 0; ld.shared.u32 %r4, [%r2]; {STORE}", {}, "uninitialised"),
        (f"st.shared.u32 [%r2], %r9; ld.shared.u32 %r4, [%r2]; {STORE}", {}, "uninitialised"),
        ("ld.global.u32 %r4, [%in]; griddepcontrol.wait;", {}, "before griddepcontrol.wait"),
        ("", {"directives": ".maxntid 16, 1, 1"}, "cannot be launched"),
        ("", {"directives": ".reqnctapercluster 2, 1, 1"}, "clusters of 2"),
    ],
)
def test_fault(body, options, message):
    with pytest.raises(PtxError, match=message):
        run(body, **options)


def test_tables_may_be_read_before_the_earlier_grid_ends():
    body = f"ld.global.u16 %r4, [wide]; griddepcontrol.wait; {STORE}"
    assert (run(body, variables=TABLES) == 1).all()


def test_short_copy_is_padded_with_zeros():
    body = f"""
        min.u32 %r5, %r0, 4;
        cp.async.ca.shared.global [%r2], [%my_in], 4, %r5;
        cp.async.wait_all;
        ld.shared.u32 %r4, [%r2]; {STORE}"""
    readable = np.arange(4) < np.arange(32)[:, None]
    got = run(body, np.full(32, 0xFFFFFFFF, np.uint32), readable=readable)
    assert got[:6].tolist() == [0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF]
