"""Compiles the C header, and runs it against the mock driver."""

import ctypes
import random
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx import UsageError, open_cache
from autoptx.cli import main
from autoptx.export.operators import tuned_choice
from autoptx.export.render import render_header, render_untuned_header, to_emit
from autoptx.options import make_problem
from tests.cache.samples import A100, MAX_N, A, bits, events, make_tuning, operator, save

STRICT = "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Wcast-qual", "-Werror"
NOT_INITIALISED, NO_KERNEL, BAD_ARGUMENT, OPERANDS_OVERLAP, KERNEL_SPILLS = -1, -2, -3, -5, -6
H100_CONTEXT, A100_CONTEXT, MIG_CONTEXT = 0x100, 0x101, 0x102
B, C, STREAM = 1 << 50, 1 << 51, 0x77


class Library:
    """A header built into a library, with a mock driver of its own."""

    def __init__(self, file, capfd):
        self._library, self._capfd = ctypes.CDLL(str(file)), capfd
        self.init, self.destroy = self._library.op_init, self._library.op_destroy
        self.use(H100_CONTEXT)

    def use(self, context):
        self._library.cuCtxSetCurrent(ctypes.c_void_p(context))

    def launch(self, *arguments):
        kinds = {int: ctypes.c_int64, float: ctypes.c_double}
        return self._library.op_launch(*(kinds[type(one)](one) for one in (*arguments, STREAM)))

    def error_string(self, status):
        self._library.op_error_string.restype = ctypes.c_char_p
        return self._library.op_error_string(status).decode()

    def events(self):
        return events(self._capfd.readouterr().out)

    def launched(self, *arguments):
        assert self.launch(*arguments) == 0
        return self.events()[-1]


@pytest.fixture
def build(gcc, mock_driver, tmp_path, capfd):
    def build_library(text):
        header, library = tmp_path / "op.h", tmp_path / "op.so"
        header.write_text(text)
        gcc("-x", "c++", "-std=c++11", *STRICT, "-fsyntax-only", header, compiler="g++")
        flags = "-std=c99", *STRICT, "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic"
        gcc(*flags, mock_driver / "mock.o", "-x", "c", header, "-o", library)
        return Library(library, capfd)

    return build_library


def header_of(path, a=A, name="op", label="", **options):
    choices = list(map(tuned_choice, open_cache(path).find_all(a, **options)))
    return render_header(to_emit(make_problem(a, **options), name, label, choices))


def test_it_picks_by_device_and_nearest_n(path, build):
    save(path, A, {"small": (10, 99), "large": (900, 10**6)})
    save(path, A, {"small": (10**8, 10**8)})
    save(path, A, {"ampere": (1, 9)}, gpu=A100)
    op = build(header_of(path))
    assert op.launch(B, C, 1, 1, 1) == NOT_INITIALISED
    assert (op.init(), op.init()) == (0, 0)
    assert op.events() == [{"load": "cubin small"}, {"load": "cubin large"}]
    assert op.launched(B, C, 65, 70, 80) == {
        "launch": "cubin small",
        "context": H100_CONTEXT,
        "stream": STREAM,
        "shared": 65536,
        "capture_mode": 0,
        "grid": [4, 1, 1],
        "block": [128, 2, 1],
        "args": [B, C, 65, 70, 80],
    }
    for n in (1, 64, 290, 310, 10**6, 9 * 10**6, 11 * 10**6, MAX_N):
        kernel = open_cache(path).find(A, n, gpu="H100", nearest=True)
        launch = op.launched(B, C, n, n, n)
        assert (launch["launch"], *launch["grid"]) == (f"cubin {kernel.candidate}", *kernel.grid(n))

    op.use(A100_CONTEXT)
    assert (op.launch(B, C, 1, 1, 1), op.init()) == (NOT_INITIALISED, 0)
    assert op.launched(B, C, 5000, 5000, 5000)["launch"] == "cubin ampere"
    op.use(MIG_CONTEXT)
    assert op.init() == NO_KERNEL
    op.use(0)
    assert op.init() == 201  # the driver's own code for no context
    op.use(H100_CONTEXT)
    assert (op.destroy(), op.destroy()) == (0, NOT_INITIALISED)
    assert op.events() == [{"unload": "cubin small"}, {"unload": "cubin large"}]
    op.use(A100_CONTEXT)
    assert op.launch(B, C, 1, 1, 1) == 0


