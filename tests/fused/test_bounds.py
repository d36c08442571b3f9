"""The reference of a function: its bounds hold, its inputs are telling, and sabotage is caught."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from autoptx.dtypes import DTYPES, F32, round_to_tf32
from autoptx.errors import UnverifiableError
from autoptx.matrix.constant import ConstantMatrix
from autoptx.measure.function_accuracy import FunctionProbe
from autoptx.measure.function_reference import as_rows, make_function_reference
from autoptx.measure.graph_bounds import GraphBounds
from autoptx.problem.function import Array, Function
from autoptx.problem.graph import OPERATORS, apply, argument, named, product
from tests.evaluation import evaluate
from tests.fused.graphs import TYPES, random_function

COLUMNS = 61
RANDOM = np.random.default_rng(0)
ROWS = 12
U, V, W = (argument(0, component, ROWS) for component in range(3))
A, B = RANDOM.standard_normal((2, ROWS, ROWS)) / ROWS**0.5


def times(a, x):
    return product([(ConstantMatrix(a), x)])


def function_of(*outputs, dtype="f64", numbers=0):
    result = Array.of((len(outputs), max(x.rows for x in outputs)), "row")
    return Function(DTYPES[dtype], (Array.of((3, ROWS), "row"),), (result,), (outputs,), numbers)


def emulate(function, reference, spoil=lambda x: x):
    """What a kernel gives that rounds after every step. `spoil` changes each product's operand."""
    dtype, bounds = function.dtype, GraphBounds(function)
    real, columns = np.dtype(dtype.accumulator.storage), reference.arguments[0].shape[-1]

    def visit(node, operands):
        if not operands:
            return bounds.leaf(node, reference.arguments, reference.factors).astype(real)
        if node.kind != "product":
            return OPERATORS[node.kind].function(*operands).astype(real)
        total = 0
        for a, x in zip(node.matrices, operands, strict=True):
            x = np.broadcast_to(spoil(dtype.b.round(x)), (a.shape[1], columns)).astype(real)
            backwards = csr_array(dtype.b.round(a.dense()[:, ::-1]).astype(real))
            total = total + backwards @ x[::-1]
        return total

    with np.errstate(all="ignore"):
        outputs = zip(bounds.walk(visit), bounds.rows(), strict=True)
    stored = [np.broadcast_to(dtype.c.round(x), (rows, columns)) for x, rows in outputs]
    return as_rows(function.results, stored)


def error_of(sabotaged, function):
    reference = make_function_reference(function, COLUMNS)
    arithmetic = {"f64": "ieee", "f32": "3xtf32"}.get(function.dtype.name, "mma-16bit")
    assert reference.error(emulate(function, reference), arithmetic) <= 1
    return reference.error(emulate(sabotaged, reference), arithmetic)


@pytest.mark.parametrize("seed", range(48))
def test_right_arithmetic_passes_and_zeros_do_not(seed):
    function = random_function(seed)
    reference = make_function_reference(function, COLUMNS)
    for each in (reference, reference.with_non_finite(), reference.with_other_values()):
        assert each.error(emulate(function, each)) <= 1
    evaluated = evaluate(function, reference.arguments, reference.factors)
    stacked = as_rows(function.results, [x.reshape(-1, COLUMNS) for x in evaluated])
    assert reference.error(stacked) <= 1
    assert reference.error(np.zeros_like(stacked), "3xtf32") > 1
    if function.dtype.name == "f32":
        probe = FunctionProbe(reference)
        assert probe.share(emulate(function, probe.reference)) <= 1


def weighted(u=U, v=V, w=W, terms=2, a=A, dtype="f64"):
    parts = [(a, apply("mul", v, times(B, u))), (B, apply("mul", w, times(A, u)))]
    return function_of(product((ConstantMatrix(m), x) for m, x in parts[:terms]), dtype=dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "sabotage",
    [{"terms": 1}, {"v": W, "w": V}, {"a": A * (np.abs(A) < np.abs(A).max())}, {"a": A.T}],
    ids=["dropped term", "swapped component", "dropped entry", "transposed"],
)
def test_sabotage_is_caught(dtype, sabotage):
    assert error_of(weighted(**sabotage, dtype=dtype), weighted(dtype=dtype)) > 2


def speed_of_sound(interpolation, kinetic=0.5):
    density, momentum, energy = (times(interpolation, x) for x in (U, V, W))
    motion = apply("div", apply("mul", apply("mul", momentum, momentum), kinetic), density)
    pressure = apply("mul", apply("sub", energy, motion), 0.4)
    return times(B, apply("sqrt", apply("div", pressure, density)))


def above(threshold, x):
    return apply("max", apply("sub", x, threshold), 0)


