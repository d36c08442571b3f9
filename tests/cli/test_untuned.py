"""An untuned kernel is never one that ptxas spills, and a fallback loads on the oldest driver."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from autoptx.assembler import ptxas as assemblers
from autoptx.export import untuned
from autoptx.gpu.driver import check, cuda
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.problem.target import find_target
from tests.cli.conftest import MATRICES, run

EMIT = "emit m6.mtx --n 1e5 --target sm_80"
LIBRARY = "--format library --name ops -o ops"

# It holds 40 values at once. A thread has 64 registers with one block on an SM, and 32 with two.
CROWDED = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry crowded(.param .u64 at_) .maxntid 1024 .minnctapersm BLOCKS
{
    .reg .b64 at;
    .reg .b32 r<40>;
    ld.param.u64 at, [at_];
    BODY
}
""".replace(
    "BODY",
    "".join(f"ld.volatile.global.b32 r{i}, [at+{4 * i}];" for i in range(40))
    + "".join(f"st.volatile.global.b32 [at+{4 * i}], r{39 - i};" for i in range(40)),
)


@pytest.fixture
def shortlist():
    planner = Planner(make_problem(MATRICES["m6.mtx"]), find_target("sm_80"))
    return [candidate.name for candidate in planner.shortlist(10**5)]


@pytest.fixture
def spilling(monkeypatch, ptxas):
    """The pairs of a candidate and an architecture for which ptxas is to report spills."""
    pairs = set()

    def spills(ptx, arch):
        return any(f'"{name}"' in ptx and arch == where for name, where in pairs)

    monkeypatch.setattr(untuned, "spills", spills)
    return pairs


def test_spills_are_read_from_the_assembler(ptxas):
    assert assemblers.spills(CROWDED.replace("BLOCKS", "2"), "sm_80")
    assert not assemblers.spills(CROWDED.replace("BLOCKS", "1"), "sm_80")


def test_a_target_gets_the_best_kernel_that_does_not_spill_on_it(shortlist, spilling):
    spilling |= {(shortlist[0], "sm_80"), (shortlist[1], "sm_80"), (shortlist[2], "sm_90")}
    assert json.loads(run(f"{EMIT} --format json").stdout)["candidate"] == shortlist[2]


def test_the_choice_goes_beyond_a_shortlist_that_spills_throughout(spilling):
    np.save("dense.npy", a := np.random.default_rng(0).standard_normal((512, 512)))
    best = Planner(make_problem(a, dtype="f32"), find_target("sm_80")).shortlist(10**6)
    spilling |= {(candidate.name, "sm_80") for candidate in best}
    kernel = json.loads(run("emit dense.npy --dtype f32 --n 1e6 --target 80 --format json").stdout)
    assert kernel["algorithm"] == best[0].algorithm
    assert (kernel["candidate"], "sm_80") not in spilling


def test_if_all_kernels_spill_none_is_chosen(shortlist, spilling, monkeypatch):
    monkeypatch.setattr(Planner, "in_order", lambda planner, n, _: planner.shortlist(n)[:2])
    spilling |= {(name, "sm_80") for name in shortlist}
    assert "ptxas spills registers" in run(EMIT, status=2).stderr


def test_a_fallback_spills_on_no_later_architecture_either(shortlist, spilling):
    spilling |= {(shortlist[0], "sm_80"), (shortlist[1], "sm_90")}
    run(f"emit m6.mtx --n 1e5 --fallback sm_80 {LIBRARY}")
    assert re.findall('untuned, .*"(.*)"', Path("ops/ops.h").read_text()) == [shortlist[2]]


def test_a_named_kernel_that_spills_is_flagged_and_gets_no_header(shortlist, spilling):
    spilling.add((shortlist[0], "sm_80"))
    named = f"{EMIT} --candidate {shortlist[0]}"
    written = run(named)
    assert shortlist[0] in written.stdout and "spills registers" in written.stderr
    assert "a header would not load it" in run(f"{named} -o k.h", status=2).stderr
    assert "spills" not in run(f"{EMIT} --candidate {shortlist[1]}").stderr


def test_with_no_assembler_no_kernel_is_chosen(shortlist, monkeypatch):
    monkeypatch.setattr(assemblers, "_places", list)
    for command in (EMIT, f"emit m6.mtx --fallback sm_80 {LIBRARY}"):
        refusal = run(command, status=1)
        assert "spill registers" in refusal.stderr and "pip install" in refusal.stderr
        assert not refusal.stdout and not Path("ops").exists()
    assert "not checked for spills" in run(f"{EMIT} --candidate {shortlist[0]}").stderr


def test_a_fallback_for_a_2_4_matrix_loads_on_the_oldest_driver(spilling):
    values = np.random.default_rng(0).integers(1, 9, (512, 512))
    np.save("pruned.npy", values * np.tile([1, 0, 1, 0], (512, 128)))
    problem = "emit pruned.npy --dtype f16 --n 1e5"
    assert ".version 8.5" in run(f"{problem} --target sm_80").stdout
    run(f"{problem} --fallback sm_80,sm_90a {LIBRARY}")
    versions = re.findall(r"\.version (\d\.\d)", Path("ops/ops.c").read_text())
    assert len(versions) >= 2 and max(versions) <= "8.2"
    refusal = run(f"{problem} --family mma-sp --fallback sm_80 {LIBRARY}", status=2)
    assert "too new for the oldest driver" in refusal.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(("blocks", "spills"), [("1", False), ("2", True)])
def test_the_driver_reports_its_spills_as_local_memory(device, blocks, spills):
    if device.card.target.threads_per_sm < 2048 or device.card.target.sm < 80:
        pytest.skip("the kernel needs sm_80, and room for two blocks of 1024 threads")
    module = check(cuda.cuModuleLoadData(CROWDED.replace("BLOCKS", blocks).encode() + b"\0"))
    function = check(cuda.cuModuleGetFunction(module, b"crowded"))
    local = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
    size = check(cuda.cuFuncGetAttribute(local, function))
    check(cuda.cuModuleUnload(module))
    assert (local.value, size > 0) == (3, spills)