def test_with_similar_a_part_of_a_card_takes_the_kernels_of_the_whole(path, build):
    save(path)
    op = build(emit(path, A, "op", "--similar").read_text())
    op.use(MIG_CONTEXT)
    assert op.init() == 0
    assert op.launched(B, C, 1, 1, 1)["launch"] == "cubin only"
    op.use(A100_CONTEXT)
    assert op.init() == NO_KERNEL


def test_it_skips_n_0_and_refuses_bad_arguments(path, build):
    save(path)
    op = build(header_of(path))
    op.init()
    op.events()
    assert op.launch(0, 0, 0, 0, 0) == 0
    for arguments in (
        (B, C, -1, 9, 9),
        (B, C, *[MAX_N + 1] * 3),
        (B, C, 9, 8, 9),
        (B, C, 9, 9, 8),
        (0, C, 9, 9, 9),
        (B, C + 4, 9, 9, 9),
        (B, C, 9, 9, 2**62),
    ):
        assert op.launch(*arguments) == BAD_ARGUMENT
    assert op.events() == []


def bytes_of(start, size, length, lines, ld, count=1, stride=0):
    """A set for each matrix of a batch."""
    offsets = [size * line * ld + byte for line in range(lines) for byte in range(size * length)]
    return [{start + size * item * stride + offset for offset in offsets} for item in range(count)]


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "f64"},
        {"dtype": "s8", "batch": True},
        {"dtype": "f16", "batch": True, "layout": "col"},
        {"dtype": "f32", "b_rows": (1, 3), "c_rows": (2, 4)},
    ],
    ids=str,
)
def test_exactly_the_launches_whose_output_shares_a_byte_are_refused(path, build, options):
    a, draw = (100 * A).round(), random.Random(0)
    save(path, a, **options)
    signature = make_tuning(a, **options).problem.signature
    op = build(header_of(path, a, **options))
    op.init()
    outcomes = []
    for _ in range(1500):
        n, count = draw.randint(1, 3), draw.randint(1, 3) if signature.batch else 1
        named, common_ld, matrices = {"n": n}, draw.randint(6, 24), {"b": [], "c": []}
        for each in signature.operands:
            size, by_columns = each.element.size, options.get("layout") == "col"
            shape = (each.rows, n) if by_columns else (n, each.rows)
            start = named[each.name] = B + size * draw.randint(0, 160 // size)
            ld = named[each.ld] = draw.choice([common_ld, draw.randint(shape[0], 30)])
            stride = named[each.stride] = draw.choice([0, n, common_ld, draw.randint(1, 150)])
            matrices[each.side] += bytes_of(start, size, *shape, ld, count, stride)
        regions = [set().union(*matrices["b"]), *matrices["c"]]
        overlaps = len(set().union(*regions)) < sum(map(len, regions))
        status = op.launch(*map(named.get, signature.args), *[count] * signature.batch)
        assert status == OPERANDS_OVERLAP * overlaps, (named, count)
        outcomes.append((overlaps, max(regions[0]) > min(regions[1]) > min(regions[0])))
    assert outcomes.count((True, True)) > 50 and outcomes.count((False, True)) > 20
    assert sum("launch" in event for event in op.events()) == sum(not one for one, _ in outcomes)
    assert "shares memory" in op.error_string(OPERANDS_OVERLAP)


def test_slices_of_a_huge_array_are_told_apart_without_visiting_their_columns(path, build):
    save(path, layout="col", batch=True)
    op = build(header_of(path, layout="col", batch=True))
    op.init()
    (m, k), n, count = A.shape, 2**32, 65535
    for ldb, ldc in ((m + k, m + k), (m + k, 2 * (m + k))):
        strides = n * ldb, n * ldc
        assert op.launch(B, B + 8 * k, n, ldb, ldc, *strides, count) == 0
        assert op.launch(B, B + 8 * k + 8, n, ldb, ldc, *strides, count) == OPERANDS_OVERLAP


def test_only_a_verified_cubin_may_spill(path, build):
    save(path, A, {"spills": (1, 1)})
    save(path, A, {"spills": (1, 1)}, gpu=A100, cubin=b"refused\0")
    op = build(header_of(path))
    assert op.init() == 0
    op.use(A100_CONTEXT)
    assert op.init() == KERNEL_SPILLS
    assert op.events()[1:] == [{"load": "ptx spills"}, {"unload": "ptx spills"}]


def test_a_refused_cubin_falls_back_on_its_ptx(path, build):
    save(path, cubin=b"refused\0")
    save(path, A, {"a": (1, 1), "refused": (2, 2)}, gpu=A100)
    op = build(header_of(path))
    assert op.init() == 0
    assert op.launched(B, C, 1, 1, 1)["launch"] == "ptx only"
    op.use(A100_CONTEXT)
    assert (op.init(), op.launch(B, C, 1, 1, 1)) == (209, NOT_INITIALISED)
    assert op.events() == [{"load": "cubin a"}, {"unload": "cubin a"}]


def test_a_column_major_batch_with_factors_at_run_time(path, build, monkeypatch):
    options = {"dtype": "s8", "layout": "col", "batch": True, "alpha": "runtime", "beta": "runtime"}
    a = (100 * A).round()
    save(path, a, **options)
    text = header_of(path, a, **options)
    assert "op_launch(const int8_t *b, int32_t *c, " in text
    op = build(text)
    op.init()
    monkeypatch.setenv("MOCK_ARGUMENTS", "9")

    def arguments(count, ldb=4):
        return B + 1, C, 100, ldb, 6, 400, 600, count, 2.0, -3.0

    launch = op.launched(*arguments(65535))
    assert launch["args"] == [B + 1, C, 100, 4, 6, 400, 600, bits(2.0), bits(-3.0)]
    assert launch["grid"] == [4, 65535, 1]
    assert op.launch(*arguments(0)) == 0
    assert op.launch(*arguments(65536)) == op.launch(*arguments(1, ldb=3)) == BAD_ARGUMENT
    assert op.events() == []


def test_a_fused_kernel(path, build, monkeypatch):
    options = {"dtype": "f16", "b_rows": (1, 3), "c_rows": (2, 4)}
    save(path, **options)
    op = build(header_of(path, **options))
    op.init()
    monkeypatch.setenv("MOCK_ARGUMENTS", "9")
    arguments = [B, C, 5, 6, 7, 0x3000, 8, 0x4000, 9]
    assert op.launched(*arguments)["args"] == arguments
    assert op.launch(*arguments[:-1], 4) == BAD_ARGUMENT


def test_an_untuned_header_serves_any_gpu_and_keeps_text_as_text(build, tmp_path):
    awkward = 'a */ b /* "c" ??/ \\\n\r\t${d} \u00e91\\'
    tuning = make_tuning()
    kernel = replace(tuning.winners[0].kernel, ptx=f"ptx\n// {awkward}\n")
    op = build(render_untuned_header(tuning.problem, kernel, "op", awkward + "\udcff"))
    op.use(MIG_CONTEXT)
    assert op.init() == 0
    assert op.launched(B, C, 1, 1, 1)["launch"] == "ptx"
    assert kernel.ptx.encode() + b"\0" in (tmp_path / "op.so").read_bytes()


@pytest.mark.parametrize("name", ["", "p3-hex", "3d", "a b", "m0\n", "\u00e9"])
def test_a_name_must_suit_c(path, name):
    save(path)
    with pytest.raises(UsageError, match="C function"):
        header_of(path, name=name)


def emit(path, a, name, *flags):
    matrix, header = path.with_name(f"{name}.npy"), path.with_name(f"{name}.h")
    np.save(matrix, a)
    words = ["emit", matrix, "--format", "c", "--name", name, "-o", header, "--cache", path]
    result = CliRunner().invoke(main, list(map(str, [*words, *flags])))
    assert result.exit_code == 0, result.output
    return header


TWO_HEADERS_IN_THREADS = """
#include "one.h"
#include "one.h"
#define two_DECLARATIONS_ONLY
#include "two.h"
#include <thread>
#include <vector>
extern "C" int cuCtxSetCurrent(uintptr_t);

static void work(uintptr_t context)
{
    double b[4], c[6];
    cuCtxSetCurrent(context);
    for (int i = 0; i < 50; i++)
        if (one_init() || two_init() || one_launch(b, c, 1, 1, 1, 0) ||
            two_launch(b, c, 1, 1, 1, 0) || one_destroy())
            abort();
}

int main()
{
    std::vector<std::thread> threads;
    for (uintptr_t i = 1; i <= 8; i++) threads.emplace_back(work, i << 8);
    for (auto &thread : threads) thread.join();
}
"""


def test_two_headers_link_into_one_program_with_threads(path, gcc, mock_driver, tmp_path):
    for seed, name in enumerate(("one", "two")):
        save(path, operator(seed), {name: (1, 9)})
        header = emit(path, operator(seed), name)
    (tmp_path / "main.cpp").write_text(TWO_HEADERS_IN_THREADS)
    gcc("-c", "-x", "c", header, "-o", tmp_path / "two.o")
    objects = tmp_path / "main.cpp", tmp_path / "two.o", mock_driver / "mock.o"
    gcc(*objects, "-pthread", "-o", tmp_path / "main", compiler="g++")
    printed = events(subprocess.check_output([tmp_path / "main"], text=True))
    launches = sorted(event["launch"] for event in printed if "launch" in event)
    assert launches == ["cubin one"] * 400 + ["cubin two"] * 400
    assert printed.count({"load": "cubin two"}) == 8


FORTRAN_PROGRAM = """
module m0
  use, intrinsic :: iso_c_binding
  implicit none
  interface
    integer(c_int) function m0_init() bind(C)
      import
    end function
    integer(c_int) function m0_launch(b, c, n, ldb, ldc, stream) bind(C)
      import
      type(c_ptr), value :: b, c, stream
      integer(c_int64_t), value :: n, ldb, ldc
    end function
    integer(c_int) function m0_destroy() bind(C)
      import
    end function
  end interface
end module

program main
  use m0
  interface
    subroutine use_context(context) bind(C, name="cuCtxSetCurrent")
      import
      integer(c_intptr_t), value :: context
    end subroutine
  end interface
  type(c_ptr) :: b, c
  b = transfer(4096_c_intptr_t, b)
  c = transfer(8192_c_intptr_t, c)
  call use_context(256_c_intptr_t)
  if (m0_init() /= 0) error stop
  if (m0_launch(b, c, 5_c_int64_t, 6_c_int64_t, 7_c_int64_t, c_null_ptr) /= 0) error stop
  if (m0_destroy() /= 0) error stop
end program
"""


@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
def test_fortran_binds_to_a_header(path, gcc, mock_driver, tmp_path):
    save(path)
    (tmp_path / "main.f90").write_text(FORTRAN_PROGRAM)
    gcc("-c", "-x", "c", emit(path, A, "m0"), "-o", tmp_path / "m0.o")
    objects = tmp_path / "main.f90", tmp_path / "m0.o", mock_driver / "mock.o"
    gcc("-std=f2008", f"-J{tmp_path}", *objects, "-o", tmp_path / "main", compiler="gfortran")
    _, launch, _ = events(subprocess.check_output([tmp_path / "main"], text=True))
    assert launch["args"] == [4096, 8192, 5, 6, 7]
