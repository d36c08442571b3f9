"""`inputs/ok` must load as the rows beside each file; `inputs/bad` must name the cause."""

import bz2
import gzip
import io
import json
import lzma
import os
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from autoptx.errors import MatrixError
from autoptx.matrix import load_matrix
from autoptx.matrix.files import read_text

INPUTS = Path(__file__).parent / "inputs"
REAL = "%%MatrixMarket matrix coordinate real general\n"
SAMPLE = REAL + "% maß\n2 3 2\n1 2 -5.5\n2 3 6\n"
SAMPLE_ROWS = [[0, -5.5, 0], [0, 0, 6]]
ENDLESS_SHAPE = b"{'descr': '<f8', 'fortran_order': False, 'shape': (1, 0x%s)}" % (b"f" * 5000)


def cases(folder):
    files = [
        path
        for path in sorted((INPUTS / folder).iterdir())
        if not path.name.endswith(".expected.json")
    ]
    return pytest.mark.parametrize("path", files, ids=lambda path: path.name)


def expected(path):
    return json.loads(Path(f"{path}.expected.json").read_text(encoding="utf-8"))


def written_by(save, *args, **kwargs):
    buffer = io.BytesIO()
    save(buffer, *args, **kwargs)
    return buffer.getvalue()


def zipped(buffer, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "a"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_matrix(path)

    return load


@cases("ok")
def test_good_file_loads_exactly(path):
    a = load_matrix(path)
    assert a.dtype == np.float64 and a.flags.c_contiguous and a.flags.writeable
    assert a.tolist() == expected(path)["rows"]


@cases("bad")
def test_bad_file_is_refused_with_its_cause(path):
    with pytest.raises(MatrixError) as refusal:
        load_matrix(path)
    assert str(path) in str(refusal.value)
    message = str(refusal.value).replace(str(path), "").lower()
    for alternatives in expected(path)["mentions"]:
        assert any(word in message for word in alternatives), message


SPELLINGS = {
    "cr": SAMPLE.replace("\n", "\r"),
    "latin-1": SAMPLE.encode("latin-1"),
    "utf-16-le": SAMPLE.encode("utf-16-le"),
    "utf-16-be": SAMPLE.encode("utf-16-be"),
    "utf-32": SAMPLE.encode("utf-32"),
    "utf-32-be": SAMPLE.encode("utf-32-be"),
    "no field or symmetry": SAMPLE.replace(" real general", ""),
    "no-break spaces": SAMPLE.replace(" ", "\xa0"),
    "typeset minus": SAMPLE.replace("-", "\u2212"),
    "dos end mark": SAMPLE + "\x1a",
    "comment first": "\n% Matrix Market\n% licence\n" + SAMPLE,
    "trailing comments": SAMPLE.replace("6\n", "6 % six\n# end\n"),
    "float indices": SAMPLE.replace("1 2 ", "1.0e+00 2.0e+00 "),
    "xz": lzma.compress(SAMPLE.encode()),
    "gzip twice": gzip.compress(gzip.compress(SAMPLE.encode())),
    "zip": written_by(zipped, {"d/": "", "d/a.mtx": SAMPLE, "__MACOSX/._a.mtx": "x"}),
    "gzipped npy": gzip.compress(written_by(np.save, SAMPLE_ROWS)),
    "gzipped npz": gzip.compress(written_by(np.savez, SAMPLE_ROWS)),
    "npy version 3": written_by(np.lib.format.write_array, np.array(SAMPLE_ROWS), (3, 0)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_layout_does_not_change_the_matrix(load, spelling):
    assert load(SPELLINGS[spelling]).tolist() == SAMPLE_ROWS


@pytest.mark.parametrize(
    ("kind", "body", "rows"),
    [
        ("coordinate real symmetric", "2 2 3\n1 2 5\n2 1 5\n2 2 1", [[0, 5], [5, 1]]),
        ("coordinate real skew-symmetric", "2 2 2\n1 2 5\n2 1 -5", [[0, 5], [-5, 0]]),
        ("coordinate pattern symmetric", "2 2 2\n1 2\n2 1", [[0, 1], [1, 0]]),
        ("coordinate complex hermitian", "2 2 1\n2 1 3 0", [[0, 3], [3, 0]]),
        ("array real symmetric", "2 2\n1\n2\n2\n3", [[1, 2], [2, 3]]),
        ("array real skew-symmetric", "1 1", [[0]]),
        ("coordinate symmetric", "2 2 1\n2 1 3", [[0, 3], [3, 0]]),
    ],
)
def test_symmetric_entry_counts_once(load, kind, body, rows):
    assert load(f"%%MatrixMarket matrix {kind}\n{body}").tolist() == rows


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("coordinate real general", "4194305 1 0", "limit of 4,194,304 rows"),
        ("coordinate real general", "0 3 0", "at least one row"),
        ("coordinate real general", "2 2 99999999999", "line 2: .* limit"),
        ("coordinate real general", "2 2", "line 2: expected the size"),
        ("coordinate real general", "", "ends before"),
        ("coordinate real general", "2 2 1\n1.5 1 1", "line 3: .* whole number"),
        ("coordinate real general", "2 2 1\n1 -1 1", "line 3: .* outside"),
        ("coordinate real general", "2 2 1\n1 1 1e999", "line 3: .* too large"),
        ("coordinate real general", "2 2 1\n1 1 1_0", "line 3: '1_0'"),
        ("coordinate real general", "2 2 1\n1 1 3-1", "line 3: '3-1'"),
        ("coordinate real general", "1 1 2\n1 1 1e308\n1 1 1e308", "not a finite"),
        ("coordinate integer general", "2 2 1\n1 1 0.5", "line 3: .* integer"),
        ("coordinate pattern general", "2 2 2\n1 1\n1 1", "twice"),
        ("coordinate pattern general", "2 2 1\n1 1 7", "line 3: expected `row column`"),
        ("coordinate real skew-symmetric", "2 2 1\n1 1 3", "line 3: .* diagonal"),
        ("array real general", "2 2\n1 2\n3 4", "line 3: expected `value`"),
        ("array real symmetric", "2 2\n1\n2\n3\n4", "conflicts"),
        ("array pattern general", "1 1", "line 1"),
        (
            "array real skew-symmetric",
            "2 2\n0\n1\n-1\n-3",
            "column 2 of A is -3.0, but .* diagonal",
        ),
        ("", "1 1 0", "five words"),
        ("coordinate rael general", "1 1 0", "'rael'"),
    ],
)
def test_doubtful_content_is_refused(load, kind, body, cause):
    with pytest.raises(MatrixError, match=cause):
        load(f"%%MatrixMarket matrix {kind}\n{body}")


def test_line_numbers_hold_far_into_a_file(load):
    body = "1 1 0.25\n\n% note\n" * 50_000
    assert load(f"{REAL}1 1 50000\n{body}").tolist() == [[12_500]]
    for last in ("1 2 1", "1 1 x"):
        with pytest.raises(MatrixError, match="line 150003:"):
            load(f"{REAL}1 1 50001\n{body}{last}")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e300, 1e300)),
    st.sampled_from([np.asarray, scipy.sparse.coo_array]),
)
def test_what_scipy_writes_comes_back_exactly(a, form):
    text = written_by(scipy.io.mmwrite, form(a), precision=17).decode()
    assert np.array_equal(read_text(io.StringIO(text), "a"), a)
    # A comment that numpy's parser does not know sends the same lines to the other one.
    assert np.array_equal(read_text(io.StringIO(text + "# end"), "a"), a)


