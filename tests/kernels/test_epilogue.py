"""A function's pointwise work in the epilogue of each algorithm, on the interpreter."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble
from autoptx.dtypes import DTYPES
from autoptx.plan import Planner
from autoptx.problem.epilogue import why_no_epilogue
from autoptx.problem.function import FLAT, Array, Function
from autoptx.problem.graph import apply, argument, gather
from autoptx.problem.target import find_target
from autoptx.templates import generate, render
from tests.evaluation import evaluate
from tests.fused.interpret import check, run
from tests.kernels.epilogue_samples import (
    CASES,
    FUNCTIONS,
    SMALL,
    WITH_EPILOGUE,
    layer,
    residual,
    several,
    times,
)
from tests.kernels.samples import any_matrix, slow_except, small_card

HOPPER = small_card("sm_90a")


@pytest.mark.parametrize("kind", slow_except("residual", FUNCTIONS))
@pytest.mark.parametrize("name", CASES)
def test_each_place_that_writes_c(name, kind):
    function, kernel = CASES[name](kind, HOPPER)
    n = kernel.launch.tile_columns + 16
    check(function, kernel, n, non_finite=True, in_place=True, packed=name[:6] == "packed")
    check(function, kernel, 9, padding=1, offset=1)


@pytest.mark.parametrize("name", ["scalar", "split", "packed-scalar", "rows", "blocked-deferring"])
@pytest.mark.parametrize("placement", [{"offset": {"b": 1}}, {"padding": {"b": 1}}])
def test_a_side_array_alone_may_be_misaligned(name, placement):
    function, kernel = CASES[name]("residual", HOPPER)
    check(function, kernel, kernel.launch.tile_columns, **placement)


@pytest.mark.parametrize("name", ["direct", "staged", "compact"])
def test_sums_are_repaired_before_work_that_would_hide_a_nan(name, monkeypatch):
    def is_positive(a, dtype, layout):
        output = apply("lt", 0, times(a, argument(0, 0, a.shape[1])))
        return replace(layer(a, dtype, layout), outputs=((output,),))

    monkeypatch.setitem(FUNCTIONS, "positive", is_positive)
    function, kernel = CASES[name]("positive", HOPPER)
    x = np.eye(SMALL.shape[1])
    x[0] = np.nan
    (expected,), (got,) = evaluate(function, [x]), run(function, kernel, [x])
    assert expected.any() and np.array_equal(got, expected)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(x, marks=pytest.mark.slow) for x in range(6, 150))]
)
def test_any_candidate_on_any_shape(seed):
    rng = random.Random(seed)
    dtype, layout = rng.choice(["f64", "f32", "f16", "bf16"]), rng.choice(["row", "col"])
    m, k = rng.choices([1, 2, 7, 24, 33, 130, 260], k=2)
    a = any_matrix(m, k, dtype, 1.0 if m * k < 20 else rng.choice([0.1, 0.25]))
    function = FUNCTIONS[rng.choice(list(FUNCTIONS))](a, dtype, layout)
    target = small_card(rng.choice(["sm_80", "sm_90a"]))
    menu = Planner(function, target, algorithms=WITH_EPILOGUE).menu().candidates
    algorithm = rng.choice(sorted({each.algorithm for each in menu}))
    kernel = generate(function, target, rng.choice([x for x in menu if x.algorithm == algorithm]))
    n = rng.randint(1, 2 * kernel.launch.tile_columns)
    check(function, kernel, n, non_finite=True, in_place=True, packed=rng.random() < 0.5)


@pytest.mark.parametrize("target", slow_except("sm_90a", ["sm_80", "sm_90a", "sm_120"]))
@pytest.mark.parametrize("name", ["staged", "packed", "rows", "skinny", "blocked-mma", "factored"])
def test_ptxas_takes_them(ptxas, name, target):
    _, kernel = CASES[name]("several", find_target(target))
    assert assemble(kernel.ptx, kernel.launch.target, ptxas)


def test_large_tables_are_made_from_the_function_in_another_process(ptxas):
    function = layer(any_matrix(9000, 40, "f32", 0.05), "f32", "row")
    planner = Planner(function, HOPPER, algorithms=WITH_EPILOGUE)
    bare = render(planner.plan(planner.first_choice(64)))
    assert "row_values" in [table.name for table in bare.tables]
    arch = bare.kernel.launch.target
    sent = pickle.dumps((function, bare.with_cubin(assemble(bare.kernel.ptx, arch, ptxas))))
    copy, built = pickle.loads(sent)
    assert built.cubin(copy) == assemble(bare.complete(function).ptx, arch, ptxas)


def test_the_rooflines_choose_sparse_tensor_cores_for_a_large_layer():
    a = np.random.default_rng(0).standard_normal((1024, 512)) * (np.arange(512) % 4 < 2)
    planner = Planner(layer(a, "bf16", "col"), find_target("sm_90a"), algorithms=WITH_EPILOGUE)
    assert planner.first_choice(8192).name.startswith("blocked-wgmma-sp")


def test_what_it_declines():
    square, x = SMALL[:, :19], argument(0, 0, 19)
    fits = layer(square, "f64", "row")

    def giving(output):
        return replace(fits, outputs=((output,),))

    components = [argument(1, index, 19) for index in range(13)]
    many = Function(
        DTYPES["f64"],
        (Array.of((19,), "row"), Array.of((13, 19), "row")),
        (Array.of((13, 19), "row"),),
        (tuple(apply("add", times(square, x), each) for each in components),),
    )
    reasons = {
        "0 products": giving(x),
        "2 products": giving(times(square, times(square, x))),
        "one matrix and an argument": giving(times(square, apply("exp", x))),
        "the rows of its product": giving(times(square[:1], x)),
        "overwrites the operand": replace(fits, overwrites=((0, 0),)),
        "layout": replace(fits, results=(Array.of((19,), "col"),)),
        "over 12 arrays": many,
        "gathers": replace(
            giving(apply("add", times(square, x), gather(1, argument(2, 0, 19)))),
            arguments=(*fits.arguments, FLAT, replace(fits.arguments[0], kind="s32")),
        ),
    }
    assert not any(why_no_epilogue(x(SMALL, "f64", "col")) for x in (layer, residual, several))
    for reason, function in reasons.items():
        menu = Planner(function, HOPPER, algorithms=WITH_EPILOGUE).menu()
        assert not menu.candidates and all(reason in each.reason for each in menu.declined)
    long = times(square, x)
    for _ in range(200):
        long = apply("mul", long, x)
    menu = Planner(giving(long), HOPPER, algorithms=WITH_EPILOGUE).menu()
    assert not menu.candidates and "instructions" in menu.declined[0].reason
    old = Planner(fits, find_target("sm_75"), algorithms=WITH_EPILOGUE).menu()
    assert not old.candidates and "sm_80" in old.declined[0].reason
