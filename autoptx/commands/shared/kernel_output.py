"""The content that `emit` writes, from the cache or straight from the generator."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from autoptx.assembler.ptxas import AssemblerError, assemble_with_any
from autoptx.commands.shared.kernel_json import Kernel, form_json, kernel_json
from autoptx.commands.shared.lookups import look_up, look_up_all, report_fit, tuned_in_parts
from autoptx.commands.shared.output import json_text, say
from autoptx.commands.shared.problems import (
    Settings,
    label_of,
    load_problem,
    report_rounding,
    require_one_kernel,
)
from autoptx.errors import UsageError
from autoptx.export.operators import tuned_choice
from autoptx.export.render import render_header, render_untuned_header, to_emit
from autoptx.lookup.errors import Miss
from autoptx.lookup.find import open_cache
from autoptx.options import parse_align, parse_families, parse_sizes
from autoptx.problem.computation import Computation
from autoptx.problem.forms import forms
from autoptx.problem.function import Function
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.tables import BareKernel
from autoptx.problem.target import Target, find_target

_UNTUNED = (
    "neither timed nor verified on a GPU. "
    "After `autoptx tune`, --gpu in place of --target gives tuned kernels."
)


def render(paths: Sequence[str], form: str, settings: Settings) -> bytes:
    n = 0 if settings["n"] is None else _one_size(settings["n"])
    target = None if settings["target"] is None else find_target(settings["target"])
    problem = load_problem(paths, settings)
    if isinstance(problem, Function) and form != "c":  # a header does the zeroing itself
        for operand, array in zip(problem.signature.c, problem.results, strict=True):
            if array.is_flat:
                say(f"Zero {operand.name} before each launch; {operand.ld} is its length.")
    if target:
        return _render_untuned(problem, label_of(paths), form, n, target, settings)
    return _render_tuned(problem, paths, form, n, settings)


def _render_tuned(
    problem: Computation, paths: Sequence[str], form: str, n: int, settings: Settings
) -> bytes:
    cache, label = open_cache(settings["cache"]), label_of(paths)
    if form == "c":
        winners = look_up_all(cache, problem, paths, settings)
        report_fit(winners)
        operator = to_emit(problem, settings["name"], label, list(map(tuned_choice, winners)))
        return render_header(operator, settings["similar"]).encode()
    how = {"n": n, "nearest": settings["nearest"]}
    try:
        winner = look_up(cache.find, problem, paths, settings, **how)
    except Miss:
        if not isinstance(problem, Function):
            raise
        from autoptx.search.forms import fastest_form

        find = partial(fastest_form, cache=cache)
        cut, winners = look_up(find, problem, paths, settings, **how)
        if form != "json":
            raise tuned_in_parts(paths) from None
        report_fit(winners, n)
        return json_text(form_json(problem, cut, winners, n)).encode()
    report_fit([winner], n)
    return bytes(winner.cubin) if form == "cubin" else _as_text(problem, winner, form, n)


def _render_untuned(
    problem: Computation, label: str, form: str, n: int, target: Target, settings: Settings
) -> bytes:
    report_rounding(problem, label)
    try:
        if isinstance(problem, Function):
            require_one_kernel(problem, target, label)
        bare = _generate(problem, target, n, form, settings)
    except UsageError as error:
        if not isinstance(problem, Function) or settings["candidate"] or not forms(problem)[1:]:
            raise
        if form != "json":
            raise UsageError(f"{error}; --format json gives it as several kernels") from None
        say(f"Cut into several kernels: {error}.")
        return json_text(_untuned_form_json(problem, target, n, settings)).encode()
    say(f"{bare.kernel.candidate} is untuned: it was {_UNTUNED}")
    if form == "cubin":
        cubin = assemble_with_any(bare.kernel.ptx, bare.kernel.launch.target)
        return bare.with_cubin(cubin).cubin(problem)
    kernel = bare.complete(problem)
    if form == "c":
        return render_untuned_header(problem, kernel, settings["name"], label).encode()
    return _as_text(problem, kernel, form, n)


def _untuned_form_json(
    function: Function, target: Target, n: int, settings: Settings
) -> dict[str, Any]:
    """The cut form if it fits, or else the unfused one."""
    from autoptx.search.forms import why_unfit

    _, *others, unfused = forms(function)
    cut = next((each for each in others if not why_unfit(each, target)), unfused)
    problems = {stage.key: stage.problem for stage in cut.stages}
    kernels = {
        key: _generate(problem, target, n, "json", settings).complete(problem)
        for key, problem in problems.items()
    }
    say(f"Its {len(cut.stages)} kernels are untuned: they were {_UNTUNED}")
    return form_json(function, cut, [kernels[stage.key] for stage in cut.stages], n)


def _one_size(text: str) -> int:
    (low, high), *others = parse_sizes(text)
    if others or low != high:
        raise UsageError(f"emit takes one n, not {text}; --format c covers every tuned n")
    return low


def _generate(
    problem: Computation, target: Target, n: int, form: str, settings: Settings
) -> BareKernel:
    from autoptx import templates
    from autoptx.export.untuned import UntunedKernels, checkable_architectures
    from autoptx.plan import Planner

    families = parse_families(settings["family"])
    aligned = parse_align(settings["align"]) >= VECTOR_BYTES
    if settings["candidate"] is None:
        planner, nearest = Planner(problem, target, families), checkable_architectures(target)[:1]
        bare = UntunedKernels(planner, nearest).best(n, aligned)
    else:
        planner = Planner(problem, target)
        candidate = planner.find(settings["candidate"])
        if families and not set(families) & set(candidate.families):
            raise UsageError(f"{candidate.name} is not in the family {' or '.join(families)}")
        bare = templates.render(planner.plan(candidate))
        _report_spills(bare, target, form)
    kernel = bare.kernel
    if n > kernel.launch.max_n:
        raise UsageError(f"{kernel.candidate} takes n up to {kernel.launch.max_n}, not {n}")
    return bare


def _report_spills(bare: BareKernel, target: Target, form: str) -> None:
    """A kernel that the user names is written, unless it is for a header that would not load it."""
    from autoptx.export.untuned import checkable_architectures, is_spilling

    name = bare.kernel.candidate
    try:
        if is_spilling(bare, checkable_architectures(target)[:1]):
            risk = f"{name} spills registers, and ptxas miscompiles a few such kernels"
            if form == "c":
                raise UsageError(f"{risk}, so a header would not load it; leave out --candidate")
            say(f"Warning: {risk}. Check its results, or leave out --candidate.")
    except AssemblerError as error:
        say(f"Warning: {name} was not checked for spills: {error}")


def _as_text(problem: Computation, kernel: Kernel, form: str, n: int) -> bytes:
    return (kernel.ptx if form == "ptx" else json_text(kernel_json(problem, kernel, n))).encode()
