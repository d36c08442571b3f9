"""Compiles libraries, and runs them against the mock driver."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from autoptx.export.operators import EmittedOperator, untuned_choice
from autoptx.export.render import render_library
from autoptx.lookup.gpu import Gpu
from tests.cache.samples import (
    A100,
    H100,
    H100_PCIE,
    MAX_N,
    A,
    bits,
    events,
    make_tuning,
    operator,
    save,
)
from tests.cache.test_header import (
    BAD_ARGUMENT,
    KERNEL_SPILLS,
    NO_KERNEL,
    NOT_INITIALISED,
    OPERANDS_OVERLAP,
    STRICT,
)
from tests.cli.conftest import run
from tests.library import programs
from tests.library.programs import FALLBACK, SIMILAR, TUNED, call

NO_DRIVER = -4
EMIT = "--format library --name ops -o ops"
PROGRAM = r"""
#include "ops/ops.h"
#include <cstdio>
#include <thread>
#include <vector>
extern "C" int cuCtxSetCurrent(uintptr_t);
enum { H100 = 0x100, A100, MIG, H200, A40, B200, V100 };
#define SHOW(value) std::printf("%d\n", value)
#define ON(context) cuCtxSetCurrent(context), SHOW(ops_init())
#define ORIGIN(op, n) status = op##_origin(n, &origin), SHOW(status ? status : origin)
#define RUN(op, n) op((double *)8, (double *)(1L << 50), n, n, n, nullptr)
int status, origin;
int main() { STATEMENTS; }
"""


@pytest.fixture
def execute(gcc, mock_driver, mocked_environment):
    """Runs C++ with the library. Returns the numbers that it shows, and what the driver did."""

    def execute_statements(statements, **environment):
        Path("main.cpp").write_text(PROGRAM.replace("STATEMENTS", statements))
        gcc("-std=c99", *STRICT, "-c", "ops/ops.c")
        driver = mock_driver / "libcuda.so.1"
        gcc("main.cpp", "ops.o", driver, "-ldl", "-pthread", compiler="g++")
        return events(call("./a.out", env=mocked_environment | environment))

    return execute_statements


def brief(printed):
    """Numbers as they are, and events such as `load cubin a`."""
    return [one if isinstance(one, int) else " ".join(next(iter(one.items()))) for one in printed]


@pytest.fixture
def two(path):
    np.save("first.npy", A)
    np.save("second.npy", operator(1))
    return "first.npy second.npy"


def test_kernels_load_at_first_use_in_each_context(path, two, execute):
    save(path, A, {"small": (1, 99), "large captured": (900, 10**6)})
    save(path, operator(1), {"other": (1, 9)})
    run(f"emit {two} {EMIT}")
    printed = execute("""
        cuCtxSetCurrent(H100), SHOW(RUN(ops_first, 1)), ON(H100), ON(H100);
        RUN(ops_first, 290), RUN(ops_first, 310), RUN(ops_first, 1), SHOW(RUN(ops_first, 0));
        ON(H100 + 0x100), RUN(ops_first, 1), RUN(ops_second, 1), SHOW(ops_destroy());
        cuCtxSetCurrent(H100), RUN(ops_first, 1), SHOW(ops_destroy()), SHOW(ops_destroy())""")
    assert brief(printed) == [
        *(NOT_INITIALISED, 0, 0, "load cubin small", "launch cubin small"),
        *("load cubin large captured", "launch cubin large captured", "launch cubin small", 0),
        *(0, "load cubin small", "launch cubin small", "load cubin other", "launch cubin other"),
        *("unload cubin small", "unload cubin other", 0),
        *("launch cubin small", "unload cubin small", "unload cubin large captured", 0),
        NOT_INITIALISED,
    ]
    assert (printed[6]["capture_mode"], printed[6]["shared"]) == (0, 65536)


def test_each_card_takes_the_best_kind_of_kernel_that_it_has(path, two, execute):
    save(path, A, {"pcie": (1, 10**6)}, gpu=H100_PCIE)
    save(path, A, {"sxm": (1, 9)}, gpu=H100)
    save(path, A, {"ampere": (1, 9)}, gpu=A100)
    run(f"emit first.npy {EMIT} --n 1000 --fallback sm_80")
    cards = "H100", "A100", "MIG", "H200", "A40", "B200"
    printed = execute(
        "".join(f"ON({card}), ORIGIN(ops_first, 1000);" for card in cards) + "ON(V100)"
    )
    untuned = "load // autoptx: C = alpha*A*B + beta*C"
    assert brief(printed) == [
        *(0, "load cubin sxm", TUNED, 0, "load cubin ampere", TUNED),
        *(0, "load cubin pcie", SIMILAR, 0, "load cubin sxm", SIMILAR),
        *(0, untuned, FALLBACK, 0, untuned, FALLBACK, NO_KERNEL),
    ]


def choice(name, target="sm_80", shared_kib=0, n=9):
    tuned = make_tuning().winners[0].kernel
    launch = tuned.launch._replace(target=target, shared_bytes=shared_kib << 10)
    return untuned_choice(replace(tuned, ptx=name, launch=launch), (n, n), int(target[3:5]))


def write_library(**choices):
    options = make_tuning().problem.options
    operators = [EmittedOperator(name, "", A.shape, options, choices[name]) for name in choices]
    Path("ops").mkdir()
    for name, text in render_library(operators, "ops").items():
        Path("ops", name).write_text(text)


def test_a_fallback_is_the_newest_whose_code_and_shared_memory_suit_the_card(execute):
    write_library(
        first=[choice("big", "sm_80", 100), choice("fits", "sm_80", 99), choice("only", "sm_90a")]
    )
    cards = "A100", "A40", "H100", "B200"
    printed = execute("".join(f"ON({card}), ORIGIN(ops_first, 9);" for card in cards))
    assert brief(printed)[1::3] == ["load big", "load fits", "load only", "load big"]


def test_a_kernel_that_the_driver_spills_or_cannot_read_gives_way_to_the_next(execute):
    write_library(
        first=[choice("spills"), choice("too new", n=10), choice("sound", n=1000)],
        second=[choice("spills")],
    )
    printed = execute("ON(A100), RUN(ops_first, 9), RUN(ops_first, 9), SHOW(RUN(ops_second, 9))")
    assert brief(printed) == [
        *(0, "load spills", "unload spills", "load sound"),
        *("launch sound", "launch sound", KERNEL_SPILLS),
    ]


def test_an_output_may_lie_beside_its_input_in_one_array_but_not_on_it(path, two, execute):
    save(path)
    run(f"emit first.npy {EMIT}")
    printed = execute("""
        ON(H100);
        double array[6][20];
        for (int column : {0, 9, 10}) SHOW(ops_first(*array, *array + column, 10, 20, 20, 0))""")
    refusals = [OPERANDS_OVERLAP] * 2
    assert brief(printed) == [0, *refusals, "load cubin only", "launch cubin only", 0]


def test_an_operator_with_an_inner_axis_takes_whole_outer_indices(path, two, execute):
    save(path, inner=4)
    Path("jobs.toml").write_text('[[job]]\nmatrix = "first.npy"\ninner = 4\n')
    run(f"emit jobs.toml {EMIT}")
    printed = execute("""
        ON(H100);
        double b[3][ops_first_K][4], c[3][ops_first_M][4];
        int ldb = 4 * ops_first_K, ldc = 4 * ops_first_M;
        SHOW(ops_first(**b, **c, 11, ldb, ldc, 0));
        SHOW(ops_first(**b, **c, 12, ldb - 1, ldc, 0));
        SHOW(ops_first(**b, **c, 12, ldb, ldc, 0))""")
    refusals = [BAD_ARGUMENT] * 2
    assert brief(printed) == [0, *refusals, "load cubin only", "launch cubin only", 0]


def test_one_similar_card_serves_every_n(path, two, execute):
    for name, n in (("one", 1), ("two", 1000)):
        save(path, A, {name: (n, n)}, gpu=Gpu(name, (9, 0), 132), single_kernel=True)
    run(f"emit first.npy {EMIT} --single-kernel")
    _, _, first, second = brief(execute("ON(H200), RUN(ops_first, 1), RUN(ops_first, 1000)"))
    assert first == second


def test_one_operators_failure_leaves_the_others_running(path, two, execute):
    save(path, A, cubin=b"refused\0")
    save(path, A, {"refused": (1, 1)}, gpu=A100)
    save(path, operator(1), {"second": (1, 1)}, gpu=A100)
    assert "no kernel on sm_90 for second" in run(f"emit {two} {EMIT}").stderr
    printed = execute(f"""
        ON(H100), SHOW(RUN(ops_second, 1)), SHOW(RUN(ops_first, {MAX_N + 1})), ORIGIN(ops_first, 0);
        RUN(ops_first, 1), ON(A100), SHOW(RUN(ops_first, 1)), RUN(ops_second, 1)""")
    assert brief(printed) == [
        *(0, NO_KERNEL, BAD_ARGUMENT, BAD_ARGUMENT, "load ptx only", "launch ptx only"),
        *(0, 209, "load cubin second", "launch cubin second"),
    ]


def test_threads_share_one_load_in_each_context(path, two, execute):
    save(path)
    run(f"emit first.npy {EMIT}")
    printed = execute("""
        std::vector<std::thread> threads;
        for (int i = 0; i < 16; i++)
            threads.emplace_back([i] {
                cuCtxSetCurrent(H100 + 0x100 * (i % 4)), ops_init();
                for (int j = 0; j < 50; j++) RUN(ops_first, 1);
            });
        for (auto &thread : threads) thread.join()""")
    assert sorted(brief(printed)) == ["launch cubin only"] * 800 + ["load cubin only"] * 4


def test_it_links_with_no_driver_and_says_that_there_is_none(path, two, gcc):
    save(path)
    run(f"emit first.npy {EMIT}")
    Path("libcuda.so.1").write_text("so that a real one is not found")
    Path("main.cpp").write_text(
        PROGRAM.replace("STATEMENTS", "SHOW(ops_init()), SHOW(RUN(ops_first, 1))")
    )
    gcc("main.cpp", "ops/ops.c", "-ldl", "-pthread", compiler="g++")
    assert events(call("./a.out", env=os.environ | {"LD_LIBRARY_PATH": "."})) == [NO_DRIVER] * 2


def test_every_byte_of_the_code_and_of_a_label_stays_data(path, gcc, gfortran):
    cubin = bytes(
        byte for first in range(256) for second in b"\x0018?a/" for byte in (first, second)
    )
    save(path, cubin=cubin)
    np.save(label := 'a *\\ "b" ??= \\n\n${c} & \u00e9.npy', A)
    run(f"emit {EMIT}", label)
    gcc("-std=c99", *STRICT, "-c", "ops/ops.c")
    assert cubin in Path("ops.o").read_bytes()
    assert b"ops_a_b_n_c_origin" in Path("ops.o").read_bytes()
    gcc("-std=f2003", "-cpp", "-Wall", "-Werror", "-c", "ops/ops.f90", compiler="gfortran")


JOBS = """
[[job]]
name = "batched"
matrix = "first.npy"
dtype = "f32"
layout = "col"
batch = true
alpha = "runtime"
beta = "runtime"

