"""The element types, and how their values are stored and rounded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Element:
    """A way to store one number. `name` is the PTX type."""

    name: str
    storage: str  # numpy has no bf16, so its bits travel as uint16

    @property
    def size(self) -> int:
        return np.dtype(self.storage).itemsize

    @property
    def is_integer(self) -> bool:
        return self.name[0] in "su"

    def encode(self, values: ArrayLike) -> NDArray[Any]:
        """Round to nearest, ties to even, into the storage type."""
        exact = np.asarray(values, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.name != "bf16":
                return exact.astype(self.storage)
            # Rounding to f32 first would round twice.
            spacing = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 8, -133))
            rounded = np.asarray(np.rint(exact / spacing) * spacing, dtype=np.float32)
        return np.asarray(rounded.view(np.uint32) >> 16, dtype=np.uint16)

    def decode(self, stored: NDArray[Any]) -> Matrix:
        if self.name == "bf16":
            stored = (stored.astype(np.uint32) << 16).view(np.float32)
        with np.errstate(invalid="ignore"):
            return stored.astype(np.float64)

    def round(self, values: ArrayLike) -> Matrix:
        return self.decode(self.encode(values))


F64 = Element("f64", "float64")
F32 = Element("f32", "float32")
F16 = Element("f16", "float16")
BF16 = Element("bf16", "uint16")
S32 = Element("s32", "int32")
S8 = Element("s8", "int8")
U8 = Element("u8", "uint8")


@dataclass(frozen=True)
class DType:
    """What `--dtype` chooses: the elements of B and C, and the type that sums are kept in."""

    name: str
    b: Element
    c: Element
    accumulator: Element


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f64", F64, F64, F64),
        DType("f32", F32, F32, F32),
        DType("tf32", F32, F32, F32),
        DType("f16", F16, F16, F32),
        DType("bf16", BF16, BF16, F32),
        DType("s8", S8, S32, S32),
        DType("u8", U8, S32, S32),
    )
}


def round_to_tf32(values: ArrayLike) -> Matrix:
    """Round to ten fraction bits, ties away from zero, as `cvt.rna.tf32.f32` does."""
    bits = F32.encode(values).view(np.uint32)
    return F32.decode(((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32))
