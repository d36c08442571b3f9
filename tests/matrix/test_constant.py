import pickle

import numpy as np
import pytest
import scipy.sparse

from autoptx.errors import MatrixError
from autoptx.options import make_matrix, make_problem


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
