"""`wgmma` on tf32, with A in registers and B in shared memory, K-major and not swizzled.

Each warp's 16 rows are multiplied at once, so a missing wait is not noticed.
"""

import numpy as np

from tests.ptx.decode import instruction
from tests.ptx.flow import converged
from tests.ptx.memory import PtxError
from tests.ptx.mma import Fragment, aligned_sum, round_sums
from tests.ptx.registers import WARP

K = 8


@instruction(r"wgmma\.(?:fence|commit_group|wait_group)\.sync\.aligned")
@instruction(r"setmaxnreg\.(?:inc|dec)\.sync\.aligned\.u32")
def order(operands):
    return converged(operands, lambda machine, lanes: None, needs_every_lane=True)


def _read_b(machine, lanes, descriptors, n):
    """Core matrices are 8 rows of 16 bytes, `leading` apart along k and `stride` along n."""
    if (descriptors & ~np.uint64(0x3FFF_3FFF_3FFF)).any():
        raise PtxError("unknown bits in a matrix descriptor")
    fields = descriptors.astype(np.int64)[:, None, None]
    start, leading, stride = ((fields >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
    row, half = np.indices((n, 2))
    addresses = (start + row // 8 * stride + half * leading + row % 8 * 16).ravel()
    warps = lanes.warp[::WARP].repeat(2 * n)
    data, shadow = machine.shared.read(warps, machine.shared.locate(warps, addresses, 16), 16)
    if shadow is not None:
        raise PtxError("wgmma reads shared memory that was never written")
    values = (data.view(np.uint32) & 0xFFFFE000).view(np.float32)
    return values.reshape(-1, n, K).swapaxes(1, 2).astype(np.float64)


@instruction(r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k8\.f32\.tf32\.tf32")
def multiply_accumulate(operands, n):
    n, texts = int(n), operands.expect(6)
    if n % 8 or n > 256 or texts[3] not in ("0", "1") or texts[4:] != ["1", "1"]:
        raise PtxError("unknown form of wgmma")
    names = texts[0].strip("{}").split(",")
    tiles = [
        Fragment(operands.dest, ",".join(names[first : first + 4]), "c", (16, 8), "f32")
        for first in range(0, n // 2, 4)
    ]
    a = Fragment(operands.source, texts[1], "a", (16, K), "tf32")
    descriptor = operands.source(texts[2], "b64")

    def step(machine, lanes):
        b = _read_b(machine, lanes, machine.pick(descriptor, lanes)[::WARP], n)
        left = a.values(machine, lanes)[:, :, None]
        bad_rows = a.undefined(machine, lanes).any(axis=2, keepdims=True)
        for tile, right in zip(tiles, np.split(b.swapaxes(1, 2), len(tiles), axis=1), strict=True):
            adds = texts[3] == "1"
            undefined = bad_rows | (tile.undefined(machine, lanes) & adds)
            addend = np.where(adds, tile.values(machine, lanes), 0.0)
            sums = round_sums(aligned_sum(left, right[:, None], addend), "f32", False)
            tile.put(machine, lanes, sums, undefined if undefined.any() else None)

    return converged(operands, step, needs_every_lane=True)