@pytest.mark.parametrize("storage", ["coo", "csr", "csc", "bsr", "dia"])
@pytest.mark.parametrize("density", [0, 0.4])
def test_every_sparse_format(load, storage, density):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(6, 9)) * (rng.random((6, 9)) < density)
    sparse = scipy.sparse.csr_array(a)
    sparse = sparse.tobsr((2, 3)) if storage == "bsr" else sparse.asformat(storage)
    assert np.array_equal(load(written_by(scipy.sparse.save_npz, sparse)), a)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": [2, 10**9]}, "limit"),
        ({"indptr": np.zeros(2**25 + 1, np.int8)}, "'indptr' array.* limit"),
        ({"indptr": [0, 2, 1]}, "non-decreasing"),
        ({"indptr": [0, 10**6, 0]}, "non-decreasing"),
        ({"indptr": [0, 1, 10**12]}, "index pointer"),
        ({"indices": [0, -1]}, "damaged: .*must be"),
        ({"indices": [0, 2**32]}, "damaged: .*must be"),
        ({"indices": [0.0, 1.5]}, "integers"),
        ({"data": [1.0]}, "same size"),
        ({"data": [1.0, np.nan]}, "finite"),
        ({"data": np.array([1.0, None])}, "pickle"),
        ({"format": "lil"}, "format lil"),
        ({"format": "coo"}, "damaged: .*row"),
        ({"format": "bsr", "data": np.ones((2, 0, 1))}, "damaged"),
    ],
)
def test_damaged_sparse_archive_is_refused(load, change, cause):
    parts = dict(format="csr", shape=[2, 2], data=[1.0, 2.0], indices=[0, 1], indptr=[0, 1, 2])
    with pytest.raises(MatrixError, match=cause):
        load(written_by(np.savez, **(parts | change)))


