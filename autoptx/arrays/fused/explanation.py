"""Says which kernels a call runs, what they move, and why."""

from collections import Counter

from autoptx import gpu
from autoptx.arrays.fused.calls import Described
from autoptx.arrays.fused.program import Program
from autoptx.errors import NoGpuError
from autoptx.problem.forms import Form, Stage
from autoptx.problem.function import Function
from autoptx.problem.target import Target, find_target
from autoptx.search.forms import least_seconds, seconds_at, typical_target, why_unfit
from autoptx.text import format_seconds

_TARGET_WITHOUT_GPU = "sm_90a"


def explain(name: str, program: Program, call: Described) -> str:
    """On a GPU this deals with a miss as a call does."""
    layouts, device = call.layouts, call.device
    function, n, target = layouts.function, layouts.n, _target(device)
    source = program.source(function)
    choice = source.choose(device, n, False, call.indices) if device is not None and n else None
    failures = source.failures(device) if device is not None and n else {}
    unfit = {form: why_unfit(form, target) for form in source.forms}
    lines = [
        f"{name} in {function.dtype.name}, n = {n:,}: its arguments and results "
        f"are {function.bytes_per_column:,} bytes a column."
    ]
    times, notes = choice.times if choice else {}, []
    if choice:
        chosen = choice.form
        lines.append(f"It runs {chosen.name}, as {_count(chosen)}:")
        for kernel in (each.kernel for each in choice.kernels):
            notes.append(f"; {format_seconds(seconds_at(kernel, n))} by {kernel.candidate}")
    else:
        chosen = next((form for form in source.forms if not unfit[form]), source.forms[-1])
        cause = "The arrays are not on a GPU" if device is None else "No kernel serves this call"
        lines.append(f"{cause}, so the array library evaluates the function.")
        lines.append(f"On {target.name} it fits {chosen.name}, as {_count(chosen)}:")
    for index, stage in enumerate(chosen.stages):
        moved = f"{stage.problem.bytes_per_column:,} bytes a column"
        lines.append(f"  {index + 1}. {_work(stage)}: {moved}{notes[index] if notes else ''}")
    for form in source.forms:
        if form is chosen and form not in failures:
            continue
        if form in times:
            verdict = (
                f"is slower: {format_seconds(times[form])}, against {format_seconds(times[chosen])}"
            )
        elif unfit[form]:
            verdict = f"does not fit: {unfit[form]}"
        elif form in failures:
            verdict = f"could not be tuned: {failures[form]}"
        elif times and times[chosen] < (least := least_seconds(form, target, n)):
            verdict = (
                f"was not tuned, as its bytes and launches need at least {format_seconds(least)}"
            )
        else:
            verdict = "has not been tuned for this n"
        size = f"{form.bytes_per_column:,} bytes a column in {len(form.stages)} launch"
        lines.append(f"The {form.name} form ({size}{'es' * (len(form.stages) > 1)}) {verdict}.")
    sides = ("Array argument", layouts.arguments), ("Result", layouts.results)
    lines += [
        f"{name} {index + 1} is copied, since no kernel takes it as it lies."
        for name, side in sides
        for index, each in enumerate(side)
        if each.is_copy
    ]
    return "\n".join(lines)


def _target(device: int | None) -> Target:
    try:
        return typical_target(gpu.list_gpus()[device or 0])
    except NoGpuError:
        return find_target(_TARGET_WITHOUT_GPU)


def _count(form: Form) -> str:
    return f"{len(form.stages)} kernel{'s' * (len(form.stages) > 1)}"


def _work(stage: Stage) -> str:
    if not isinstance(problem := stage.problem, Function):
        return "a product by {} x {}".format(*problem.a.shape)
    shapes = Counter(a.shape for node in problem.products for a in node.matrices)
    listed = ", ".join(f"{count} by {m} x {k}" for (m, k), count in shapes.items())
    kinds = Counter(
        node.kind if node.kind in ("gather", "scatter") else "pointwise operation"
        for node in problem.nodes
        if node.operands and node.kind != "product"
    )
    parts = [f"products ({listed})"] if shapes else []
    parts += [f"{count} {kind}{'s' * (count > 1)}" for kind, count in kinds.items()]
    return ", ".join(parts) or "a copy"
