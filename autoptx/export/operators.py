"""What a header or a library holds: operators, and the kernels that each can choose from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from autoptx.lookup.baselines import StoredBaseline
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.launch import Launch
from autoptx.lookup.words import describe_option
from autoptx.problem.kernel import PtxKernel
from autoptx.problem.operands import Operand, Signature, signature_of

LARGEST_N = 2**63 - 1
_ANY_LATER_SM = 9999


@dataclass(frozen=True)
class Code:
    """One kernel. An untuned one has no cubin, so the driver compiles its PTX."""

    launch: Launch
    ptx: str
    cubin: bytes = b""


@dataclass(frozen=True)
class Choice:
    """The code for a range of n, and the architectures that run it, such as 80 to 89."""

    candidate: str
    code: Code
    n_range: tuple[int, int]
    sm_range: tuple[int, int]
    gpu: Gpu | None = None  # that it was tuned on
    baseline: StoredBaseline | None = None


def tuned_choice(kernel: TunedKernel) -> Choice:
    major, minor = kernel.gpu.capability
    sm, code = 10 * major + minor, Code(kernel.launch, kernel.ptx, kernel.cubin)
    return Choice(kernel.candidate, code, kernel.n_range, (sm, sm), kernel.gpu, kernel.baseline)


def describe_baseline(baseline: StoredBaseline) -> str:
    library, speedup = baseline.library, baseline.speedup
    if baseline.library_wins:
        return f"At n = {baseline.n:,}, {library} was {1 / speedup:.2f}x as fast as this kernel"
    return f"At n = {baseline.n:,}, this kernel was {speedup:.2f}x as fast as {library}"


def baseline_json(baseline: StoredBaseline) -> dict[str, Any]:
    return baseline._asdict() | {"speedup": baseline.speedup}


def untuned_choice(kernel: PtxKernel, n_range: tuple[int, int], oldest_sm: int) -> Choice:
    """PTX runs on every later architecture too, unless its target ends in `a`."""
    is_specific = oldest_sm and kernel.launch.target.endswith("a")
    sm_range = oldest_sm, oldest_sm if is_specific else _ANY_LATER_SM
    return Choice(kernel.candidate, Code(kernel.launch, kernel.ptx), n_range, sm_range)


class Parameter(NamedTuple):
    """A parameter of a launch function. Its C type is ready to have the name appended."""

    name: str
    c_type: str

    @property
    def fortran_type(self) -> str:
        scalars = {"double ": "real(c_double)", "int64_t ": "integer(c_int64_t)"}
        return scalars.get(self.c_type, "type(c_ptr)")


class Emitted(ABC):
    """What one C function launches. Of two `choices` that suit it equally, the first is taken."""

    name: str
    label: str
    choices: Sequence[Choice]

    @property
    @abstractmethod
    def signature(self) -> Signature: ...

    @property
    @abstractmethod
    def constants(self) -> dict[str, int]:
        """The sizes that a caller needs, by the ends of their names."""

    @abstractmethod
    def description(self, quoted_label: str) -> Iterator[str]:
        """The lines of its comment."""

    @abstractmethod
    def layouts(self) -> Iterator[str]:
        """For each operand, the fields of the C struct that says where its elements lie."""

    @property
    def inner(self) -> int:
        """What n must be a multiple of, or 0."""
        return 0

    @property
    def in_place(self) -> list[tuple[int, int]]:
        """The places among the operands of each result and an argument that it may be."""
        return []

    @property
    def zeroed(self) -> list[Operand]:
        """The results that the kernel only adds to. The length of each is its `ld`."""
        return []

    def parameters(self) -> Iterator[Parameter]:
        """The kernel's arguments, with a batch's count after its strides, and then the stream."""
        signature = self.signature
        types = dict.fromkeys(signature.factors, "double ")
        for operand in signature.operands:
            const = "const " if operand.side == "b" else ""
            types[operand.name] = f"{const}{operand.element.c_type} *"
        for arg in signature.args:
            yield Parameter(arg, types.get(arg, "int64_t "))
            if arg == signature.c[0].stride:
                yield Parameter("count", "int64_t ")
        yield Parameter("stream", "void *")

    def prototype(self, function: str) -> str:
        return f"int {function}({', '.join(one.c_type + one.name for one in self.parameters())})"


@dataclass(frozen=True)
class EmittedOperator(Emitted):
    """One product."""

    name: str
    label: str
    shape: tuple[int, int]
    options: Mapping[str, Any]
    choices: Sequence[Choice]

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.shape, self.options)

    @property
    def constants(self) -> dict[str, int]:
        return dict(zip("MK", self.shape, strict=True))

    @property
    def inner(self) -> int:
        return int(self.options["inner"])

    def description(self, quoted_label: str) -> Iterator[str]:
        m, k = self.shape
        options = ", ".join(describe_option(*item) for item in self.options.items() if item[1])
        yield f"C = alpha*A*B + beta*C for the {m} x {k} matrix {quoted_label}: {options}."

    def layouts(self) -> Iterator[str]:
        inner = self.inner or int(self.options["layout"] == "col")
        parts = 1 + self.options["pairs"]
        for each in self.signature.operands:
            shape = f"n * {parts}, {each.rows // parts}"
            if inner:
                shape = f"{each.rows * inner}, n / {inner}"
            batch = f"count, {each.stride}" if self.signature.batch else "1, 0"
            yield f"(uintptr_t){each.name}, {each.element.size}, {shape}, {each.ld}, {batch}"