def test_two_arrays_saved_to_one_npy_are_refused(load):
    with pytest.raises(MatrixError, match="exactly one"):
        load(2 * written_by(np.save, SAMPLE_ROWS))


@pytest.mark.parametrize(
    "header", [b"-" * 9000 + b"1", b"(" * 9000, b"{[]: 1}", ENDLESS_SHAPE], ids=len
)
def test_damaged_npy_header_is_refused(load, header):
    with pytest.raises(MatrixError, match="header"):
        load(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header)


def test_zip_method_that_cannot_be_unpacked_in_bounded_memory_is_refused(load):
    with pytest.raises(MatrixError, match="deflate"):
        load(written_by(zipped, {"a.mtx": SAMPLE}, zipfile.ZIP_BZIP2))


def test_missing_file_and_directory_are_named(tmp_path):
    with pytest.raises(MatrixError, match="No such file"):
        load_matrix(tmp_path / "absent.mtx")
    with pytest.raises(MatrixError, match="directory"):
        load_matrix(tmp_path)


@pytest.mark.parametrize("content", [SAMPLE.encode(), written_by(np.savez, SAMPLE_ROWS)])
def test_pipe_can_be_read(content):
    read_end, write_end = os.pipe()
    with open(write_end, "wb") as pipe:
        pipe.write(content)
    with open(read_end, "rb"):
        assert load_matrix(f"/dev/fd/{read_end}").tolist() == SAMPLE_ROWS


HUGE_NPY = {"descr": "<f8", "fortran_order": False, "shape": (50_000, 50_000)}


@pytest.mark.parametrize(
    ("start", "filler", "cause"),
    [
        (b"", b"\0", "limit"),
        (REAL.encode(), b"%" * 63 + b"\n", "limit"),
        (f"{REAL}2 2 16777216\n".encode(), b" " * 63 + b"\n", "limit"),
        (f"{REAL}2 2 1\n1 1 ".encode(), b"1", "limit"),
        (f"{REAL}2 2 1\n".encode(), b"1 1 1.0\n", "more entries"),
        (written_by(np.lib.format.write_array_header_1_0, HUGE_NPY), b"\0", "limit"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f", b" ", "header"),
    ],
    ids=["zeros", "comments", "blanks", "digits", "entries", "npy data", "npy header"],
)
def test_gigabyte_bomb_is_refused_in_little_memory(load, start, filler, cause):
    bomb = gzip.compress(start) + 1024 * gzip.compress(filler * (2**20 // len(filler)))
    tracemalloc.start()
    try:
        with pytest.raises(MatrixError, match=cause):
            load(bomb)
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(SAMPLE.encode(), mtime=0),
        bz2.compress(SAMPLE.encode()),
        lzma.compress(SAMPLE.encode()),
        written_by(np.savez_compressed, SAMPLE_ROWS),
    ],
    ids=["gzip", "bzip2", "xz", "npz"],
)
def test_damage_to_a_checksummed_file_never_gives_another_matrix(load, content):
    for position in range(len(content)):
        flipped = content[:position] + bytes([content[position] ^ 0x41]) + content[position + 1 :]
        for damaged in (flipped, content[:position]):
            try:
                a = load(damaged)
            except MatrixError:
                continue
            assert a.tolist() == SAMPLE_ROWS
