"""The JSON that `emit` writes: all that a launch needs."""

from collections.abc import Sequence
from typing import Any

from autoptx.export.operators import baseline_json
from autoptx.lookup.kernel import TunedKernel
from autoptx.problem.computation import Computation
from autoptx.problem.forms import Form, Stage
from autoptx.problem.function import Function
from autoptx.problem.function_json import array_json, arrays_json
from autoptx.problem.kernel import PtxKernel
from autoptx.problem.product import Problem

_FORMAT = 1

Kernel = PtxKernel | TunedKernel


def kernel_json(problem: Computation, kernel: Kernel, n: int) -> dict[str, Any]:
    return _head(problem) | _launch_json(kernel, n)


def form_json(function: Function, form: Form, kernels: Sequence[Kernel], n: int) -> dict[str, Any]:
    """For a function that takes several launches, in this order."""
    return _head(function) | {
        "tuned": isinstance(kernels[0], TunedKernel),
        "temporaries": list(map(array_json, form.temporaries)),
        "kernels": [
            {"operands": _operands_json(stage), **_launch_json(kernel, n)}
            for stage, kernel in zip(form.stages, kernels, strict=True)
        ],
    }


def _head(problem: Computation) -> dict[str, Any]:
    if isinstance(problem, Problem):
        return {"format": _FORMAT}
    facts = {"hash": problem.hash, "dtype": problem.dtype.name, **arrays_json(problem)}
    flat = [number for number, array in enumerate(problem.results) if array.is_flat]
    return {"format": _FORMAT, "function": facts | {"zero_first": flat}}


def _operands_json(stage: Stage) -> dict[str, Any]:
    return {
        operand.name: place._asdict() | {"offset": place.offset._asdict(), "ld": place.ld._asdict()}
        for operand, place in zip(
            stage.problem.signature.operands, stage.inputs + stage.outputs, strict=True
        )
    }


def _launch_json(kernel: Kernel, n: int) -> dict[str, Any]:
    document = {
        "candidate": kernel.candidate,
        "algorithm": kernel.algorithm,
        "families": kernel.families,
        "tuned": isinstance(kernel, TunedKernel),
        **kernel.launch._asdict(),
        "grid": kernel.launch.grid(n),
    }
    if isinstance(kernel, TunedKernel):
        fit = "n_range", "in_range", "near_match", "difference", "inaccurate", "similar"
        document |= {"gpu": kernel.gpu._asdict(), **{name: getattr(kernel, name) for name in fit}}
        document["baseline"] = kernel.baseline and baseline_json(kernel.baseline)
    return document | {"ptx": kernel.ptx}
