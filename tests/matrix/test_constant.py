import pickle

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

from autoptx.errors import MatrixError
from autoptx.options import make_matrix, make_problem, read_constant


def sample(shape):
    random = np.random.default_rng(0)
    return random.normal(size=shape) * (random.random(shape) < 0.1)


@pytest.mark.parametrize("shape", [(40, 9), (4097, 9), (9, 4097)])
def test_both_forms_agree_with_numpy(shape):
    given = sample(shape)
    a = pickle.loads(pickle.dumps(make_matrix(given)))
    assert (a.shape, a.nnz, a.extremes) == (shape, (given != 0).sum(), (given.min(), given.max()))
    assert np.array_equal(a.row_lengths, (given != 0).sum(axis=1))
    assert np.array_equal(a.used_columns, np.flatnonzero(given.any(axis=0)))
    assert np.array_equal(a.nonzeros(), given[given != 0])
    assert np.array_equal(scipy.sparse.csr_array(a.csr()[::-1], shape).toarray(), given)
    rows, columns = [3, -1, 0, 3, 8], [8, 1, -1, 1, 0, 2, 5]
    padded = np.pad(given, (0, 1))
    assert np.array_equal(a.tile(rows, columns), padded[np.ix_(rows, columns)])
    b = sample((shape[1], 3))
    assert np.allclose(a @ b, given @ b)
    assert a.map(np.trunc).hash == make_matrix(np.trunc(given)).hash != a.hash
    assert a.transposed().hash == make_matrix(given.T).hash
    kept = np.where(abs(given) > 0.25 * abs(given).max(), given, 0)
    assert make_problem(given, chop=0.25).hash == make_matrix(kept).hash
    assert a.hash == make_matrix(given).hash


@pytest.mark.parametrize("shape", [(40, 9), (4097, 9)])
def test_a_matrix_has_one_hash_however_it_is_given(shape):
    given = sample(shape)
    rows, columns = np.indices(shape).reshape(2, -1)[:, ::-1]
    halves = np.tile(given[rows, columns] / 2, 2), np.tile([rows, columns], 2)
    forms = [given, scipy.sparse.coo_array(halves), scipy.sparse.csc_matrix(given)]
    assert len({make_matrix(form).hash for form in forms}) == 1


def test_the_largest_shape_takes_memory_for_its_nonzeros_only():
    last = 2**22 - 1
    given = scipy.sparse.coo_array(([1e-9, 1e5], ([0, last], [5, last])))
    problem = make_problem(given, dtype="bf16")
    assert problem.a.nbytes < 40 << 20 and problem.used_rows == 2
    with pytest.raises(MatrixError, match="dense form only up to 4096 x 4096"):
        problem.a.dense()
    with pytest.raises(MatrixError, match=r"row 4194304, column 4194304 .* overflows f16"):
        make_problem(given, dtype="f16")


@pytest.mark.parametrize("dtype", [np.float64, np.int16, ml_dtypes.bfloat16, np.complex64])
@pytest.mark.parametrize("form", [np.ma.array, list])
def test_masked_entries_count_as_zero(form, dtype):
    given = np.ma.array(np.array([[1, 99], [99, 2]], dtype), mask=[[0, 1], [1, 0]])
    assert make_problem(form(given)).a.dense().tolist() == [[1, 0], [0, 2]]


def test_a_mask_may_hide_nan():
    assert make_matrix(np.ma.masked_invalid([[np.nan, 3]])).dense().tolist() == [[0, 3]]


@pytest.mark.parametrize("side", [2, 4097])
@pytest.mark.parametrize("storage", ["coo", "csr", "csc", "bsr"])
@pytest.mark.parametrize(
    "twice",
    [
        np.array([True, True]),
        np.array([100, 100], np.int8),
        np.array([200, 200], np.uint8),
        np.array([-30_000, -30_000], np.int16),
        np.array([2**62, 2**62], np.int64),
        np.array([1, 2**-30], np.float32),
        np.array([1, 2**-30], np.complex64),
    ],
    ids=lambda twice: twice.dtype.name,
)
def test_repeated_entries_add_up_as_doubles(twice, storage, side, tmp_path):
    data = twice.reshape(2, 1, 1) if storage == "bsr" else twice
    indices = [([0, 0], [0, 0])] if storage == "coo" else [[0, 0], [0] + [2] * side]
    given = getattr(scipy.sparse, f"{storage}_array")((data, *indices), (side, side))
    given.has_canonical_format = True
    scipy.sparse.save_npz(tmp_path / "a.npz", given)
    total = [twice.real.astype(float).sum()]
    assert make_problem(given).a.nonzeros().tolist() == total
    assert read_constant(tmp_path / "a.npz").nonzeros().tolist() == total
    assert given.dtype == twice.dtype and given.data.ravel().tolist() == twice.tolist()


@pytest.mark.parametrize("side", [3, 4097])
@pytest.mark.parametrize("storage", ["coo", "csr", "csc", "bsr", "dia", "lil", "dok"])
def test_every_sparse_format_gives_the_same_matrix(storage, side):
    given = scipy.sparse.coo_array((np.int8([5, -7]), ([0, 2], [1, 0])), (3, side))
    assert make_matrix(given.asformat(storage)).hash == make_matrix(given.toarray()).hash


@pytest.mark.parametrize("storage", ["coo", "csr", "csc"])
def test_indices_that_were_changed_in_place_are_sorted_and_checked_again(storage):
    given = scipy.sparse.coo_array(([1.0, 2, 3], ([0, 0, 1], [0, 1, 0])), (2, 4097))
    given = given.asformat(storage)
    given.sum_duplicates()
    indices = given.col if storage == "coo" else given.indices
    indices[:] = 1 - indices
    assert make_matrix(given).hash == make_matrix(given.toarray()).hash
    indices[0] = 5000
    with pytest.raises(MatrixError, match="damaged"):
        make_matrix(given)
