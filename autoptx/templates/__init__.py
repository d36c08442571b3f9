"""Prints a plan as PTX."""

import json
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from mako.lookup import TemplateLookup

from autoptx.kernel import Kernel
from autoptx.plan.candidate import Candidate
from autoptx.plan.plan import Plan
from autoptx.problem import Problem
from autoptx.target import Target

_NUMBERS_PER_LINE = 8


@cache
def _template() -> Any:
    lookup = TemplateLookup([str(Path(__file__).parent)], filesystem_checks=False)
    return lookup.get_template("kernel.mako")


def _hex_lines(data: bytes) -> str:
    """Little-endian 64-bit words as an initialiser, quickly: a table can have 16 million."""
    words = np.frombuffer(data, dtype="<u8").astype(">u8").tobytes()
    line = 8 * _NUMBERS_PER_LINE
    lines = (words[first : first + line].hex(",", 8) for first in range(0, len(words), line))
    return "0x" + ",\n0x".join(text.replace(",", ",0x") for text in lines)


def _facts(plan: Plan) -> dict[str, str]:
    problem, candidate = plan.problem, plan.candidate
    facts = {
        "candidate": candidate.name,
        "families": candidate.families,
        "shape": (problem.m, problem.k),
        "hash": problem.hash,
        **{
            name: value
            for name, value in problem.options.items()
            if value is not False and value != ()
        },
        **plan.launch._asdict(),
    }
    return {name: json.dumps(value) for name, value in facts.items()}


def generate(problem: Problem, target: Target, candidate: Candidate) -> Kernel:
    plan = Plan(problem, target, candidate)
    labels = count()
    ptx = _template().render(
        plan=plan,
        problem=problem,
        candidate=candidate,
        geometry=plan.geometry,
        unit=plan.unit,
        word=f"b{8 * plan.unit.word_size}",
        real=problem.dtype.accumulator.name,
        facts=_facts(plan),
        hex_lines=_hex_lines,
        label=lambda name: f"{name}_{next(labels)}",
    )
    return Kernel(
        candidate.name,
        candidate.families,
        ptx,
        plan.launch,
        plan.unit.arithmetic,
        candidate.k_parts,
    )
