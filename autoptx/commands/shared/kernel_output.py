"""The content that `emit` writes, from the cache or straight from the generator."""

from collections.abc import Sequence

from autoptx.assembler.ptxas import AssemblerError, assemble_with_any
from autoptx.commands.shared.lookups import look_up, report_fit
from autoptx.commands.shared.output import json_text, say
from autoptx.commands.shared.problems import Settings, label_of, load_problem, report_rounding
from autoptx.errors import UsageError
from autoptx.export.operators import baseline_json, tuned_choice
from autoptx.export.render import render_header, render_untuned_header, to_emit
from autoptx.lookup.find import open_cache
from autoptx.lookup.kernel import TunedKernel
from autoptx.options import parse_align, parse_families, parse_sizes
from autoptx.problem.kernel import VECTOR_BYTES, PtxKernel
from autoptx.problem.product import Problem
from autoptx.problem.tables import BareKernel
from autoptx.problem.target import Target, find_target

_JSON_FORMAT = 1


def render(paths: Sequence[str], form: str, settings: Settings) -> bytes:
    n = 0 if settings["n"] is None else _one_size(settings["n"])
    target = None if settings["target"] is None else find_target(settings["target"])
    problem, label = load_problem(paths, settings), label_of(paths)
    if target:
        report_rounding(problem, label)
        bare = _generate(problem, target, n, form, settings)
        if form == "cubin":
            cubin = assemble_with_any(bare.kernel.ptx, bare.kernel.launch.target)
            return bare.with_cubin(cubin).cubin(problem)
        kernel = bare.complete(problem)
        if form == "c":
            return render_untuned_header(problem, kernel, settings["name"], label).encode()
        return _as_text(kernel, form, n)
    cache = open_cache(settings["cache"])
    if form == "c":
        winners = look_up(cache.find_all, problem, paths, settings)
        report_fit(winners)
        operator = to_emit(problem, settings["name"], label, list(map(tuned_choice, winners)))
        return render_header(operator, settings["similar"]).encode()
    winner = look_up(cache.find, problem, paths, settings, n=n, nearest=settings["nearest"])
    report_fit([winner], n)
    return bytes(winner.cubin) if form == "cubin" else _as_text(winner, form, n)


def _one_size(text: str) -> int:
    (low, high), *others = parse_sizes(text)
    if others or low != high:
        raise UsageError(f"emit takes one n, not {text}; --format c covers every tuned n")
    return low


def _generate(
    problem: Problem, target: Target, n: int, form: str, settings: Settings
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
    say(
        f"{kernel.candidate} is untuned: it was neither timed nor verified on a GPU. "
        "After `autoptx tune`, --gpu in place of --target gives tuned kernels."
    )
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


def _as_text(kernel: PtxKernel | TunedKernel, form: str, n: int) -> bytes:
    if form == "ptx":
        return kernel.ptx.encode()
    document = {
        "format": _JSON_FORMAT,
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
    return json_text(document | {"ptx": kernel.ptx}).encode()