NODAL = A - A.mean(axis=1, keepdims=True) + 1 / ROWS
MODAL = np.polynomial.legendre.legvander(np.cos(np.linspace(0.1, 3, ROWS)), ROWS - 1)
# Each takes a number that sabotage changes.
NARROW_DOMAINS = {
    "nodal gas": lambda c: speed_of_sound(NODAL, c),
    "modal gas": lambda c: speed_of_sound(MODAL, c),
    "log of a product": lambda c: times(B, apply("log", apply("mul", times(MODAL * A[0], U), c))),
    "division by a product": lambda c: times(B, apply("div", apply("add", V, c), times(A, U))),
    "far from zero": lambda c: times(B, apply("sqrt", apply("sub", U, 600 * c))),
    "negative": lambda c: times(B, apply("log", apply("mul", U, -c))),
    "mostly zero": lambda c: times(B, above(400 * c, U)),
    "saturated": lambda c: apply("tanh", apply("mul", times(A, U), 1000 * c)),
    "overflow": lambda c: apply("exp", apply("mul", times(A, U), 1000 * c)),
    "one side rare": lambda c: apply("where", apply("lt", U, 100), V, apply("mul", V, c)),
    "mask": lambda c: apply("where", apply("eq", U, 1), apply("mul", V, c), 0),
    "negative number": lambda c: apply("mul", apply("sqrt", apply("mul", named("x0"), -c)), U),
}


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("name", NARROW_DOMAINS)
def test_a_narrow_domain_is_found(name, dtype):
    right, wrong = (
        function_of(NARROW_DOMAINS[name](c), dtype=dtype, numbers=1) for c in (0.5, 0.6)
    )
    expected, _ = make_function_reference(right, COLUMNS).expected_and_bound()
    assert np.isfinite(expected).all()
    assert error_of(wrong, right) > 2


@pytest.mark.parametrize(
    ("outputs", "reason"),
    [
        ([apply("sqrt", apply("sub", -1, apply("abs", U)))], "most of result 0 is inf or NaN"),
        ([apply("div", V, apply("sub", times(A, U), times(A, U)))], "is inf or NaN"),
        ([apply("mul", U, 0)], "result 0 is zero"),
        ([apply("sub", times(A, U), times(A, U))], "lost in the rounding errors of f64"),
        ([V, above(1e300, U)], "component 1 of result 0 is zero"),
    ],
)
def test_a_function_that_any_kernel_could_pass_is_refused(outputs, reason):
    with pytest.raises(UnverifiableError, match=reason):
        make_function_reference(function_of(*outputs), COLUMNS)


def test_an_output_that_cancels_is_held_to_the_size_of_the_others():
    cancelled = apply("sub", times(A, U), times(A, U))
    assert error_of(function_of(V, apply("add", cancelled, 1e-9)), function_of(V, cancelled)) > 2


@pytest.mark.parametrize("dtype", ["f64", "f32"])
def test_a_where_on_its_threshold_may_go_either_way(dtype):
    # The two sums are equal but for their rounding.
    x, y = times(A + B, U), apply("add", times(A, U), times(B, U))
    x, y = (
        apply("where", apply("lt", V, 0), each, apply("mul", W, s)) for each, s in ((x, 1), (y, 2))
    )
    function = function_of(apply("where", apply("lt", x, y), U, W), dtype=dtype)
    reference = make_function_reference(function, COLUMNS)
    got, (expected, _) = emulate(function, reference), reference.expected_and_bound()
    assert (got != expected).any()
    assert reference.error(got) <= 1
    assert error_of(function_of(apply("where", apply("lt", x, y), W, U), dtype=dtype), function) > 2
    if dtype == "f32":
        probe = FunctionProbe(reference)
        assert probe.share(emulate(function, probe.reference)) <= 1


def test_ties_and_other_numbers_are_tried():
    def chooses(comparison):
        inner = apply("where", apply(comparison, U, V), W, 1)
        return function_of(apply("where", apply("lt", 0, named("x0")), W, inner), numbers=1)

    reference = make_function_reference(chooses("lt"), COLUMNS).with_other_values()
    assert reference.error(emulate(chooses("le"), reference)) > 1


def test_nan_must_reach_just_what_depends_on_it():
    function = function_of(apply("tanh", times(A * (np.abs(A) > 0.3), apply("mul", U, V))))
    reference = make_function_reference(function, COLUMNS).with_non_finite()
    got = emulate(function, reference)
    assert reference.error(got) <= 1
    assert reference.error(np.where(np.isnan(got).any(axis=0), np.nan, got)) > 1
    assert reference.error(np.nan_to_num(got)) > 1


def test_the_rms_test_sees_what_the_bound_cannot():
    a = RANDOM.standard_normal((300, 300))
    rows = argument(0, 0, 300)
    arrays = (Array.of((300,), "row"),)
    output = times(a.T, apply("mul", rows, times(a, rows)))
    function = Function(DTYPES["f32"], arrays, arrays, ((output,),))
    probe = FunctionProbe(make_function_reference(function, COLUMNS))

    def lose_bits(x):
        high = round_to_tf32(x)
        return F32.round(high + (x - high) * 0.9)

    got = emulate(function, probe.reference, lose_bits)
    assert probe.reference.error(got, "3xtf32") <= 1
    assert probe.share(emulate(function, probe.reference)) <= 1 < probe.share(got)
    assert "times what f32 allows" in probe.describe(got)
