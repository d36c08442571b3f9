"""Random matrices that are dense, or have the pattern of the sparse tensor cores."""

import numpy as np

# For each kind of matrix: its type, and the length of the runs of a row that are half zeros.
KINDS = {
    **{name: (name, 0) for name in ("f64", "f32", "tf32", "f16", "bf16", "s8")},
    "2:4": ("f16", 4),
    "1:2": ("tf32", 2),
}


def random_matrix(shape: str, kind: str) -> np.ndarray:
    """`shape` is like "1500x704"."""
    m, k = map(int, shape.split("x"))
    (dtype, cell), random = KINDS[kind], np.random.default_rng(0)
    a = random.integers(-127, 128, (m, k)) if dtype == "s8" else random.standard_normal((m, k))
    if not cell:
        return a
    halves = [bits for bits in range(1 << cell) if bits.bit_count() == cell // 2]
    masks = np.array(halves)[:, None] >> np.arange(cell) & 1 == 1
    kept = masks[random.integers(len(halves), size=(m, -(-k // cell)))]
    return np.where(kept.reshape(m, -1)[:, :k], a, 0)
