"""An inf or NaN of B reaches only the entries of C that depend on it."""

import numpy as np
import pytest

from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.plan.repair import Digit, Sums
from autoptx.templates import generate
from tests.kernels.finite_samples import CASES
from tests.kernels.interpret import interpret
from tests.kernels.samples import MEMBERS, any_matrix, small_card

HOPPER = small_card("sm_90a")


@pytest.mark.parametrize("name", CASES)
def test_each_way_to_multiply_zeros_is_repaired(name, monkeypatch):
    problem, kernel = CASES[name](HOPPER)
    tile = kernel.launch.tile_columns
    assert interpret(problem, kernel, tile + 16, non_finite=True, packed=name[:6] == "packed") <= 1
    assert interpret(problem, kernel, 9, non_finite=True, padding=1, offset=1) <= 1
    monkeypatch.setattr("autoptx.plan.kernel_plan.Plan.nonzeros", None)
    assert interpret(*CASES[name](HOPPER), 16, non_finite=True) > 1


@pytest.mark.parametrize(
    ("a", "dtype", "family"),
    [
        (any_matrix(9, 9, "f64", 1.0), "f64", "mma"),
        (any_matrix(9, 9, "f64", 0.3), "f64", "scalar"),
        (any_matrix(9, 9, "s8", 0.3), "s8", "mma"),
    ],
    ids=["no zeros", "zeros are skipped", "integers"],
)
def test_a_kernel_that_cannot_spread_nan_has_no_repair(a, dtype, family):
    problem = make_problem(a, dtype=dtype)
    kernel = generate(problem, HOPPER, MEMBERS[family])
    assert "nonzeros" not in kernel.ptx
    assert interpret(problem, kernel, 20, non_finite=True) <= 1


def test_only_a_very_large_and_full_a_may_act_as_a_dense_product():
    def has_repair(a):
        planner = Planner(make_problem(a, dtype="f16"), HOPPER)
        return bool(planner.plan(planner.find("skinny-mma-m16n8-w8")).nonzeros)

    assert has_repair(np.tri(1400)) and not has_repair(np.tri(1500))


def test_blocks_that_add_atomically_are_offered_only_where_no_repair_is_needed():
    for density in (0.5, 1.0):
        problem = make_problem(any_matrix(9, 69, "f64", density), beta=1, atomics=True)
        names = [each.name for each in Planner(problem, HOPPER).menu().candidates]
        assert any("atomic" in name for name in names) == (density == 1)


def test_the_places_of_sums_are_found_as_a_grid():
    places = [((row, column), f"r{row}c{column}") for column in (1, 2, 9, 10) for row in (3, 7)]
    sums = Sums.at(places)
    assert (sums.start, sums.registers[:2]) == ((3, 1), ["r3c1", "r3c2"])
    assert sums.digits == [Digit(2, (0, 1)), Digit(2, (0, 8)), Digit(2, (4, 0))]
    with pytest.raises(ValueError, match="grid"):
        Sums.at(places[1:])
