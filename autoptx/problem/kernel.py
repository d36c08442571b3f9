"""A generated kernel."""

from dataclasses import dataclass
from typing import Literal

from autoptx.lookup.launch import Launch

# Raised whenever the generator can make better kernels, so that older entries can be marked.
GENERATOR = 3

FAMILIES = ("scalar", "mma", "mma-sp", "split-k", "pipelined")

VECTOR_BYTES = 16  # the widest access; operands that are less aligned go element by element

# How products are formed and summed, which decides the error bound. "ieee" covers FMA and f64 mma.
Arithmetic = Literal["ieee", "mma-16bit", "tf32", "3xtf32", "integer", "factored"]


@dataclass(frozen=True)
class PtxKernel:
    """A self-contained PTX module."""

    candidate: str
    families: tuple[str, ...]
    ptx: str
    launch: Launch
    arithmetic: Arithmetic
    k_parts: int
    algorithm: str = "gathered"

    def arch_for(self, card_arch: str) -> str:
        """What to assemble for: the card, unless the PTX is tied to one architecture."""
        return self.launch.target if self.launch.target.endswith("a") else card_arch
