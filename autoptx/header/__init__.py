"""Writes kernels, and the code that launches them, as one header for C, C++ and Fortran."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from mako.template import Template

from autoptx.cache.reader import MAX_BATCH, Gpu, Launch, TunedKernel, checksum, describe_option
from autoptx.errors import UsageError
from autoptx.kernel import PtxKernel
from autoptx.operands import Signature, signature_of
from autoptx.problem import Problem
from autoptx.version import __version__

_LARGEST_N = 2**63 - 1


@dataclass(frozen=True)
class _Code:
    candidate: str
    launch: Launch
    ptx: str
    cubin: bytes


@dataclass(frozen=True)
class _Choice:
    """The code for a range of n on one model of GPU, or on any that can load it."""

    gpu: Gpu | None
    n_range: tuple[int, int]
    code: _Code


def render_header(kernels: Sequence[TunedKernel], name: str, label: str = "") -> str:
    """The header for what `Cache.find_all` found. Its functions' names start with `name`."""
    choices = [
        _Choice(one.gpu, one.n_range, _Code(one.candidate, one.launch, one.ptx, one.cubin))
        for one in kernels
    ]
    return _render(choices, kernels[0].shape, kernels[0].options, name, label)


def render_untuned_header(problem: Problem, kernel: PtxKernel, name: str, label: str = "") -> str:
    """The header for one kernel, which serves every n on every GPU that can load it."""
    code = _Code(kernel.candidate, kernel.launch, kernel.ptx, cubin=b"")
    choice = _Choice(None, (1, min(kernel.launch.max_n, _LARGEST_N)), code)
    return _render([choice], (problem.m, problem.k), problem.options, name, label)


def _render(
    choices: list[_Choice], shape: tuple[int, int], options: dict[str, Any], name: str, label: str
) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(
            f"the name {name!r} cannot start a C function's: begin with a letter, "
            "and use only letters, digits and _"
        )
    codes = list(dict.fromkeys(choice.code for choice in choices))
    signature = signature_of(shape, options)
    source = files(__name__).joinpath("header.h.mako").read_text(encoding="utf-8")
    text: str = Template(source, strict_undefined=True).render(
        name=name,
        label=label,
        version=__version__,
        guard=checksum(*(code.ptx for code in codes))[:12],
        shape=shape,
        options=", ".join(describe_option(*item) for item in options.items() if item[1]),
        choices=choices,
        codes=codes,
        args=signature.args,
        batched=signature.batch,
        parameters=list(_parameters(signature)),
        faults=list(_argument_faults(signature, options["layout"])),
        max_batch=MAX_BATCH,
        largest_n=_LARGEST_N,
        comment=_comment,
        string=_string,
    )
    return text


def _parameters(signature: Signature) -> Iterator[str]:
    """The C declaration of each of the kernel's arguments. A batch's count follows its strides."""
    types = dict.fromkeys(signature.factors, "double ")
    for operand in signature.operands:
        const = "const " if operand.side == "b" else ""
        types[operand.name] = f"{const}{operand.element.c_type} *"
    for arg in signature.args:
        yield types.get(arg, "int64_t ") + arg
        if arg == signature.c[0].stride:
            yield "int64_t count"


def _argument_faults(signature: Signature, layout: str) -> Iterator[str]:
    """C conditions, under any of which a launch would go out of bounds."""
    for each in signature.operands:
        least = each.rows if layout == "col" else "n"
        yield f"!{each.name} || (uintptr_t){each.name} % {each.element.size} || {each.ld} < {least}"
    if signature.batch:
        yield f"{signature.b[0].stride} < 0 || {signature.c[0].stride} < (count > 1)"


def _string(text: str) -> str:
    """A C string literal. A question mark is escaped because it could start a trigraph."""
    plain = {"\n": "\\n", "\t": "\\t"}
    characters = text.encode(errors="backslashreplace").decode("latin-1")
    escaped = re.sub(
        r'[^ -~]|["\\?]', lambda match: plain.get(match[0], f"\\{ord(match[0]):03o}"), characters
    )
    return f'"{escaped}"'


def _comment(text: str) -> str:
    """Text that can neither end a C comment nor open one."""
    return _string(text).replace("*", "\\052")
