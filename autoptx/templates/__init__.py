"""Prints a plan as PTX."""

import json
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from mako.lookup import TemplateLookup
from mako.template import Template

from autoptx.plan import Candidate, Planner
from autoptx.plan.kernel_plan import BasePlan
from autoptx.problem.function import Function
from autoptx.problem.kernel import PtxKernel
from autoptx.problem.product import Problem
from autoptx.problem.tables import BareKernel
from autoptx.problem.target import Target


@cache
def _lookup() -> Any:
    return TemplateLookup([str(Path(__file__).parent)], filesystem_checks=False)


@cache
def _template(name: str | Path) -> Any:
    if Path(name).is_absolute():
        return Template(filename=str(name), lookup=_lookup())
    return _lookup().get_template(f"/{name}")


def compile_folder(name: str) -> None:
    """Compile one algorithm's templates, and those that all share, ahead of their first use."""
    root = Path(__file__).parent
    for path in (*root.glob("*.mako"), *root.glob(f"{name}/*.mako")):
        _template(path.relative_to(root).as_posix())


def _facts(plan: BasePlan[Any]) -> dict[str, str]:
    problem, candidate = plan.problem, plan.candidate
    facts = {
        "candidate": candidate.name,
        "families": candidate.families,
        **({"shape": problem.a.shape} if isinstance(problem, Problem) else {}),
        "hash": problem.hash,
        **{
            name: value
            for name, value in problem.options.items()
            if value or name in ("alpha", "beta")
        },
        **plan.launch._asdict(),
    }
    return {name: json.dumps(value) for name, value in facts.items()}


def render(plan: BasePlan[Any]) -> BareKernel:
    """The kernel, with only a marker in each of its large tables."""
    problem, candidate, labels = plan.problem, plan.candidate, count()
    ptx = _template(plan.template).render(
        plan=plan,
        problem=problem,
        candidate=candidate,
        word=f"b{8 * problem.dtype.accumulator.size}",
        real=problem.dtype.accumulator.name,
        facts=_facts(plan),
        label=lambda name: f"{name}_{next(labels)}",
        **plan.names(),
    )
    kernel = PtxKernel(
        candidate.name,
        candidate.families,
        ptx,
        plan.launch,
        plan.arithmetic,
        plan.k_parts,
        candidate.algorithm,
    )
    return BareKernel(kernel, tuple(table for table in plan.all_tables if table.is_large))


def generate(problem: Problem | Function, target: Target, candidate: Candidate) -> PtxKernel:
    """The complete kernel of one of autoptx's own candidates."""
    return render(Planner(problem, target).plan(candidate)).complete(problem)
