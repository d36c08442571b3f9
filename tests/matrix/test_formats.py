"""MATLAB files and tar archives; the form that A comes back in; and what is not read."""

import gzip
import io
import tarfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from autoptx.errors import MatrixError
from autoptx.matrix import load_matrix
from tests.matrix.test_readers import REAL, SAMPLE, SAMPLE_ROWS, written_by, zipped

OTHER = REAL + "2 1 1\n1 1 7\n"
WIDE = scipy.sparse.eye_array(3, 5000, k=4500, format="csc")


@pytest.fixture
def load(tmp_path):
    def load(name, content, **how):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_matrix(tmp_path / name, **how)

    return load


def tarred(members, mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def matlab(compressed=False, **variables):
    return written_by(scipy.io.savemat, variables, do_compression=compressed)


SAME = {
    "packed.csv.gz": gzip.compress(b"0,-5.5,0\n0,0,6"),
    "table.zip": written_by(zipped, {"a.csv": "0,-5.5,0\n0,0,6"}),
    "market.txt": "% a note\n" + SAMPLE,
    "dense.mat": matlab(A=SAMPLE_ROWS, order=3, note="text"),
    "sparse.mat": matlab(True, A=scipy.sparse.csc_array(SAMPLE_ROWS)),
    "collection.mat": matlab(True, Problem={"b": [1], "A": scipy.sparse.csc_array(SAMPLE_ROWS)}),
    "x.tar.gz": tarred({"x/x_b.mtx": "?", "x/x.mtx": SAMPLE, "x/x_c.mtx": OTHER, "x/x.txt": "?"}),
    "x (1).tgz": tarred({"x/x_b.mtx": OTHER, "x/._x.mtx": "?", "x/x.mtx": SAMPLE}),
    "y.tar.xz": tarred({"x/x.mtx": OTHER, "y/y.mtx": SAMPLE}, "w:xz"),
    "only.tar": tarred({"README": "?", "a.mm": SAMPLE}, "w"),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_matrix(load, name):
    assert load(name, SAME[name]).tolist() == SAMPLE_ROWS


REFUSED = {
    "windows.mtx": (REAL + "1 1 1\n1 1 1.#INF", "line 3: '1.#INF'"),
    "table.mtx": ("1 2\n3 4", r"must end in \.txt"),
    "two.mat": (matlab(A=np.eye(2), b=np.ones((2, 1))), "'A' .* 'b'"),
    "cell.mat": (matlab(s={"A": np.eye(2)}), r"'s' \(struct\)"),
    "cube.mat": (matlab(A=np.ones((2, 2, 2))), "two dimensions"),
    "complex.mat": (matlab(A=1j * np.eye(2)), "2m x 2k"),
    "cut.mat": (matlab(A=np.eye(9))[:-9], "truncated"),
    "crash.mat": (matlab(A=np.eye(2)).replace(b"\x09\0\0\0", b"\x63\0\0\0"), "damaged"),
    "new.mat": (b"MATLAB 7.3 MAT-file".ljust(600), "-v7"),
    "two.tar.gz": (tarred({"a.mtx": SAMPLE, "b.mtx": SAMPLE}), "'a.mtx', 'b.mtx'"),
    "none.tar.gz": (tarred({"README": "?"}), "no matrix file"),
    "bad.tar.gz": (tarred({"bad/bad.mtx": REAL + "?", "b.mtx": OTHER}), "'bad/bad.mtx': line 2"),
    "cut.tar.gz": (tarred({"a.mtx": SAMPLE})[:-6], "truncated"),
    "long.tar.gz": (tarred({"a" * 2**21: SAMPLE}), "limit"),
    "sheet.xlsx": (written_by(zipped, {"xl/workbook.xml": "", "xl/styles.xml": ""}), r"\.csv"),
    "weights.nc": (b"\x89HDF\r\n\x1a\n", "NetCDF"),
    "offsets.nc": (b"CDF\x02" + bytes(28), "NetCDF"),
    "like_a_pickle.safetensors": ((640).to_bytes(8, "little") + b'{"w": {}}', "a safetensors"),
    "weights.bin": (np.arange(9.0).tobytes(), "binary"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_doubtful_file_is_refused_with_its_cause(load, name):
    content, cause = REFUSED[name]
    with pytest.raises(MatrixError) as refusal:
        load(name, content)
    refusal.match(f"{name}: .*{cause}")


@pytest.mark.parametrize(
    "content",
    [
        written_by(scipy.io.mmwrite, WIDE),
        written_by(scipy.sparse.save_npz, WIDE),
        matlab(A=WIDE),
    ],
    ids=["mtx", "npz", "mat"],
)
def test_a_large_sparse_file_stays_sparse_unless_asked(load, content):
    a = load("a", content)
    assert isinstance(a, scipy.sparse.csr_array) and (a != WIDE).nnz == 0
    assert np.array_equal(load("a", content, sparse=False), WIDE.toarray())


def test_any_file_can_be_asked_for_in_sparse_form(load):
    a = load("a", SAMPLE, sparse=True)
    assert isinstance(a, scipy.sparse.csr_array) and a.toarray().tolist() == SAMPLE_ROWS
    assert isinstance(load("a", written_by(np.save, WIDE.toarray())), np.ndarray)
    with pytest.raises(MatrixError, match="limit"):
        load("a", REAL + "100000 100000 0", sparse=False)