[[job]]
name = "fused_with_the_longest_name_that_fortran_will_permit"
matrix = ["first.npy", "second.npy"]
fuse = "sum"
alpha = "runtime"
beta = "runtime"
"""
FORTRAN = """
program main
  use iso_c_binding
  use ops
  interface
    subroutine use_context(context) bind(C, name="cuCtxSetCurrent")
      import
      integer(c_intptr_t), value :: context
    end subroutine
  end interface
  type(c_ptr) :: b, c
  b = transfer(8_c_intptr_t, b)
  c = transfer(8000_c_intptr_t, c)
  call use_context(256_c_intptr_t)
  if (ops_init() /= 0) error stop
  if (ops_batched(b, c, 9_8, ops_batched_K, ops_batched_M, &
      40_8, 60_8, 3_8, 2d0, -3d0, c) /= 0) error stop
  if (ops_fused_with_the_longest_name_that_fortran_will_permit( &
      b, c, 5_8, 6_8, 7_8, b, 8_8, 2d0, -3d0, c_null_ptr) /= 0) error stop
  if (ops_batched(b, b, 1_8, 9_8, 9_8, 0_8, 0_8, 1_8, 1d0, 0d0, c) &
      /= ops_OPERANDS_OVERLAP) error stop
  if (.not. c_associated(ops_error_string(ops_OPERANDS_OVERLAP))) error stop
