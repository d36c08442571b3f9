"""Verifying and tuning a function, on the interpreter and on hardware."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest

from autoptx.cache.store import Store
from autoptx.dtypes import DTYPES
from autoptx.errors import UnverifiableError
from autoptx.matrix.constant import ConstantMatrix
from autoptx.measure import verify
from autoptx.measure.placement import Case
from autoptx.measure.verify import Verifier
from autoptx.plan import Planner
from autoptx.problem.function import Array, Function
from autoptx.problem.graph import apply, argument, named, product
from autoptx.problem.tables import BareKernel
from autoptx.search import Job, tune_jobs
from autoptx.search.workers.build_tasks import Builder, Pick
from autoptx.search.workers.machine import Parts
from tests.fused.graphs import TYPES, random_function
from tests.fused.interpret import check, rms_share
from tests.fused.plain_kernel import plain_kernel
from tests.gpu.interpreted import InterpretedDevice
from tests.search.interpreted import InterpretedGpuTasks

A = ConstantMatrix(np.array([[0.3, 0, -1.1], [0.7, 1.3, 0], [0, -0.6, 0.9]]))
U, V, G = argument(0, 0, 3), argument(0, 1, 3), argument(1, 0, 1)
STATE = Array.of((2, 3), "row")


def step(u=U, v=V, *, keeps_u=True, comparison="lt", dtype="f64", array=STATE):
    """Two components, each of which needs the other, and which may be updated in place."""
    flux = product([(A, apply("mul", G, v))])
    first = apply("fma", named("x0"), flux, u) if keeps_u else apply("mul", named("x0"), flux)
    second = apply("where", apply(comparison, u, v), product([(A, u)]), v)
    arguments = array, Array.of((1,), "row")
    return Function(DTYPES[dtype], arguments, (array,), ((first, second),), 1, ((0, 0),))


@pytest.fixture(params=["interpreter", pytest.param("hardware", marks=pytest.mark.gpu)])
def any_device(request, monkeypatch):
    if request.param == "hardware":
        return request.getfixturevalue("device")
    monkeypatch.setattr(verify, "_MANY_TILES", 5)
    return InterpretedDevice()


def awkward(device, function, kernel):
    with device.load(kernel) as loaded:
        return Verifier(device, function).check_awkward(loaded)


def test_a_right_kernel_passes_every_awkward_case(any_device):
    function = step(dtype="bf16", array=Array((2, 3), (0, 2, 1)))
    verdict = awkward(any_device, function, plain_kernel(function))
    assert 0.01 < verdict.error <= 1, verdict.detail


def test_every_order_in_memory_is_placed_as_the_kernel_expects(any_device):
    for order, dtype in zip(itertools.permutations(range(3)), itertools.cycle(TYPES)):
        function = step(dtype=dtype, array=Array((2, 3), order))
        verifier = Verifier(any_device, function)
        with any_device.load(plain_kernel(function)) as kernel:
            assert verifier.verify(kernel, 40, Case(5, odd="bc", in_place=True)).ok
            assert verifier.check_accuracy(kernel).ok
        swapped = plain_kernel(function, edit=lambda ptx: ptx.replace("setp.lt", "setp.gt"))
        with any_device.load(swapped) as kernel:
            assert verifier.verify(kernel, 1).detail.startswith("[1, 0, 0] of result 0 is wrong")


@pytest.mark.parametrize("dtype", ["f64", "bf16"])
@pytest.mark.parametrize(
    "sabotage", [{"keeps_u": False}, {"u": V, "v": U}], ids=["dropped term", "swapped component"]
)
def test_a_kernel_of_another_function_is_caught(any_device, sabotage, dtype):
    with any_device.load(plain_kernel(step(**sabotage, dtype=dtype))) as kernel:
        assert not Verifier(any_device, step(dtype=dtype)).verify(kernel, 40).ok


def _aligning(name):
    load = f"ld.param.u64 %d, [arg_{name}];"
    return lambda ptx: ptx.replace(load, f"{load} and.b64 %d, %d, -16;")


@pytest.mark.parametrize(
    ("kernel", "detail"),
    [
        (plain_kernel(step(), stores_early=True), "in place"),
        (plain_kernel(step(), multiplies_zeros=True), "with inf and NaN"),
        (plain_kernel(step(comparison="le")), "with whole numbers"),
        (plain_kernel(step(), edit=_aligning("b")), "offset b"),
        (
            plain_kernel(step(), edit=lambda ptx: ptx.replace("n];", "n]; max.u64 %d, %d, 2;")),
            "the padding of result 0",
        ),
    ],
    ids=["stores early", "multiplies zeros", "ties", "aligns b", "writes past n"],
)
def test_a_flaw_off_the_main_path_is_caught(any_device, kernel, detail):
    assert detail in awkward(any_device, step(), kernel).detail


def test_a_small_error_everywhere_is_inaccurate(any_device):
    function = step(dtype="f32")
    loosened = replace(plain_kernel(function), arithmetic="3xtf32")
    drift = "st.global.f32 [%at], "
    ptx = "\n".join(
        f"mul.rn.f32 {line.split()[-1][:-1]}, {line.split()[-1][:-1]}, 0f3F800010; {line}"
        if drift in line
        else line
        for line in loosened.ptx.splitlines()
    )
    with any_device.load(replace(loosened, ptx=ptx)) as kernel:
        assert (
            "times what f32 allows" in Verifier(any_device, function).check_accuracy(kernel).detail
        )


@pytest.mark.parametrize("seed", range(16))
def test_random_functions_agree_on_the_interpreter(seed):
    function = random_function(seed, most_rows=8)
    kernel = plain_kernel(function)
    check(function, kernel, 61, non_finite=True, padding=1, offset=1, in_place=True)
    check(function, kernel, 61, other_values=True, packed=True)
    assert function.dtype.name != "f32" or rms_share(function, kernel) <= 1


def test_the_interpreter_s_check_can_fail():
    with pytest.raises(AssertionError, match="entries are wrong"):
        check(step(), plain_kernel(step(), stores_early=True), 40, in_place=True)


@dataclass(frozen=True)
class PlainBuilder(Builder):
    """Lists the planner's first choice, and gives the plain kernel its name."""

    def count(self, problem, sizes):
        return 1

    def propose(self, problem, asks):
        return [[Pick(Planner(problem, self.target).first_choice(1), 0)] for _ in asks]

    def build(self, problem, candidate):
        kernel = replace(plain_kernel(problem), candidate=candidate.name)
        return BareKernel(kernel).with_cubin(kernel.ptx.encode())


