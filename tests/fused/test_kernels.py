"""The kernels that keep a function's graph on chip, in the interpreter."""

import re
from dataclasses import replace

import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble
from autoptx.dtypes import DTYPES
from autoptx.matrix.constant import ConstantMatrix
from autoptx.plan import Planner
from autoptx.plan.fused import Fused
from autoptx.problem.function import Array, Function
from autoptx.problem.graph import argument, product
from autoptx.problem.target import find_target
from autoptx.tracing import trace
from tests.fused import samples
from tests.fused.graphs import random_function
from tests.fused.interpret import check, rms_share, run

# One SM, so that a block that loops over tiles goes round more than once.
HOPPER, AMPERE = (replace(find_target(name), sm_count=1) for name in ("sm_90a", "sm_80"))
VARIANTS = [
    ("f64", "col"),
    ("f32", "row"),
    ("f64", "row"),
    ("bf16", "col"),
    ("f32", "col"),
    ("f16", "row"),
]


def check_everything(function, kernel):
    check(function, kernel, 2 * kernel.launch.tile_columns + 4, packed=True, in_place=True)
    check(function, kernel, 5, non_finite=True, offset=1, padding=1, in_place=True)


def check_sample(name, variant):
    function = samples.sample(name, *variant)
    kernels = samples.kernels(function, AMPERE if variant[1] == "row" else HOPPER, name)
    assert kernels
    for kernel in kernels:
        check_everything(function, kernel)


@pytest.mark.parametrize("index", range(len(samples.NAMES)), ids=samples.NAMES)
def test_each_kind_of_kernel(index):
    check_sample(samples.NAMES[index], VARIANTS[index % len(VARIANTS)])


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS[:4], ids="-".join)
@pytest.mark.parametrize("name", samples.NAMES[1:])
def test_each_kind_of_kernel_in_other_types_and_layouts(name, variant):
    check_sample(name, variant)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(s, marks=pytest.mark.slow) for s in range(6, 60))]
)
def test_random_graphs_agree_with_numpy(seed):
    function = random_function(seed)
    kernels = samples.kernels(function, (HOPPER, AMPERE, HOPPER)[seed % 3], seed, most=2)
    assert kernels
    for kernel in kernels:
        check_everything(function, kernel)


@pytest.mark.parametrize("dtype", ["f64", "f32"])
def test_an_infinity_keeps_its_sign_through_a_product(dtype):
    """In mass action, a concentration of 0 stops only the reactions that it takes part in."""
    orders = np.array([[1.0, 0, 2], [0, 1, 0], [1, 1, 0]])
    function = trace(lambda x: np.exp(orders @ np.log(x)), (3,), dtype=dtype)
    kernels = samples.kernels(function, HOPPER, 0)
    assert {"mma", "scalar"} == {kernel.families[0] for kernel in kernels}
    for kernel in kernels:
        (rates,) = run(function, kernel, [np.array([[2.0, 0], [3, 3], [0, 2]])])
        np.testing.assert_allclose(rates, [[0, 0], [3, 3], [6, 0]], 1e-5)


def test_an_operand_that_overflows_f16_stays_in_its_rows():
    a = np.array([[1.0, 1], [0, 1], [0, 2]])
    function = trace(lambda x: a @ (x * x), (2,), dtype="f16")
    (kernel,) = (x for x in samples.kernels(function, HOPPER, 0, 2) if "mma" in x.families)
    (result,) = run(function, kernel, [np.array([[1000.0], [2]])])
    np.testing.assert_allclose(result[1:], [[4], [8]])


def test_entries_that_would_overflow_tf32_keep_to_fma():
    a = np.array([[np.finfo(np.float32).max, 1], [2, 3]])
    function = trace(lambda x: a @ x / 2, (2,), dtype="f32")
    candidates = Fused().candidates(function, HOPPER, ()).candidates
    assert not any(each.is_tensor for each in candidates)


def kernel_of(function, unit, **choices):
    planner = Planner(function, HOPPER, algorithms=[Fused()])
    for each in planner.menu().candidates:
        if each.method.unit == unit and choices.items() <= vars(each).items():
            return samples.complete(planner, each, function)


@pytest.mark.parametrize("unit", ["mma", "wgmma"])
def test_f32_on_tensor_cores_is_as_accurate_as_fp32(unit):
    a = np.random.default_rng(0).random((8, 200))
    function = trace(lambda x: (a @ x) ** 2, (200,), dtype="f32")
    assert rms_share(function, kernel_of(function, unit)) <= 1


@pytest.mark.parametrize(("layout", "slots"), [("row", 4), ("col", 0)])
def test_a_warpgroup_sums_a_tall_result_in_several_windows(layout, slots):
    a = np.random.default_rng(0).normal(size=(60, 19))
    function = trace(lambda x, w: x + a.T @ (w * (a @ x)), (19,), (60,), dtype="f32", layout=layout)
    kernel = kernel_of(function, "wgmma", threads=256, slots=slots)
    assert "m64n32k8" in kernel.ptx and "m64n64k8" not in kernel.ptx
    check_everything(function, kernel)


def test_a_repair_waits_for_the_fetches_that_it_abandons():
    a = np.tri(4, 25)[:, ::-1]
    function = replace(trace(lambda x: x + a.T @ (a @ x), (25,)), overwrites=((0, 0),))
    kernel = kernel_of(function, "mma", threads=64, width=2, slots=4)
    check(function, kernel, 2 * kernel.launch.tile_columns, non_finite=True, in_place=True)