end program
"""


def test_every_kind_of_argument_arrives_from_fortran(
    path, two, gcc, gfortran, mock_driver, mocked_environment
):
    factors = {"alpha": "runtime", "beta": "runtime"}
    save(path, A, dtype="f32", layout="col", batch=True, **factors)
    save(path, np.hstack([A, operator(1)]), b_rows=(4, 4), **factors)
    Path("jobs.toml").write_text(JOBS)
    Path("main.f90").write_text(FORTRAN)
    run(f"emit jobs.toml {EMIT}")
    assert "int ops_batched(const float *b, float *c, " in Path("ops/ops.h").read_text()
    gcc("-c", "ops/ops.c", "-o", "c.o")
    inputs = "ops/ops.f90", "main.f90", "c.o", mock_driver / "libcuda.so.1"
    gcc("-std=f2008", *inputs, "-ldl", "-pthread", compiler="gfortran")
    printed = events(call("./a.out", env=mocked_environment | {"MOCK_ARGUMENTS": "9"}))
    batched, fused = (event for event in printed if "launch" in event)
    assert batched["args"] == [8, 8000, 9, 4, 6, 40, 60, bits(2), bits(-3)]
    assert (batched["grid"], batched["stream"]) == ([2, 3, 1], 8000)
    assert fused["args"] == [8, 8000, 5, 6, 7, 8, 8, bits(2), bits(-3)]


@pytest.mark.slow
@pytest.mark.parametrize("language", ["cpp", "fortran"])
def test_the_example(language, request, cmake, mocked_environment, mock_driver):
    flags = ["-DCMAKE_Fortran_COMPILER=NOTFOUND"]  # a project in C++ alone must build too
    if language == "fortran":
        request.getfixturevalue("gfortran")
        flags = []
    m, k = programs.copy_example().shape
    run(f"emit operators.toml {EMIT} --fallback sm_80")
    programs.build(".", "build", f"-DCUDA_DRIVER={mock_driver}/libcuda.so.1", *flags)
    printed = subprocess.check_output(f"build/solver_{language}", env=mocked_environment, text=True)
    *lines, result = printed.splitlines()
    there, back = (event["args"] for event in events("\n".join(lines)) if "launch" in event)
    assert there[2:] == [10_000, k, m] and back == [there[1], there[0], 10_000, m, k]
    assert result.startswith("Untuned kernels give the sum")
