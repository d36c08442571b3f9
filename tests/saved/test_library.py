"""Saved functions in a header and a library, on the mock driver."""

from pathlib import Path

import pytest

from autoptx.dtypes import DTYPES
from autoptx.problem.function import Array, Function
from autoptx.problem.function_file import save_function
from autoptx.problem.graph import argument
from tests.cache.samples import bits, save
from tests.cache.test_header import BAD_ARGUMENT, NOT_INITIALISED, OPERANDS_OVERLAP, STRICT
from tests.cli.conftest import MATRICES, run
from tests.library.conftest import gfortran  # noqa: F401
from tests.library.test_running import EMIT, execute  # noqa: F401
from tests.saved.samples import assembled, store, weighted

U, G, V = 1 << 20, 1 << 30, 1 << 40


def emit(function, name="f.npz", more=""):
    save_function(function, name)
    store("cache.sqlite", function)
    run(f"emit {more} {EMIT}", name)


def test_it_is_launched_with_its_arrays_and_numbers_beside_a_product(execute):  # noqa: F811
    save("cache.sqlite", MATRICES["m0.mtx"])
    emit(weighted(), more="m0.mtx")
    *_, launch, status, size, other = execute(
        f"""ON(H100);
        SHOW(ops_f((double *){U}, (double *){V}, 5, 6, 7, (double *){G}, 8, 0.5, nullptr));
        SHOW(ops_f_B2_SIZE), SHOW(ops_m0_K)""",
        MOCK_ARGUMENTS="8",
    )
    assert launch["args"] == [U, V, 5, 6, 7, G, 8, bits(0.5)]
    assert (status, size, other) == (0, 12, 3)
    header = Path("ops/ops.h").read_text()
    assert "b2 lies as (2, 6, n)." in header and "c lies as (4, n), and may be b." in header


@pytest.mark.parametrize(("layout", "ld", "g_ld"), [("row", 5, 5), ("col", 4, 12)])
def test_a_result_may_be_only_the_argument_that_it_overwrites(execute, layout, ld, g_ld):  # noqa: F811
    emit(weighted(layout=layout))
    end_of_g = G + 8 * 12 * 5
    cases = {
        (U, ld, g_ld): 0,
        (U, ld + 1, g_ld): OPERANDS_OVERLAP,
        (U + 8, ld, g_ld): OPERANDS_OVERLAP,
        (G, g_ld, g_ld): OPERANDS_OVERLAP,
        (end_of_g - 8, ld, g_ld): OPERANDS_OVERLAP,
        (end_of_g, ld, g_ld): 0,
        (V, ld, g_ld - 1): BAD_ARGUMENT,
    }
    call = "SHOW(ops_f((double *){}, (double *){}, 5, {}, {}, (double *){}, {}, 1, nullptr));"
    printed = execute("ON(H100);" + "".join(call.format(U, c, ld, x, G, y) for c, x, y in cases))
    assert [one for one in printed[1:] if isinstance(one, int)] == list(cases.values())


def test_columns_on_a_middle_axis_need_room_for_the_axis_within(execute):  # noqa: F811
    array = Array((3, 4), (1, 2, 0))
    outputs = (tuple(argument(0, component, 4) for component in range(3)),)
    emit(Function(DTYPES["f64"], (array,), (array,), outputs))
    cases = {
        (V, 5, 15): 0,
        (V, 5, 14): BAD_ARGUMENT,
        (U + 8 * 59, 5, 15): OPERANDS_OVERLAP,
        (U + 8 * 60, 5, 15): 0,
        (V, "INT64_MAX", 15): BAD_ARGUMENT,
    }
    call = "SHOW(ops_f((double *){}, (double *){}, {}, 15, {}, nullptr));"
    printed = execute("ON(H100);" + "".join(call.format(U, *case) for case in cases))
    assert [one for one in printed[1:] if isinstance(one, int)] == list(cases.values())
    assert "b lies as (4, n, 3), the axes 1, 2, 0." in Path("ops/ops.h").read_text()


def test_a_flat_result_is_zeroed_on_the_stream_before_the_launch(execute):  # noqa: F811
    emit(assembled("s64"))
    indices = f"(const int64_t *){G}, 8, (const int32_t *){G}, 6"
    call = f"SHOW(ops_f((double *){{}}, (double *){{}}, {{}}, {{}}, {{}}, {indices}, (void *)7));"
    cases = [
        (U, V, 5, 30, 40),
        (U, V, 0, 30, 40),
        (0, 0, 5, 0, 0),
        (U, U + 8 * 29, 5, 30, 40),
        (U, V, 5, 30, -1),
    ]
    calls = [call.format(*case) for case in cases]
    before, _, *printed = execute(f"cuCtxSetCurrent(H100); {calls[0]} ON(H100); {''.join(calls)}")
    fill = {"fill": [V, 0, 320], "stream": 7}
    assert before == NOT_INITIALISED and "load" in printed.pop(0)
    steps = [one["args"] if isinstance(one, dict) and "args" in one else one for one in printed]
    assert steps == [
        *(fill, [U, V, 5, 30, 40], 0),
        *(fill, 0),
        *([0, 0, 5, 0, 0], 0),
        *(OPERANDS_OVERLAP, BAD_ARGUMENT),
    ]


def test_a_header_zeroes_on_the_per_thread_stream_if_it_launches_there(gcc):
    emit(assembled())
    run("emit f.npz --format c --name f -o f.h")
    gcc("-std=c99", *STRICT, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM", "-S", "-x", "c", "f.h")
    calls = Path("f.s").read_text()
    assert "cuMemsetD8Async_ptsz" in calls and "cuLaunchKernel_ptsz" in calls


@pytest.mark.usefixtures("gfortran")
def test_fortran_has_its_interface_and_sizes(gcc):
    emit(weighted("f32"))
    Path("main.f90").write_text(
        """use ops
        use iso_c_binding
        type(c_ptr) :: p = c_null_ptr
        print *, ops_f(b=p, c=p, n=ops_f_C_SIZE, ldb=ops_f_B_SIZE, ldc=ops_f_C_SIZE, &
                       b2=p, ldb2=ops_f_B2_SIZE, x0=2d0, stream=p)
        end"""
    )
    gcc("-std=f2003", "-c", "ops/ops.f90", "main.f90", compiler="gfortran")


def test_a_header_compiles_and_keeps_a_file_name_in_its_comment(gcc):
    save_function(weighted("f16"), name := "x\n#error.npz")
    store("cache.sqlite", weighted("f16"))
    run("emit --format c --name f -o f.h", name)
    gcc("-std=c99", *STRICT, "-c", "-x", "c", "f.h")
    assert "int f_launch(const void *b, void *c, int64_t n," in Path("f.h").read_text()


def test_a_name_that_one_of_its_sizes_has_is_refused():
    save("cache.sqlite", MATRICES["m0.mtx"])
    Path("m0.mtx").rename("f_b2_size.mtx")
    emit(weighted())
    assert "clash" in run(f"emit f.npz f_b2_size.mtx {EMIT}", status=2).stderr
