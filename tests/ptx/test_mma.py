from pathlib import Path

import numpy as np
import pytest

from tests.ptx import PtxError
from tests.ptx.harness import run

RECORDED = np.load(Path(__file__).with_name("mma-registers.npz"))
RUNS = sorted({key.partition("/")[0] for key in RECORDED})
SPARSE_F16 = "mma.sp_ordered_metadata.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32.sel0"
DENSE_F64 = "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
DENSE_S8 = "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"


def replay(name, opcode=None, skip_load="", skip_store="", **replaced):
    """Run a recorded mma. The skips are tests on the thread, such as `lt.u32 %p0, %r0, 4`."""
    parts = {
        part: np.atleast_2d(replaced.get(part, RECORDED[f"{name}/{part}"]))
        for part in ("a", "b", "c", "meta")
        if f"{name}/{part}" in RECORDED
    }
    size = parts["a"].itemsize
    prefix, lines, lists, index = "%d" if size == 8 else "%r", [], {}, 0
    lines += [
        f"setp.{skip_load or 'ne.u32 %p0, 0, 0'};",
        f"setp.{skip_store or 'ne.u32 %p1, 0, 0'};",
    ]
    for part, rows in parts.items():
        lists[part] = [f"{prefix}{8 + index + row}" for row in range(len(rows))]
        for register in lists[part]:
            guard = "@!%p0" if part == "b" else ""
            lines.append(f"{guard} ld.global.b{8 * size} {register}, [%my_in+{size * index}];")
            index += 1
    recorded_opcode, _, selector = name.replace("sp_", "sp::").partition(".sel")
    vectors = ", ".join("{" + ", ".join(lists[part]) + "}" for part in "cabc")
    extra = f", {lists['meta'][0]}, {selector}" if selector else ""
    lines.append(f"{opcode or recorded_opcode} {vectors}{extra};")
    for row, register in enumerate(lists["c"]):
        lines.append(f"@!%p1 st.global.b{8 * size} [%my_out+{size * row}], {register};")
    given = np.concatenate(list(parts.values())).T
    return run("\n".join(lines), given, out=(given.dtype, len(lists["c"]))).T


@pytest.mark.parametrize("name", RUNS)
def test_result_matches_hardware(name):
    np.testing.assert_array_equal(replay(name), RECORDED[f"{name}/d"])


def test_signs_may_be_mixed():
    a, b = np.full((4, 32), 0xFFFFFFFF, np.uint32), np.full((2, 32), 0xFFFFFFFF, np.uint32)
    opcode = DENSE_S8.replace("s8.s8", "s8.u8")
    d = replay(DENSE_S8, opcode, a=a, b=b, c=np.zeros_like(a))
    assert (d.view(np.int32) == -255 * 32).all()


@pytest.mark.parametrize("nibble", [0x0, 0x1, 0x5, 0xF])
def test_illegal_metadata_fails(nibble):
    with pytest.raises(PtxError, match="illegal sparse metadata"):
        replay(SPARSE_F16, meta=np.full(32, 0x44444440 | nibble, np.uint32))


def test_undefined_column_spoils_that_column_alone():
    columns_6_and_7 = "ge.u32 %p0, %r0, 24"
    their_holders = "eq.u32 %p1, 0, 0; and.b32 %r4, %r0, 3; setp.eq.u32 %p1, %r4, 3"
    d = replay(DENSE_F64, skip_load=columns_6_and_7, skip_store=their_holders)
    kept = np.arange(32) % 4 != 3
    np.testing.assert_array_equal(d[:, kept], RECORDED[f"{DENSE_F64}/d"][:, kept])
    with pytest.raises(PtxError, match="stores an uninitialised value"):
        replay(DENSE_F64, skip_load=columns_6_and_7)


def test_zero_hides_an_undefined_integer_but_not_a_float():
    d = replay(DENSE_S8, skip_load="eq.u32 %p0, %r0, 0", a=np.zeros((4, 32), np.uint32))
    np.testing.assert_array_equal(d, RECORDED[f"{DENSE_S8}/c"])
    with pytest.raises(PtxError, match="uninitialised"):
        replay(DENSE_F64, skip_load="eq.u32 %p0, %r0, 0", a=np.zeros((2, 32), np.uint64))


def test_sparse_product_ignores_rows_that_it_does_not_select():
    odd_lanes = "eq.u32 %p0, 0, 0; and.b32 %r4, %r0, 1; setp.eq.u32 %p0, %r4, 1"
    first_two = np.full(32, 0x44444444, np.uint32)
    np.testing.assert_array_equal(
        replay(SPARSE_F16, skip_load=odd_lanes, meta=first_two), replay(SPARSE_F16, meta=first_two)
    )


def test_part_of_a_warp_cannot_multiply():
    with pytest.raises(PtxError, match="deadlock"):
        replay(DENSE_F64, f"setp.lt.u32 %p2, %r0, 16; @%p2 {DENSE_F64}")


@pytest.mark.parametrize("transposed", ["", ".trans"])
def test_ldmatrix(transposed):
    rows = np.arange(32 * 8, dtype=np.uint16).reshape(32, 8)
    body = f"""
        ld.global.v4.b32 {{%r4, %r5, %r6, %r7}}, [%my_in];
        mad.lo.u32 %r2, %r0, 12, %r2;
        st.shared.v4.b32 [%r2], {{%r4, %r5, %r6, %r7}};
        ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16 {{%r4, %r5, %r6, %r7}}, [%r2];
        st.global.v4.b32 [%my_out], {{%r4, %r5, %r6, %r7}};"""
    got = run(body, rows, out=(np.uint16, 8)).reshape(32, 4, 2)
    lane, register, half = np.indices(got.shape)
    row, column = lane // 4, 2 * (lane % 4) + half
    if transposed:
        row, column = column, row
    np.testing.assert_array_equal(got, rows[8 * register + row, column])
