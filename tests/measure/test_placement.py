import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble
from autoptx.dtypes import DTYPES
from autoptx.measure.pattern import pattern_ptx
from autoptx.measure.placement import Case, Order, Placement
from autoptx.options import make_problem

A = np.ones((3, 5))


@pytest.mark.parametrize(
    ("options", "case", "pitches"),
    [
        ({}, Case(101), (102, 102)),
        ({}, Case(100, align=8), (101, 101)),
        ({}, Case(100, align=128), (112, 112)),
        ({}, Case(100, odd="c"), (100, 101)),
        ({"dtype": "s8"}, Case(100), (112, 100)),
        ({"layout": "col"}, Case(100), (5, 3)),
        ({"layout": "col"}, Case(100, align=32), (8, 4)),
        ({"layout": "col"}, Case(100, padded=True), (8, 8)),
        ({"layout": "col"}, Case(100, align=1), (5, 3)),
    ],
)
def test_align_decides_the_pitches(options, case, pitches):
    (operands,) = Placement(make_problem(A, **options), case).operands(0, 1.0, 0.0)
    assert (operands.named["ldb"], operands.named["ldc"]) == pitches


def test_rotating_sets_lie_apart_and_name_every_argument():
    problem = make_problem(A, b_rows=(2, 3), c_rows=(1, 2), alpha="runtime")
    placement = Placement(problem, Case(1000, padded=True), sets=3)
    sets = placement.operands(0, 2.0, 0.0)
    buffers = [buffer for operands in sets for buffer in (*operands.b, *operands.c)]
    ends = [(each.address, each.address + 8 * each.rows * each.ld) for each in buffers]
    edges = [edge for pair in sorted(ends) for edge in pair]
    assert edges == sorted(set(edges)) and edges[-1] < placement.size
    assert all(buffer.address % 256 == 0 for buffer in buffers)
    assert len({sets[0].named[name] for name in problem.args}) == len(problem.args)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_the_kernels_that_fill_and_check_assemble(ptxas, dtype):
    for action, element in (("fill", dtype.b), ("check", dtype.c)):
        assert assemble(pattern_ptx(action, element, Order(3, 5), 251), "sm_75", ptxas)
