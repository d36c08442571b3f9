"""Finds the unit that a candidate names."""

from functools import cache

from autoptx.dtypes import S8, U8, DType
from autoptx.plan.candidate import Candidate, Unfit
from autoptx.plan.instructions import find_instruction
from autoptx.plan.tensor_units import LdmatrixUnit, TransposedUnit, UprightUnit, WarpgroupUnit
from autoptx.plan.units import FmaUnit, Unit
from autoptx.problem import Problem
from autoptx.target import Target

_LARGEST_TF32 = 2.0**128 - 2.0**117


def unit_for(problem: Problem, target: Target, candidate: Candidate) -> Unit:
    # With only the choices that shape a unit, hundreds of candidates share a few.
    essentials = Candidate(
        candidate.unit,
        "staged" if candidate.is_staged else "direct",
        candidate.vector_bytes,
        unroll=int(candidate.is_compact),
        height=candidate.height,
        shuffled=candidate.shuffled,
    )
    unsigned_a = problem.dtype.b.is_integer and problem.extremes[1] > 127
    unit = _make_unit(essentials, problem.dtype, target.sm, unsigned_a)
    if unit is None:
        raise Unfit(f"{target.name} has no {candidate.unit} instruction for {problem.dtype.name}")
    if unit.arithmetic == "3xtf32" and max(map(abs, problem.extremes)) >= _LARGEST_TF32:
        raise Unfit("an entry of A is so large that splitting it into tf32 would overflow")
    return unit


@cache
def _make_unit(candidate: Candidate, dtype: DType, sm: int, unsigned_a: bool) -> Unit | None:
    if candidate.unit == "fma":
        return FmaUnit(dtype, candidate.vector_bytes // dtype.c.size, candidate.height)
    instruction = find_instruction(dtype.name, sm, sparse=candidate.unit == "mma-sp")
    if instruction is None:
        return None
    staged_halves = candidate.is_staged and dtype.b.size == 2
    upright = LdmatrixUnit if staged_halves else UprightUnit
    kind = {"mma": TransposedUnit, "wgmma": WarpgroupUnit}.get(candidate.unit, upright)
    a_element = (U8 if unsigned_a else S8) if dtype.b.is_integer else dtype.b
    return kind(dtype, instruction, a_element, candidate)
