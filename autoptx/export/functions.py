"""A fused function as a header or a library holds it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autoptx.export.operators import Choice, Emitted
from autoptx.problem.function import Array, Function
from autoptx.problem.operands import Operand, Signature


@dataclass(frozen=True)
class EmittedFunction(Emitted):
    """A function that is one kernel."""

    name: str
    label: str
    function: Function
    choices: Sequence[Choice]

    @property
    def signature(self) -> Signature:
        return self.function.signature

    @property
    def constants(self) -> dict[str, int]:
        return {
            f"{operand.name.upper()}_SIZE": array.size
            for operand, array in self._arrays()
            if not array.is_flat
        }

    @property
    def in_place(self) -> list[tuple[int, int]]:
        inputs = len(self.function.arguments)
        return [(inputs + result, argument) for result, argument in self.function.overwrites]

    @property
    def zeroed(self) -> list[Operand]:
        return [operand for operand, x in self._arrays() if x.is_flat and operand.side == "c"]

    def description(self, quoted_label: str) -> Iterator[str]:
        yield f"The function {quoted_label}: {self.function.dtype.name}."
        names = [operand.name for operand in self.signature.operands]
        for place, (operand, array) in enumerate(self._arrays()):
            others = [names[argument] for result, argument in self.in_place if result == place]
            may_be = f", and may be {' or '.join(others)}" if others else ""
            zeroed = ", and is zeroed first" * (operand in self.zeroed)
            yield f"  {operand.name} lies as {array.describe()}{may_be}{zeroed}."

    def layouts(self) -> Iterator[str]:
        for operand, array in self._arrays():
            n = "n" if array.run == 1 else f"(n / {array.run} + (n % {array.run} != 0))"  # of runs
            size = array.size * array.run
            shape = f"{size}, {n}"
            if array.is_flat:
                shape = f"{operand.ld}, 1"
            elif within := array.steps[-1].elements:  # of one column, that lie together
                length = f"{n} <= INT64_MAX / {within} ? {n} * {within} : INT64_MAX"
                shape = f"{'n' if within == 1 else length}, {size // within}"
            yield f"(uintptr_t){operand.name}, {operand.element.size}, {shape}, {operand.ld}, 1, 0"

    def _arrays(self) -> Iterator[tuple[Operand, Array]]:
        arrays = self.function.arguments + self.function.results
        return zip(self.signature.operands, arrays, strict=True)
