"""Every form of a function computes that function, in any layout."""

from dataclasses import replace

import numpy as np
import pytest

from autoptx.problem.forms import forms
from autoptx.problem.function import Array, Function
from autoptx.problem.function_file import function_bytes
from autoptx.tracing import trace
from tests.evaluation import evaluate
from tests.tracing.test_meaning import ON_U_G_DT, random_program

A, B, C = np.random.default_rng(0).normal(size=(3, 4, 4))
N = 5


def stiffness(u, g):
    x, y, z = A @ u, B @ u, C @ u
    return A.T @ (g[0] * x + y) + B.T @ (g[1] * y + z) + C.T @ (g[2] * z + x)


def viewed(memory, start, array, ld):
    strides = [8 * step.at(ld) for step in array.steps]
    return np.ndarray((*array.shape, N), float, memory, 8 * start, strides)


def run(function, form, arrays, numbers):
    """Each stage by its reference, on padded memory that starts as NaN."""
    kinds = {"argument": function.arguments, "result": function.results}
    memories = {}
    for kind, each in (kinds | {"temporary": form.temporaries}).items():
        for index, array in enumerate(each):
            ld = array.least_ld(N) + 1
            memories[kind, index] = np.full(ld * max(array.size, N), np.nan), ld
    for result, argument in function.overwrites:
        memories["result", result] = memories["argument", argument]

    def view(place, array):
        memory, ld = memories[place[:2]]
        assert place.ld.at(ld) >= array.least_ld(N)
        return viewed(memory, place.offset.at(ld), array, place.ld.at(ld))

    whole = forms(function)[0].stages[0]
    for place, array, values in zip(whole.inputs, function.arguments, arrays, strict=True):
        view(place, array)[...] = values
    for problem, inputs, outputs in form.stages:
        if isinstance(problem, Function):
            function_bytes(problem)  # which refuses a graph that is not well formed
            given, written = (
                map(view, inputs, problem.arguments),
                map(view, outputs, problem.results),
            )
            for c, values in zip(written, evaluate(problem, [*given], numbers), strict=True):
                c[...] = values
        else:
            matrices = [Array.of((x.rows,), problem.layout) for x in problem.signature.operands]
            *b, c = map(view, inputs + outputs, matrices)
            assert not any(np.shares_memory(each, c) for each in b)
            c[...] = problem.a @ np.vstack(b) + (c if problem.beta else 0)
    return list(map(view, whole.outputs, function.results))


def check_forms(function, seed):
    rng = np.random.default_rng(seed)

    def shuffled(arrays):
        orders = (rng.permutation(len(x.order)).tolist() for x in arrays)
        return tuple(Array(x.shape, tuple(y)) for x, y in zip(arrays, orders, strict=True))

    if seed % 3:
        function = function.with_layout(("row", "col")[seed % 3 - 1])
    else:
        laid = shuffled(function.arguments), shuffled(function.results)
        function = replace(function, arguments=laid[0], results=laid[1])
    if seed % 2 and function.arguments[0] in function.results:
        function = replace(
            function, overwrites=((function.results.index(function.arguments[0]), 0),)
        )
    arrays = [rng.uniform(-2, 2, (*x.shape, N)) for x in function.arguments]
    for form in forms(function):
        pairs = zip(
            run(function, form, arrays, [0.3]), evaluate(function, arrays, [0.3]), strict=True
        )
        for got, wanted in pairs:
            np.testing.assert_allclose(got, wanted, 1e-9, 1e-11, err_msg=form.name)


@pytest.mark.parametrize("seed", range(0, len(ON_U_G_DT), 2))
def test_written_functions(seed):
    check_forms(trace(ON_U_G_DT[seed], (4,), (3, 4), float), seed // 2)


@pytest.mark.parametrize("seed", range(18))
def test_random_functions(seed):
    check_forms(trace(random_program(seed), (4,), (2, 3), (2, 1)), seed)


def test_terms_stay_apart_if_together_they_are_wider_than_a_matrix_may_be(monkeypatch):
    monkeypatch.setattr("autoptx.problem.forms.MAX_SPARSE_SIDE", 7)
    function = trace(lambda u, v: A @ u + B @ v, (4,), (4,))
    _, unfused = forms(function)
    assert [stage.problem.a.shape for stage in unfused.stages] == [(4, 4), (4, 4)]


@pytest.mark.parametrize("seed", range(6))
def test_an_argument_is_overwritten_only_after_its_last_use(seed):
    check_forms(trace(lambda u, g: (A @ g[0], B @ np.tanh(C @ (A @ g[0])) + u), (4,), (3, 4)), seed)
    check_forms(trace(stiffness, (4,), (3, 4)), seed)


def outline(function):
    def kind(problem):
        if isinstance(problem, Function):
            return "epilogue" if problem.products else "pointwise"
        return "sum" if problem.b_rows else "add" if problem.beta else "product"

    return {
        x.name: " ".join(kind(stage.problem) for stage in x.stages) for x in forms(function)[1:]
    }


def test_pointwise_work_joins_a_product_or_shares_a_kernel():
    assert outline(trace(lambda u: np.exp(u), (4,))) == {}
    assert outline(trace(lambda u: np.exp(A @ u), (4,))) == {"unfused": "product pointwise"}
    assert outline(trace(lambda u: B @ np.exp(A @ u) + u, (4,))) == {
        "cut": "epilogue epilogue",
        "unfused": "product pointwise product pointwise",
    }
    found = outline(trace(stiffness, (4,), (3, 4)))
    assert found["unfused"] == "product product product pointwise product add add"
    assert found["cut"] == "product epilogue epilogue sum"


def test_temporaries_are_used_again():
    def chain(u):
        for _ in range(6):
            u = np.tanh(A @ u)
        return u

    assert [len(form.temporaries) for form in forms(trace(chain, (4,)))] == [0, 2, 2]


def test_an_array_in_runs_is_never_an_operand_of_a_plain_product():
    function = trace(lambda u, s: A @ u + A[:, :1] @ s, (4,), (1,), layout="col")
    u, s = function.arguments
    unfused = forms(replace(function, arguments=(u, replace(s, run=32))))[-1]
    readers = [x.problem for x in unfused.stages if ("argument", 1) in (y[:2] for y in x.inputs)]
    assert [type(problem) for problem in readers] == [Function]
