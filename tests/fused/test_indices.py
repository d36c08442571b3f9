"""Verifying and timing functions that gather and scatter, on the interpreter and on hardware."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

from autoptx.assembler.ptxas import assemble
from autoptx.dtypes import DTYPES, S32, S64
from autoptx.matrix.constant import ConstantMatrix
from autoptx.measure import verify
from autoptx.measure.inputs import Inputs
from autoptx.measure.mesh_indices import mesh_indices
from autoptx.measure.pattern import pattern_ptx
from autoptx.measure.placement import Case, Order, Placement, shrink_to_fit
from autoptx.measure.verify import Verifier
from autoptx.problem import indices as indices_module
from autoptx.problem.forms import Place, Stage
from autoptx.problem.function import FLAT, Array, Function
from autoptx.problem.graph import apply, argument, gather, product, scatter
from autoptx.problem.indices import Indices, with_indices
from autoptx.search import Job, tune_jobs
from autoptx.search.workers.machine import Parts
from tests.evaluation import evaluate
from tests.fused import samples
from tests.fused.graphs import random_function
from tests.fused.interpret import PERIOD, check, reference_for, repeated, rms_share, run
from tests.fused.plain_kernel import plain_kernel
from tests.fused.test_kernels import AMPERE, HOPPER
from tests.fused.test_kernels_on_gpu import check as check_on_gpu
from tests.fused.test_verify import PlainBuilder, any_device, awkward  # noqa: F401
from tests.gpu.interpreted import InterpretedDevice, InterpretedKernel
from tests.ptx import PtxError
from tests.search.interpreted import InterpretedGpuTasks

A = np.array([[0.3, -1.1], [0, 1.3]])


def assembly(dtype="f64", kind="s32", layout="col", a=A, curve=None):
    """Arguments u, the indices and weights. The results are flat, and the same before the sum."""
    rows = len(a)
    index, weight = argument(1, 0, rows), argument(2, 0, rows)
    local = product([(ConstantMatrix(a), gather(0, index))])
    local = apply("mul", weight, apply(curve, local) if curve else local)
    real = Array.of((rows,), layout)
    arguments = FLAT, replace(real, kind=kind), real
    return Function(DTYPES[dtype], arguments, (FLAT, real), ((scatter(local, index),), (local,)))


def sabotaged(pattern, replacement, **options):
    def edit(ptx):
        edited, count = re.subn(pattern, replacement, ptx)
        assert count
        return edited

    return assembly(**options), plain_kernel(assembly(**options), edit=edit)


@pytest.mark.parametrize("options", [("f64", "s32", "col"), ("f32", "s64", "row")], ids="-".join)
def test_a_right_kernel_passes(any_device, options):  # noqa: F811
    function = assembly(*options)
    verifier = Verifier(any_device, function)
    with any_device.load(plain_kernel(function)) as kernel:
        verdicts = verifier.check_awkward(kernel), verifier.verify(kernel, 251, 502, 600)
        for verdict in verdicts:
            assert verdict.ok, verdict.detail
        assert verifier.check_accuracy(kernel).ok


_RED = r"@%p red\.global\.add\.(f\d\d) \[%at\], (%v\d+);"
_LONG = r"ld\.global\.s64 %index, \[%at\];"
_RANGE = r"setp\.lt\.u64 %p, %index, %d;"


@pytest.mark.parametrize("dtype", ["f64", "f32"])
@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (_RED, ""),
        (_RED, r"\g<0> \g<0>"),
        (_RED, r"setp.ne.and.u64 %p, %column, 555, %p; \g<0>"),
        (r"cvt\.s64\.s32 %index, %r0;", r"and.b32 %r0, %r0, 1023; \g<0>"),
    ],
    ids=["adds nothing", "twice", "skips a column", "loses high bits"],
)
def test_a_wrong_scatter_is_caught(any_device, pattern, replacement, dtype):  # noqa: F811
    function, kernel = sabotaged(pattern, replacement, dtype=dtype)
    with any_device.load(kernel) as loaded:
        assert "of result 0 is wrong" in Verifier(any_device, function).verify(loaded, 600).detail


def test_a_store_in_place_of_an_addition_is_caught(any_device, monkeypatch):  # noqa: F811
    # The interpreter would itself object to two threads that store to one place.
    monkeypatch.setattr("tests.ptx.memory.GlobalMemory.check_single_writers", lambda _: None)
    function, kernel = sabotaged(_RED, r"@%p st.global.\1 [%at], \2;")
    with any_device.load(kernel) as loaded:
        assert "of result 0 is wrong" in Verifier(any_device, function).verify(loaded, 40).detail


@pytest.mark.parametrize(
    ("kind", "pattern", "replacement"),
    [
        ("s32", _RANGE, "setp.le.u64 %p, %index, %d;"),
        ("s32", r"arg_ldc\]", "arg_ldb]"),
        ("s32", _RANGE, r"max.s64 %index, %index, 0; \g<0>"),
        ("s32", _RANGE, r"and.b64 %index, %index, 0x1FFFFFFF; \g<0>"),
        ("s64", _LONG, "ld.global.s32 %r0, [%at]; cvt.s64.s32 %index, %r0;"),
        ("s64", _RANGE, r"and.b64 %index, %index, 0x1FFFFFFFFFFFFFFF; \g<0>"),
    ],
    ids=["one past", "other length", "clamps", "32-bit bytes", "low half", "64-bit bytes"],
)
def test_a_wrong_range_check_is_caught(any_device, kind, pattern, replacement):  # noqa: F811
    function, kernel = sabotaged(pattern, replacement, kind=kind)
    verifier = Verifier(any_device, function)
    with any_device.load(kernel) as loaded:
        assert verifier.verify(loaded, 40).ok
        assert "out of range" in verifier.verify(loaded, Case(251, indices="stray")).detail


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [("@%p ld.global", "ld.global"), ("@%p red", "red"), (_RANGE, "setp.lt.s64 %p, %index, %d;")],
    ids=["gather", "scatter", "negative"],
)
def test_a_missing_range_check_faults(pattern, replacement):
    with pytest.raises(PtxError, match="out-of-bounds"):
        awkward(InterpretedDevice(), *sabotaged(pattern, replacement))


def test_a_scatter_from_past_the_last_column_is_caught(any_device):  # noqa: F811
    function, kernel = sabotaged(r"arg_n\];", r"\g<0> add.u64 %d, %d, 1;")
    with any_device.load(kernel) as loaded:
        assert "[0] of result 0" in Verifier(any_device, function).verify(loaded, 40).detail


@pytest.mark.parametrize("waits", [True, False])
def test_a_dependent_launch_must_wait_before_it_scatters(waits, monkeypatch):
    device, copies = InterpretedDevice(), []

    class Overlapping(InterpretedKernel):
        def launch(self, grid, block, args, dependent=False):
            destination, source, size = copies.pop()
            if not waits:
                super().launch(grid, block, args)
            device.view(destination, size, np.uint8)[:] = device.view(source, size, np.uint8)
            if waits:
                super().launch(grid, block, args)

    monkeypatch.setattr(verify, "copy_late", lambda _, *args: copies.append(args))
    kernel = Overlapping(device, plain_kernel(assembly()))
    assert Verifier(device, assembly())._check_dependent_launch(kernel).ok == waits


def test_an_inaccurate_scatter_is_caught(any_device):  # noqa: F811
    function = assembly("f32")
    function = replace(function, results=(FLAT,), outputs=function.outputs[:1])
    drifting = plain_kernel(
        function, edit=lambda ptx: re.sub(_RED, r"mul.rn.f32 \2, \2, 0f3F800010; \g<0>", ptx)
    )
    with any_device.load(drifting) as loaded:
        assert "what f32 allows" in Verifier(any_device, function).check_accuracy(loaded).detail


@pytest.mark.parametrize("seed", range(12))
def test_the_reference_means_what_the_function_does(seed):
    function = random_function(seed, most_rows=8, indices=True)
    plain = reference_for(function)
    for reference in (plain, plain.with_strays(), plain.with_empty_flats()):
        arrays, lengths = repeated(reference, PERIOD)
        results = evaluate(function, arrays, reference.factors, lengths)
        for number in {each.flat for each in reference.parts.scatters}:
            expected, bound = reference.sums(number, PERIOD, "ieee", 1)
            assert not (np.abs(results[number] - expected) > bound).any()
    kernel = plain_kernel(function)
    check(function, kernel, 70, other_values=True, in_place=True)
    check(function, kernel, 70, indices="stray", non_finite=True, padding=1, offset=1)
    assert function.dtype.name != "f32" or rms_share(function, kernel) <= 1


def check_everything(function, kernel):
    check(function, kernel, 2 * kernel.launch.tile_columns + 4, packed=True, in_place=True)
    check(function, kernel, 13, indices="stray", non_finite=True, offset=1, padding=1)
    check(function, kernel, 2, indices="empty")


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(s, marks=pytest.mark.slow) for s in range(4, 40))]
)
def test_fused_kernels_of_random_graphs(seed):
    function = random_function(seed, indices=True)
    kernels = samples.kernels(function, (HOPPER, AMPERE, HOPPER)[seed % 3], seed, most=2)
    assert kernels
    for kernel in kernels:
        check_everything(function, kernel)


@pytest.mark.parametrize(("kind", "skipped"), [("s32", 2**31 - 10), ("s64", 2**33)])
def test_fused_kernels_reach_the_end_of_very_long_arrays(kind, skipped):
    function, random = assembly(kind=kind), np.random.default_rng(0)
    u, index, weight = random.random(9), random.integers(10, size=(2, 7)), random.random((2, 7))
    expected = evaluate(function, [u, index, weight], (), [8])[0]
    for kernel in samples.kernels(function, HOPPER, 0):
        got = run(function, kernel, [u, index + skipped, weight], (), [8], skipped=skipped)[0]
        np.testing.assert_allclose(got, expected, 1e-12, 1e-15)


def test_indices_of_32_bits_limit_the_columns_that_are_verified():
    narrow, wide = (shrink_to_fit(assembly(kind=x), Case(2**31), 2**50) for x in ("s32", "s64"))
    assert wide == 2**31
    assert 0.99 * 2**31 < Placement(assembly(), Case(narrow)).b[0].length <= 2**31


OWN = Indices({1: np.array([[0, 1, 2], [3, 1, 4]])}, {0: 5}, {0: 900})


def timed_operands(device, function, indices, n, sets=1):
    """Those of the last set."""
    data = Inputs(device, with_indices(function, indices)).for_timing
    placement = data.place(Case(n), sets)
    return data.fill(device.arena(placement.size), placement)[-1]


@pytest.mark.parametrize("layout", ["row", "col"])
@pytest.mark.parametrize(
    ("expected", "length"),
    [([[0, 1], [3, 1]], 4), ([[0, 1, 2, 5, 6, 7, 10, 11], [3, 1, 4, 8, 6, 9, 13, 11]], 15)],
    ids=["cut", "repeated"],
)
def test_timing_has_the_caller_s_indices(any_device, layout, expected, length):  # noqa: F811
    n = len(expected[0])
    operands = timed_operands(any_device, assembly(kind="s64", layout=layout), OWN, n, sets=2)
    stored = any_device.download(operands.b[1].address, 2 * n, "int64")
    assert stored.reshape((2, n), order="C" if layout == "row" else "F").tolist() == expected
    assert operands.b[0].ld == operands.c[0].ld == length


def test_a_view_shares_its_memory_only_at_the_caller_s_n():
    own = replace(OWN, views={0: (2, 1)})
    u, _, weight = timed_operands(InterpretedDevice(), assembly(), own, 3).b
    assert u.address == weight.address + 8
    u, _, weight = timed_operands(InterpretedDevice(), assembly(), own, 4).b
    assert u.address + 8 * u.ld < weight.address


def test_timing_stays_within_the_domain_whatever_the_indices():
    function, device = (
        assembly(a=np.array([[1, -0.2], [-0.3, 1]]), curve="log"),
        InterpretedDevice(),
    )
    index = np.random.default_rng(0).integers(500, size=(2, 300))
    operands = timed_operands(device, function, Indices({1: index}, {0: 500}, {0: 500}), 300)
    device.load(plain_kernel(function))(operands)
    sums = device.download(operands.c[0].address, operands.c[0].ld, "float64")
    assert np.isfinite(sums).all() and sums.any()


@pytest.mark.parametrize("rows", [1, 35, 125])
def test_a_generated_mesh_shares_nodes_between_neighbours(rows):
    function = assembly(a=np.eye(rows))
    mesh = mesh_indices(function)
    mesh.check_against(function)
    uses = np.bincount(mesh.arrays[1].ravel())
    assert uses.min() == 1 and len(uses) == mesh.argument_lengths[0]
    assert uses.max() == {1: 1, 35: 4, 125: 8}[rows]


def test_indices_are_renumbered_for_a_stage():
    own, function = replace(OWN, views={0: (2, 1)}), assembly()
    inputs = Place("temporary", 0), Place("argument", 1), Place("argument", 0)
    gathering = own.for_stage(Stage(function, inputs, (Place("temporary", 0),)))
    assert (gathering.argument_lengths, gathering.result_lengths) == ({2: 5}, {})
    assert gathering.arrays[1] is own.arrays[1] and not gathering.views
    assert own.for_stage(Stage(function, inputs[:1], (Place("result", 1),))) is None


@pytest.mark.parametrize(
    "change", [{"arrays": {1: np.zeros((3, 3), int)}}, {"arrays": {}}, {"result_lengths": {1: 9}}]
)
def test_a_job_refuses_indices_of_another_function(change):
    with pytest.raises(ValueError, match="indices"):
        Job(assembly(), ((3, 3),), indices=replace(OWN, **change))


def test_a_worker_gets_at_most_so_many_indices(monkeypatch):
    monkeypatch.setattr(indices_module, "_MOST_ENTRIES", 4)
    sent = pickle.loads(pickle.dumps(Job(assembly(), ((3, 3),), indices=OWN).timed_problem))
    assert sent.hash == assembly().hash
    assert sent.indices.arrays[1].tolist() == [[0, 1], [3, 1]]
    assert sent.indices.arrays[1].dtype == np.int32
    assert replace(OWN, arrays={1: OWN.arrays[1] << 32}).compact().arrays[1].max() == 3 << 32


class LengthAsTime(InterpretedGpuTasks):
    """Reports as its time the length of the flat argument that it was timed on."""

    def final(self, problem, codes, case):
        length = self._verifier(problem).inputs.for_timing.place(case).b[0].length
        return [replace(x, seconds=length) for x in super().final(problem, codes, case)]


def test_a_search_times_the_caller_s_indices_and_stores_none(tmp_path):
    index = np.full((2, 40), 0x1A2B)
    job = Job(assembly(), ((40, 40),), indices=Indices({1: index}, {0: 9000}, {0: 9000}))
    parts = Parts(PlainBuilder, LengthAsTime)
    (outcome,) = tune_jobs([job], cache=tmp_path / "cache.sqlite", parts=parts)
    assert outcome.error is None and outcome.tuning.problem is job.problem
    assert outcome.tuning.winners[0].seconds == 0x1A2B + 1


def test_the_kernel_that_fills_indices_assembles(ptxas):
    for element in (S32, S64):
        assert assemble(pattern_ptx("fill_indices", element, Order(1, 1), 110_592), "sm_75", ptxas)


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_graphs_on_a_gpu(device, ptxas, first):
    for seed in range(first, first + 20):
        check_on_gpu(device, ptxas, random_function(seed, indices=True, for_gpu=True), seed, most=2)


@pytest.mark.gpu
def test_a_search_on_a_gpu_feels_the_locality_of_the_indices(tmp_path):
    function = assembly(a=np.kron(np.eye(25), np.random.default_rng(0).random((5, 5))))
    n, length = 110_592, 125 * 110_592
    near = np.arange(length, dtype=np.int32).reshape(n, 125).T
    far = np.random.default_rng(0).permutation(near.ravel()).reshape(125, n)
    jobs = [
        Job(function, ((n, n),), store=False, indices=Indices({1: x}, {0: length}, {0: length}))
        for x in (near, far)
    ]
    outcomes = tune_jobs([*jobs, replace(jobs[0], indices=None)], cache=tmp_path / "cache.sqlite")
    assert not any(each.error or each.wrong for each in outcomes)
    on_near, on_far, on_mesh = (each.tuning.winners[0].seconds for each in outcomes)
    assert on_far > 1.5 * max(on_near, on_mesh)
