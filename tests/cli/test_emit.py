import json
import os
import shlex
from pathlib import Path

import numpy as np
import pytest

from autoptx.problem.results import Baseline
from tests.cli.conftest import GPU, MATRICES, run


@pytest.fixture
def tuned(search):
    run("tune m0.mtx --n 1..1000")


def test_formats_of_a_winner(tuned):
    assert run("emit m0.mtx --n 600").stdout == "// ptx\n"
    assert run("emit m0.mtx --n 600 --format cubin").stdout_bytes == b"\x7fELF"
    assert run("emit m0.mtx --n 600 -o k.json").output == ""
    kernel = json.loads(Path("k.json").read_text())
    assert (kernel["grid"], kernel["block"], kernel["tuned"]) == ([6, 1, 1], [128, 1, 1], True)
    assert (kernel["format"], kernel["args"]) == (1, ["b", "c", "n", "ldb", "ldc"])
    assert "m0_launch" in run("emit m0.mtx --format c --name m0").stdout


def test_a_suffix_that_names_no_format_gets_ptx_and_a_warning(tuned):
    for name in ("k.f90", "k.cu", "k.c"):
        assert "so the output is PTX" in run(f"emit m0.mtx --n 600 -o {name}").stderr
        assert Path(name).read_text() == "// ptx\n"
    for words in ("-o k.PTX", "-o k", "-o k.cu --format c"):
        assert run(f"emit m0.mtx --n 600 {words}").stderr == ""


@pytest.mark.slow
def test_many_fused_buffers_assemble_and_too_many_are_refused(ptxas):
    def emit(count, status):
        np.save("wide.npy", np.eye(1, count))
        rows = ",".join("1" * count)
        return run(f"emit wide.npy --b-rows {rows} --n 9 --target sm_80 -o k.cubin", status=status)

    refusal = "2048 buffers of B and C, but a kernel's arguments have room for 2047"
    assert refusal in emit(2047, 2).stderr
    emit(300, 0)
    assert Path("k.cubin").read_bytes().startswith(b"\x7fELF")


def test_n_beyond_the_range_is_flagged_then_missed(tuned):
    assert "nearest range, 1..1,000" in run("emit m0.mtx --n 2000").stderr
    assert "covers n up to 1000" in run("emit m0.mtx --n 2001", status=3).stderr
    assert run("emit m0.mtx --n 1e9 --nearest").stdout == "// ptx\n"


def test_near_match_is_flagged_unless_forbidden(tuned):
    np.save("near.npy", MATRICES["m0.mtx"] * (1 + 2**-50))
    assert "Near match" in run("emit near.npy --n 5").stderr
    run("emit near.npy --n 5 --exact", status=3)


def test_a_similar_gpu_is_flagged_and_needs_the_flag(tuned, monkeypatch):
    monkeypatch.setattr("autoptx.lookup.gpu.attached_gpu", lambda: GPU._replace(sm_count=16))
    assert "--similar" in run("emit m0.mtx --n 5", status=3).stderr
    result = run("emit m0.mtx --n 5 --similar --format json")
    assert "Similar GPU" in result.stderr and json.loads(result.stdout)["similar"]


def test_every_format_shows_the_librarys_time(search):
    search.baselines = Baseline(10, "cuBLAS", 8e-6, 2e-6), Baseline(1000, "cuBLAS", 2e-6, 3e-6)
    run("tune m0.mtx --n 1..1000")
    result = run("emit m0.mtx --n 5 --format json")
    assert result.stderr == "At n = 10, this kernel was 4.00x as fast as cuBLAS.\n"
    assert json.loads(result.stdout)["baseline"]["speedup"] == 4
    loss = "At n = 1,000, cuBLAS was 1.50x as fast as this kernel"
    for words in ("--n 900 -o k.cubin", "-o k.h", "--format library -o lib"):
        assert loss in run(f"emit m0.mtx {words}").stderr
    assert loss in Path("k.h").read_text() and loss in Path("lib/autoptx.h").read_text()


