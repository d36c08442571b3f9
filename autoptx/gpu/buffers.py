"""The operands of one launch, as addresses in device memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from autoptx.problem.function import number_name


@dataclass(frozen=True)
class DeviceMatrix:
    """Some rows of B or C as a kernel sees them. `ld` and `stride` are in elements."""

    address: int
    rows: int
    ld: int
    stride: int


@dataclass(frozen=True)
class Operands:
    """The arguments of one launch. A function has `numbers`, and no use for alpha and beta."""

    n: int
    batch: int
    b: tuple[DeviceMatrix, ...]
    c: tuple[DeviceMatrix, ...]
    alpha: float = 1.0
    beta: float = 0.0
    numbers: tuple[float, ...] = ()

    @cached_property
    def named(self) -> dict[str, int | float]:
        """The value of every name that a kernel's `args` can hold."""
        values: dict[str, int | float] = {"n": self.n, "alpha": self.alpha, "beta": self.beta}
        values |= {number_name(index): number for index, number in enumerate(self.numbers)}
        for operand, buffers in (("b", self.b), ("c", self.c)):
            values[f"stride_{operand}"] = buffers[0].stride
            for number, buffer in enumerate(buffers, 1):
                name = operand if number == 1 else f"{operand}{number}"
                values[name], values[f"ld{name}"] = buffer.address, buffer.ld
        return values


# Puts one product on a device's stream: a LoadedKernel, a Cublas, or any function of your own.
Launcher = Callable[[Operands], object]
