"""Tensor-core instructions on random operands, with what an H200 made of them.

`python -m tests.ptx.recorded FILE` runs the cases on a GPU, and writes operands and results.
"""

import sys
from pathlib import Path

import numpy as np

from tests.ptx.harness import MODULE

PATH = Path(__file__).with_name("recorded-sums.npz")
SHARED_BYTES = 24 << 10  # A's 64 lines, then two panels of 64 lines of B
THREADS = 128
SUMS = 64
_WORDS = SHARED_BYTES // 4 // THREADS
_OPERANDS = {
    "f16": "f32.f16.f16",
    "bf16": "f32.bf16.bf16",
    "tf32": "f32.tf32.tf32",
    "s8": "s32.s8.u8",
}


def _registers(first, count):
    return "{" + ", ".join(f"%w{first + index}" for index in range(count)) + "}"


def _wgmma(kind, sparse, transposed=False):
    """Two products, the second a step further along k and with the other selector."""
    size = {"tf32": 4, "s8": 1}.get(kind, 2)
    k = 32 // size * (1 + sparse)
    opcode = f"wgmma.mma_async{'.sp' * sparse}.sync.aligned.m64n128k{k}.{_OPERANDS[kind]}"
    flags = {1: "", 2: f", 1, 1, 0, {int(transposed)}", 4: ", 1, 1"}[size]
    b_step = 128 * k if transposed else k * size
    lines = ["mov.u32 %r4, smem;"]
    for first in range(0, _WORDS, 4):
        lines.append(f"mad.lo.u32 %r5, %r0, {4 * _WORDS}, %r4;")
        lines.append(f"st.shared.v4.b32 [%r5+{4 * first}], {_registers(first, 4)};")
    lines += ["fence.proxy.async.shared::cta;", "bar.sync 0;", "bfe.u32 %r4, %r4, 4, 14;"]
    lines += ["cvt.u64.u32 %d0, %r4;", "wgmma.fence.sync.aligned;"]
    for step in range(2):
        common = 64 << 32 | 1 << 62
        b_bits = (512 if transposed else 1) << 16 | (8192 + step * b_step) // 16
        metadata = f", %w{_WORDS}, {step * (size > 1)}" * sparse
        lines.append(f"add.u64 %d1, %d0, {common | 1 << 16 | 2 * step};")
        lines.append(f"add.u64 %d2, %d0, {common | b_bits};")
        lines.append(f"{opcode} {_registers(64, SUMS)}, %d1, %d2{metadata}, {step}{flags};")
    return [*lines, "wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"], SUMS


def _mma(sparse):
    name = (
        "mma.sp::ordered_metadata.sync.aligned.m16n8k16" if sparse else "mma.sync.aligned.m16n8k8"
    )
    operands = _registers(64, 4), _registers(0, 4), _registers(4, 2 + 2 * sparse), _registers(8, 4)
    metadata = f", %w{_WORDS}, 0" * sparse
    return [f"{name}.row.col.f32.tf32.tf32.f32 {', '.join(operands)}{metadata};"], 4


CASES = {
    **{f"tf32/mma{'.sp' * sparse}": _mma(sparse) for sparse in (False, True)},
    **{
        f"{kind}/wgmma{'.sp' * sparse}{'.transposed' * turned}": _wgmma(kind, sparse, turned)
        for kind in _OPERANDS
        for sparse in (False, True)
        for turned in (False, True)[: 1 + (kind == "f16")]
    },
}


def body_of(name):
    """The PTX of a case, and the words of each thread's result."""
    lines, count = CASES[name]
    loads = [f"ld.global.b32 %w{index}, [%my_in+{4 * index}];" for index in range(_WORDS + 1)]
    stores = [f"st.global.b32 [%my_out+{4 * index}], %w{64 + index};" for index in range(count)]
    return "\n".join([".reg .b32 %w<128>;", *loads, *lines, *stores]), count


def _random_operands(kind, rng):
    """tf32 sums must round. The others are of small integers, so their order does not matter."""
    if kind == "tf32":
        values = rng.standard_normal(SHARED_BYTES // 4) * 2.0 ** rng.integers(
            -3, 4, SHARED_BYTES // 4
        )
        data = values.astype(np.float32)
    elif kind == "s8":
        data = rng.integers(0, 256, SHARED_BYTES, np.uint8)
    else:
        values = rng.integers(-3, 4, SHARED_BYTES // 2).astype(np.float32)
        halves = values.astype(np.float16) if kind == "f16" else values.view(np.uint32) >> 16
        data = halves if kind == "f16" else halves.astype(np.uint16)
    legal = [0x4, 0xE] if kind == "tf32" else [0x4, 0x8, 0xC, 0x9, 0xD, 0xE]
    metadata = (rng.choice(legal, (THREADS, 8)) << np.arange(0, 32, 4)).sum(axis=1)
    return np.column_stack([data.view(np.uint32).reshape(THREADS, -1), metadata.astype(np.uint32)])


def run_on(device, name, given):
    body, count = body_of(name)
    ptx = MODULE.format(
        body=body, in_bytes=given.shape[1] * 4, out_bytes=4 * count, variables="", directives=""
    )
    buffers = device.upload(given), device.upload(np.zeros(THREADS * count, np.uint32))
    with device.load_function(ptx, "test", SHARED_BYTES) as function:
        function.launch((1, 1, 1), (THREADS, 1, 1), [buffer.address for buffer in buffers])
        return device.download(buffers[1].address, THREADS * count, "uint32").reshape(THREADS, -1)


if __name__ == "__main__":
    from autoptx.gpu.device import Device

    gpu, rng = Device(), np.random.default_rng(0)
    arrays = {kind: _random_operands(kind, rng) for kind in _OPERANDS}
    arrays |= {name: run_on(gpu, name, arrays[name.partition("/")[0]]) for name in CASES}
    np.savez_compressed(sys.argv[1], **arrays)