@pytest.mark.parametrize("words", ["--n 5", "--n 5 --target sm_80", "--format library -o lib"])
def test_round_off_is_pointed_out_until_it_is_chopped(search, words):
    np.save("noisy.npy", np.eye(3) + 1e-17)
    for chop in ("", "--chop 1e-13"):
        run(f"tune noisy.npy {chop}")
        assert ("round-off" in run(f"emit noisy.npy {words} {chop}").stderr) == (not chop)


def test_several_gpus_need_a_choice(tuned, search):
    search.gpu = GPU._replace(name="NVIDIA A100", capability=(8, 0))
    run("tune m0.mtx")
    message = run("emit m0.mtx --n 5", status=2).stderr
    assert "H100" in message and "A100" in message
    kernel = json.loads(run("emit m0.mtx --n 5 --gpu a100 --format json").stdout)
    assert kernel["gpu"]["name"] == "NVIDIA A100"


@pytest.mark.parametrize(
    "problem",
    [
        "m0.mtx --dtype f32 --alpha -1.5 --beta 1 --allow-atomics --batch --layout col --align 4",
        "m0.mtx --beta runtime --single-kernel --c-rows 1,1 --cache 'other cache'",
        "m460.mtx m6.mtx --fuse sum",
        "m0.mtx --transpose --chop 0.06",
        "m0.mtx m6.mtx --fuse fan-out",
    ],
)
def test_the_command_in_a_miss_mends_it(search, problem):
    miss = run(f"emit {problem} --n 50000", status=3)
    assert miss.stdout == ""
    run(miss.stderr.partition("run: autoptx ")[2])
    assert run(f"emit {problem} --n 50000").stdout == "// ptx\n"


def test_output_never_replaces_an_input_and_survives_a_miss(tuned):
    os.symlink("m0.mtx", "link")
    Path("old.ptx").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    for name in ("m0.mtx", "link", "cache.sqlite"):
        assert "is an input" in run(f"emit m0.mtx --n 5 -o {name}", status=2).stderr
    run("emit m6.mtx --n 5 -o old.ptx", status=3)
    assert "cannot write" in run("emit m0.mtx --n 5 -o absent/k.ptx", status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_output_to_a_descriptor_keeps_what_its_file_held(tuned):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        run(f"emit m0.mtx --n 5 -o /dev/fd/{log.fileno()}")
    assert Path("log").read_text() == "earlier\n// ptx\n"


def test_untuned_kernel_says_so_and_reads_no_cache():
    Path("cache.sqlite").write_text("not a cache")
    result = run("emit m6.mtx --n 1e6 --target sm_80 --format json")
    assert "untuned" in result.stderr and "--gpu" in result.stderr
    kernel = json.loads(result.stdout)
    assert (kernel["tuned"], kernel["target"]) == (False, "sm_80")
    assert f".entry {kernel['entry']}" in kernel["ptx"]
    tiles = min(-(-(10**6) // kernel["tile_columns"]), kernel["max_tiles"])
    assert kernel["grid"] == [kernel["blocks_per_tile"] * tiles, 1, 1]
    assert "not an autoptx cache" in run("emit m6.mtx --n 1e6", status=1).stderr


def test_untuned_cubin(ptxas):
    run("emit m6.mtx --n 1e6 --target sm_90 -o k.cubin")
    assert Path("k.cubin").read_bytes().startswith(b"\x7fELF")


def test_listed_candidate_can_be_emitted():
    menu = json.loads(run("candidates m6.mtx --target sm_90 --family mma --json").stdout)
    assert all("mma" in one["families"] for one in menu["candidates"])
    name = menu["candidates"][-1]["name"]
    assert name in run("candidates m6.mtx --target sm_90").stdout
    emitted = run(f"emit m6.mtx --n 9 --target 90 --format json --candidate {shlex.quote(name)}")
    assert json.loads(emitted.stdout)["candidate"] == name


def test_family_without_candidates_is_explained():
    menu = json.loads(run("candidates m6.mtx --target sm_90 --family mma-sp --json").stdout)
    (skipped,) = menu["skipped"]
    assert not menu["candidates"] and skipped["family"] == "mma-sp" and "f64" in skipped["reason"]
    refusal = run("emit m6.mtx --n 9 --target sm_90 --family mma-sp", status=2)
    assert skipped["reason"] in refusal.stderr
