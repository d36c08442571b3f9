"""From a kernel's C, and the products round it, to functions."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("pycparser")

from autoptx.matrix.constant import ConstantMatrix
from autoptx.problem.function import Array
from autoptx.problem.graph import in_order
from autoptx.pyfr.c_reader import Unreadable
from autoptx.pyfr.compose import compose
from autoptx.pyfr.memory import Field
from autoptx.pyfr.operations import Blocks, Multiply, Pointwise
from tests.evaluation import evaluate

U, V = (Field(address, 1, 3, 2, 128, 8) for address in (1 << 20, 2 << 20))
X = np.random.default_rng(0).uniform(1, 2, (2, 3, 5))


def kernel(body, u=U, v=V, elements=range(64), **numbers):
    return Pointwise("kernel", body, {"u": (u, (2,)), "v": (v, (2,))}, {}, numbers, elements)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v[0] = u[0] - u[1] - 2*-u[0]/4;", X[0] - X[1] + X[0] / 2),
        ("v[0] = (-7/2)*u[3/2] + (fpdtype_t) 1/2;", 0.5 - 3 * X[1]),
        ("v[0] = u[0]; v[0] *= 1e1; v[0] -= .5; /* v[0] = 0; */ // twice;", 10 * X[0] - 0.5),
        ("fpdtype_t a = u[0]; { fpdtype_t a = u[1]; a += 1; (void) a; }; v[0] = a;", X[0]),
        ("fpdtype_t a[][2] = {{1}, {u[0], 3}}, z[2] = {}; v[0] = a[0][1] + a[1][0] + z[1];", X[0]),
        ("v[0] = pow(u[0], -2.) + pow(u[1], 1.5);", X[0] ** -2 + X[1] ** 1.5),
        ("v[0] = fmax(fabs(-u[0]), sqrt(u[1] + 1));", np.maximum(X[0], np.sqrt(X[1] + 1))),
    ],
)
def test_a_body_means_what_it_does_in_c(body, expected):
    (region,) = compose([kernel(f"v[1] = u[1]; {body}\n")])
    np.testing.assert_allclose(evaluate(region.function, [X])[0], [expected, X[1]], rtol=1e-15)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("if (u[0]) v[0] = 1;", "has a branch"),
        ("for (;;) v[0] = 1;", "has a loop"),
        ("v[0] = sin(u[0]);", "calls sin"),
        ("v[0] = pow(u[0], u[1]);", "exponent that is not constant"),
        ("v[0] = u[0] < 1;", "uses the operator <"),
        ("int i = 1; v[0] = i/2;", "not a plain floating one"),
        ("v[0] = (int) u[0];", "more than arithmetic"),
        ("v[0] = 010*u[0];", "more than arithmetic"),
        ("fpdtype_t a; v[0] = a;", "before it is set"),
        ("fpdtype_t a[2][1] = {1, 2};", "pair of braces"),
        ("v[0] = u[2];", "outside its shape"),
        ("v[0] = _x;", "does not declare"),
        ("#define A 1\nv[0] = A;", "not plain C"),
    ],
)
def test_anything_else_is_unreadable(body, reason):
    with pytest.raises(Unreadable, match=reason):
        compose([kernel(body)])


def test_what_a_body_leaves_unwritten_keeps_its_values():
    (region,) = compose([kernel("v[0] = u[0];")])
    assert region.arguments == (U, V) and region.function.overwrites == ((0, 1),)
    np.testing.assert_array_equal(evaluate(region.function, [X, -X])[0], [X[0], -X[1]])


def test_arrays_that_share_part_of_their_memory_are_refused():
    with pytest.raises(Unreadable, match="share memory"):
        compose([kernel("v[0] = u[0];", v=replace(U, address=U.address + 1024))])


def test_stages_that_differ_in_weights_and_banks_have_one_function():
    body = "v[0] = dt*{}*u[0]; v[1] = u[1] + dt;"
    (first,) = compose([kernel(body.format(0.25), dt=2.0)])
    (second,) = compose([operation := kernel(body.format(3.0), v=U, dt=2.0)])
    assert first.function.hash == second.function.hash
    operation.numbers["dt"] = 4.0
    assert (first.numbers(), second.numbers()) == ([0.5, 2.0], [12.0, 4.0])


def test_each_region_has_a_function_with_products_split_by_face():
    faces = Field(3 << 20, 1, 4, 2, 128, 8)
    a = ConstantMatrix(np.array([[1.0, 2, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0]]))
    operations = [
        kernel("v[0] = u[1]; v[1] = u[0];", elements=range(32)),
        kernel("v[0] = -u[0]; v[1] = -u[1];", elements=range(32, 50)),
        Multiply("M0", a, Blocks(V, range(1)), Blocks(faces, range(1), 2), 0, range(50)),
    ]
    curved, linear = compose(operations, dropped=[V])
    assert (curved.elements, linear.elements) == (range(32), range(32, 50))
    for region, values in ((curved, X[::-1]), (linear, -X)):
        assert region.function.results == (Array((2, 2, 2), (0, 2, 3, 1), run=32),)
        assert len(region.function.products) == 2  # and none for the face of zeros
        expected = (a.dense() @ values).reshape(2, 2, 2, 5).swapaxes(0, 1)
        np.testing.assert_allclose(evaluate(region.function, [X])[0], expected)


def test_a_linear_elements_metric_is_mostly_worked_out_once_for_the_element():
    corners, points = Field(3 << 20, 4, 1, 2, 128, 8, True), np.array([[-0.5], [0.1], [0.7]])
    slope = "((1 - x[0])*(V[1][0] - V[0][0]) - (x[0] + 1)*V[2][0] + V[3][0]*(x[0] + 1))/4"
    body = f"v[0] = {slope}; v[1] = x[0]*V[0][1]*V[1][1] + (x[0] + 1)*(V[0][1] + 2);"
    arrays = {"V": (corners, (4, 2)), "v": (V, (2,))}
    (region,) = compose([Pointwise("", body, arrays, {"x": ConstantMatrix(points)}, {}, range(5))])
    given = np.random.default_rng(1).uniform(1, 2, (4, 2, 1, 5))
    (a, e), (b, f), (c, _), (d, _) = given
    expected = [
        ((1 - points) * (b - a) + (1 + points) * (d - c)) / 4,
        points * e * f + (points + 1) * (e + 2),
    ]
    np.testing.assert_allclose(evaluate(region.function, [given])[0], expected, rtol=0, atol=1e-14)
    nodes = in_order(region.function.outputs[0][:1])
    assert [x.kind for x in nodes if x.operands and x.rows > 1] == ["mul", "add"]
