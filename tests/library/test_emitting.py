"""What `emit --format library` writes, refuses and says."""

import re
from pathlib import Path

import numpy as np
import pytest

from autoptx.export.fallback import fallback_choices
from autoptx.options import make_problem
from autoptx.problem.target import find_target
from tests.cache.samples import A100, A, operator, save
from tests.cli.conftest import run, search  # noqa: F401

EMIT = "--format library --name ops -o ops"


def files(folder="ops"):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.fixture(autouse=True)
def tuned(path):
    np.save("a.npy", A)
    save(path)


def test_the_same_cache_gives_the_same_bytes_and_equal_code_is_stored_once(path):
    save(path, gpu=A100)
    Path("jobs.toml").write_text('[[job]]\nmatrix = "a.npy"\nname = "again"')
    run(f"emit a.npy jobs.toml {EMIT} --fallback sm_90,80 --n 1e5")
    run("emit a.npy jobs.toml --format library --name ops -o new/dir --fallback 80,90 --n 1e5")
    assert files() == files("new/dir")
    assert sorted(files()) == ["CMakeLists.txt", "ops.c", "ops.f90", "ops.h"]
    source = files()["ops.c"].decode()
    assert source.count('"ptx only"') == source.count(".target sm_80") == 1


def test_only_the_librarys_own_files_are_replaced_and_only_if_they_change(path):
    run(f"emit a.npy {EMIT}")
    Path("ops/notes.txt").write_text("mine")
    inodes = {file.name: file.stat().st_ino for file in Path("ops").iterdir()}
    save(path, cubin=b"newer")
    run(f"emit a.npy {EMIT}")
    assert [name for name in inodes if Path("ops", name).stat().st_ino != inodes[name]] == ["ops.c"]

    before = files()
    assert "belongs to the library ops" in run(f"emit a.npy {EMIT} --name two", status=2).stderr
    assert files() == before
    Path("CMakeLists.txt").write_text("project(mine)")
    assert "not part of a library" in run(f"emit a.npy {EMIT} -o .", status=2).stderr
    assert Path("CMakeLists.txt").read_text() == "project(mine)" and not Path("ops.h").exists()


def test_a_miss_names_every_operator_and_one_command_mends_it(search):  # noqa: F811
    Path("more").mkdir()
    for seed in (1, 2):
        np.save(f"more/m{seed}.npy", operator(seed))
    command = f"emit a.npy more {EMIT} --transpose --beta 1 --allow-atomics --n 9 --cache 'c 2'"
    miss = run(command, status=3).stderr
    assert all(f"{name}.npy: " in miss for name in ("a", "m1", "m2")) and "3 of 3" in miss
    assert not Path("ops").exists()
    run(miss.partition("run: autoptx ")[2])
    assert "3 operator(s)" in run(command).stderr
    assert "m2.npy: n = 19..50 was not tuned" in run(f"{command} --n 9..50").stderr


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("p3-hex.m0.CSV.gz", "p3_hex_m0"),
        ("a.npy '3d grad.npy' --fuse sum", "a_3d_grad"),
        ("jobs.toml", "grad_x"),
    ],
)
def test_an_operator_is_named_after_its_job_or_its_files(words, name):
    np.savetxt("p3-hex.m0.CSV.gz", A, delimiter=",")
    np.save("3d grad.npy", A)
    Path("jobs.toml").write_text('[[job]]\nmatrix = "a.npy"\nname = "grad.x"')
    run(f"emit {words} {EMIT} --fallback sm_70 --n 1")
    assert f"int ops_{name}(" in Path("ops/ops.h").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("m-0.npy m_0.mtx", "m-0.npy and m_0.mtx clash: they need ops_m_0"),
        ("x/m.npy y/m.npy", "x/m.npy and y/m.npy clash"),
        ("m.npy M.npy", "ops_m and ops_M, which are one name in Fortran"),
        ("stiff.npy stiff_k.npy", "ops_stiff_K and ops_stiff_k"),
        ("init.npy", "the library itself and init.npy clash"),
        ("ptr.npy --name c", "the Fortran module and ptr.npy clash"),
        (f"{'m' * 53}.npy", "64 characters, but Fortran allows 63"),
        ("\u77e9\u9635.npy", "no letter or digit"),
        ("a.npy --name all", "CMake has a target all"),
        ("a.npy --name ../ops", "cannot start a C function"),
        ("a.npy absent.npy", "absent.npy: No such file"),
        ("a.npy empty", "has no .mtx"),
        ("a.npy -o a.npy", "is not a directory"),
        ("a.npy -o -", "-o DIR"),
        ("a.npy --target sm_90", "--fallback gives"),
        ("a.npy --family mma", "needs --fallback"),
        ("a.npy --fallback sm_80,", "unknown target ''"),
        ("a.npy --fallback sm_70 --family mma", "a.npy: there is no candidate on sm_70"),
        ("a.npy --fallback sm_80 --format c", "needs --format library"),
    ],
)
def test_a_mistake_names_its_cause_and_writes_nothing(words, cause):
    Path("empty").mkdir()
    assert cause in run(f"emit {EMIT} {words}", status=2).stderr
    assert not Path("ops").exists()


def test_more_code_than_a_program_can_hold_is_refused(monkeypatch):
    monkeypatch.setattr("autoptx.export.render._MAX_IMAGE_BYTES", 10)
    assert "past the limit" in run(f"emit a.npy {EMIT}", status=2).stderr


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_fallback_has_a_stand_in_for_later_cards_that_cannot_run_it(target):
    problem, n = make_problem(operator(0, (1024, 1024)), dtype="f16"), 10**6
    first, stand_in = fallback_choices(problem, find_target(target), ((n, n),), (), True)

    def runs_on_sm_120(choice):
        fits = choice.code.launch.shared_bytes <= find_target("sm_120").shared_per_block
        return fits and choice.sm_range[1] >= 120

    assert runs_on_sm_120(stand_in) and not runs_on_sm_120(first)


@pytest.mark.parametrize(
    ("flag", "sizes"), [("", [100, 10**4, 10**6]), ("--single-kernel", [10**6])]
)
def test_the_sizes_that_fallbacks_are_chosen_for(flag, sizes):
    run(f"emit a.npy {EMIT} --fallback sm_90 {flag}")
    found = re.findall(r"untuned, for sm_90, n = (\d+)", Path("ops/ops.h").read_text())
    assert sorted(set(map(int, found))) == sizes