def test_a_search_stores_a_winner_or_says_that_it_cannot_verify(tmp_path):
    nowhere = apply("log", apply("sub", -1, apply("abs", U)))
    jobs = [
        Job(step(dtype="f32"), ((40, 40),), compare=True),
        Job(replace(step(), outputs=((U, nowhere),)), ((40, 40),)),
    ]
    cache = tmp_path / "cache.sqlite"
    tuned, refused = tune_jobs(jobs, cache=cache, parts=Parts(PlainBuilder, InterpretedGpuTasks))
    assert tuned.error is None and not tuned.tuning.baselines and not tuned.comparisons
    with Store(cache) as store:
        (entry,) = store.winners(jobs[0].problem, tuned.gpu, 16, ((40, 40),))
    assert entry.seconds == pytest.approx(2e-4)
    assert isinstance(refused.error, UnverifiableError)
    assert "component 1 of result 0 is inf or NaN" in str(refused.error)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TYPES)
def test_a_function_is_tuned_on_a_gpu(tmp_path, dtype):
    job, cache = Job(step(dtype=dtype), ((1, 100_000),), store=False), tmp_path / "cache.sqlite"
    (outcome,) = tune_jobs([job], cache=cache)
    assert outcome.error is None and not outcome.wrong
    names = (outcome.tuning.winners[-1].kernel.candidate,)
    (again,) = tune_jobs([replace(job, candidates=names)], cache=cache)
    assert {trial.candidate for trial in again.tuning.trials} == set(names)