def test_warps_that_fetch_pieces_of_several_sizes_keep_out_of_each_others_ring():
    a = np.random.default_rng(0).normal(size=(60, 35))
    function = trace(lambda x, w: a.T @ (w * (a @ x)), (35,), (60,), dtype="f32", layout="col")
    kernel = kernel_of(function, "wgmma", staging="", slots=4)
    assert {"4", "16"} <= set(re.findall(r"cp\.async\..*128B.*, (\d+);", kernel.ptx))
    check_everything(function, kernel)


def test_a_lane_reads_runs_of_rows_that_do_not_divide_among_four_lanes():
    a = np.random.default_rng(0).normal(size=(12, 28))
    function = trace(lambda x: (a @ x) ** 2, (28,), dtype="f32", layout="col")
    kernel = kernel_of(function, "mma", staging="")
    assert "ld.global.L2::128B.v4" in kernel.ptx and "st.global.v4" in kernel.ptx
    check_everything(function, kernel)


def test_a_line_that_is_too_long_for_a_thread_is_not_offered():
    def offered(rows):
        function = trace(lambda x, y: (np.ones((1, 8)) @ x) * y, (8,), (rows,))
        return Planner(function, HOPPER, algorithms=[Fused()]).has_candidates()

    assert offered(40) and not offered(40_000)


def test_a_matrix_of_zeros_gives_zeros():
    """A trace leaves such a product out, but a saved function may have one."""
    array, result = Array.of((4,), "row"), argument(0, 0, 4)
    for entry in (1.0, 0.0):
        result = product([(ConstantMatrix(np.full((4, 4), entry)), result)])
    function = Function(DTYPES["f64"], (array,), (array,), ((result,),))
    planner = Planner(function, HOPPER, algorithms=[Fused()])
    for candidate in planner.shortlist(100)[:2]:
        kernel = samples.complete(planner, candidate, function)
        assert not run(function, kernel, [np.ones((4, 3))])[0].any()


def test_kronecker_products_are_sweeps_that_meet_in_registers():
    function = samples.sample("stiffness", "f64", "col")
    planner = Planner(function, HOPPER, algorithms=[Fused()])
    candidate = next(each for each in planner.menu().candidates if not each.is_tensor)
    outline = planner.plan(candidate).outline
    assert [lines.count for lines in outline.lines] == [9, 12, 16, 12, 9]
    assert [lines.multiplications for lines in outline.lines] == [24, 36, 72, 36, 24]


def test_pointwise_work_waits_for_all_of_a_gradient():
    """Or else each derivative would be kept once for each weight that multiplies it."""
    dx, dy = samples.ALONG

    def stiffness(u, g):
        x, y = dx @ u, dy @ u
        return dx.T @ (g[0] * x + g[1] * y) + dy.T @ (g[1] * x + g[2] * y)

    planner = Planner(trace(stiffness, (9,), (3, 9)), HOPPER, algorithms=[Fused()])
    outline = planner.plan(planner.menu().candidates[0]).outline
    assert [len(phase.writes) for phase in outline.phases] == [1, 2, 1]


def test_products_with_faces_join_the_sweeps_along_their_axes():
    function = samples.sample("corrected", "f64", "row")
    planner = Planner(function, HOPPER, algorithms=[Fused()])
    outline = planner.plan(planner.menu().candidates[0]).outline
    assert [lines.count for lines in outline.lines] == [3, 3, 3]


def test_two_components_share_each_instruction_of_a_narrow_warp():
    function = trace(lambda u: (samples.SPARSE @ u[0]) * (samples.SPARSE @ u[1]), (2, 16))
    planner = Planner(function, HOPPER, algorithms=[Fused()])
    narrow = next(each for each in planner.menu().candidates if each.is_tensor and each.width == 1)
    kernel = samples.complete(planner, narrow, function)
    assert "m16n8k8" in kernel.ptx
    assert "m8n8k4" not in kernel.ptx
    check_everything(function, kernel)


def test_pointwise_work_on_many_rows_is_shared_among_blocks():
    function = trace(lambda x: 2 * x, (100_000,), layout="col")
    planner = Planner(function, find_target("sm_90"))
    assert not any(each.prefetch for each in planner.menu().candidates)
    assert planner.plan(planner.first_choice(1)).launch.grid(1)[0] > 50


def test_pointwise_work_fits_however_many_values_it_holds():
    function = trace(lambda x: np.exp(x) / np.exp(x).sum(axis=0), (200, 2))
    assert Planner(function, HOPPER).shortlist(1000)


def test_mirrored_factors_take_fewer_products():
    half = np.random.default_rng(0).random((4, 8))
    factor = np.vstack([half, half[::-1, ::-1]])
    function = trace(lambda x: np.kron(factor, factor) @ x * x, (64,), layout="col")
    planner = Planner(function, HOPPER, algorithms=[Fused()])
    kernel = samples.complete(planner, planner.menu().candidates[0], function)
    assert kernel.ptx.count("ld.const") == 2 * 32
    check_everything(function, kernel)


def test_a_graph_that_does_not_fit_says_why():
    a = np.random.default_rng(0).random((1500, 300))
    menu = Planner(trace(lambda x: a.T @ (a @ x) ** 2, (300,)), HOPPER).menu()
    assert not menu.candidates
    assert "over 1024 rows" in dict(menu.declined)["fused"]


@pytest.mark.parametrize(
    ("target", "variant"), [("sm_80", 0), ("sm_89", 3), ("sm_90a", 4), ("sm_100", 2)]
)
def test_ptxas_takes_them(ptxas, target, variant):
    function = samples.sample("with_faces", *VARIANTS[variant])
    for kernel in samples.kernels(function, find_target(target), 0, most=3):
        assert assemble(kernel.ptx, target, ptxas)
