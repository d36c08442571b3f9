"""`--transpose` and `--chop`, wherever a matrix is read."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from autoptx.options import make_matrix
from tests.cli.conftest import MATRICES, run

CHANGED = np.array([[1.0, 0], [0, -2], [0, 0]])  # m0, transposed and without its 0.1
FLAGS = "--transpose --chop 0.05"


def test_every_command_reads_the_same_matrix(search):
    expected = make_matrix(CHANGED).hash
    run(f"tune m0.mtx {FLAGS}")
    assert search.jobs[0].problem.hash == expected
    assert json.loads(run(f"inspect m0.mtx --json {FLAGS}").stdout)["hash"] == expected
    for command in ("cache list", "cache show", "report"):
        assert expected in run(f"{command} m0.mtx --json {FLAGS}").stdout
    assert run(f"emit m0.mtx --n 5 {FLAGS}").stdout == "// ptx\n"
    assert "--transpose" in run("emit m0.mtx --n 5 --chop 0.05", status=3).stderr


def test_job_files_take_both_and_each_part_of_a_fusion_is_transposed(search):
    Path("jobs.toml").write_text(
        'transpose = true\n[[job]]\nmatrix = "m0.mtx"\nchop = 0.05\n'
        '[[job]]\nmatrix = ["m460.mtx", "m6.mtx"]\nfuse = "fan-out"\n'
    )
    run("tune jobs.toml")
    single, fused = (job.problem for job in search.jobs)
    assert np.array_equal(single.a.dense(), CHANGED)
    assert np.array_equal(fused.a.dense().T, np.hstack([MATRICES["m460.mtx"], MATRICES["m6.mtx"]]))
    assert fused.c_rows == (2, 3)


def test_a_fusion_may_pass_the_dense_size(search):
    parts = scipy.sparse.eye_array(4, 5000, format="csr"), MATRICES["m6.mtx"]
    scipy.sparse.save_npz("wide.npz", parts[0])
    run("tune wide.npz m6.mtx --fuse sum")
    assert search.jobs[0].problem.hash == make_matrix(scipy.sparse.hstack(parts)).hash


@pytest.mark.parametrize("tolerance", ["-1", "1", "nan", "tiny", "''"])
def test_a_tolerance_that_makes_no_sense_is_refused(tolerance):
    assert "chop must be" in run(f"inspect m0.mtx --chop {tolerance}", status=2).stderr


def test_the_flags_alone_choose_no_entry_to_prune(search):
    run("tune m0.mtx")
    assert "name one" in run("cache prune --transpose", status=2).stderr
    assert "made-up" in run("cache list").stdout


@pytest.mark.parametrize("command", ["inspect", "tune", "emit --n 9 --target sm_80"])
def test_round_off_is_pointed_out_and_never_chopped_unasked(search, command):
    np.save("noisy.npy", np.eye(3) + 1e-17)
    output = run(f"{command} noisy.npy").output
    assert "6 of its 9 nonzeros look like round-off" in output and "--chop 1e-13" in output
    assert "round-off" not in run(f"{command} noisy.npy --chop 1e-13").output
    assert [job.problem.a.nnz for job in search.jobs] == [9, 3] * (command == "tune")


def test_a_directory_gives_the_matrix_formats_but_no_tables(search):
    Path("more").mkdir()
    Path("more/a.MM").write_bytes(Path("m0.mtx").read_bytes())
    scipy.io.savemat("more/b.mat", {"A": np.eye(2)})
    with tarfile.open("more/c.tar.gz", "w:gz") as archive:
        archive.add("m6.mtx")
    for name in ("notes.txt", "times.csv", "._a.mtx"):
        Path("more", name).write_text("1 2")
    run("tune more")
    assert [job.label for job in search.jobs] == ["a.MM", "b.mat", "c.tar.gz"]
