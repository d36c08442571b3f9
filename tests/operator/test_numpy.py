"""`Operator` on NumPy's arrays, in the solvers of SciPy and CuPy, and with a complex A."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import linalg

from autoptx import MatrixError, Operator, UsageError
from tests.operator.conftest import A, Z, whole_numbers
from tests.operator.test_operator import cp, same  # noqa: F401

LAPLACIAN = 2 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)


def on_cpu(a, **options):
    return Operator(a, on_miss="library", **options)


def equal(array, wanted):
    np.testing.assert_array_equal(array, wanted, strict=True)


@pytest.mark.parametrize("a", [A, A + 5], ids=["sparse", "dense"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ml_dtypes.bfloat16, "i1", "u1", "c8"])
def test_every_type(a, dtype):
    op, host = on_cpu(a), whole_numbers(3, 4)
    b, wanted = host.astype(dtype), (a @ host).astype("i4" if dtype in ("i1", "u1") else dtype)
    equal(c := op @ b, wanted)
    equal(b.T @ op.T, wanted.T)
    assert op(b, c, 2, -3) is c
    equal(c, -wanted)


@pytest.mark.filterwarnings("error")
def test_the_promises_of_a_kernel_are_kept():
    b = whole_numbers(3, 4)
    b[0, 1], b[1, 2] = np.nan, np.inf
    equal(on_cpu(A)(b, np.full((5, 4), np.nan)), scipy.sparse.csr_array(A) @ b)
    equal(on_cpu([[1 + 2**-12, -1]]) @ np.full(2, 4096, "f2"), np.zeros(1, "f2"))
    equal(on_cpu([[512, 512]])(np.full(2, 256, "f2"), alpha=2**-10), np.full(1, 256, "f2"))
    equal(on_cpu([[512, 512]]) @ np.full(2, 256, "f2"), np.full(1, np.inf, "f2"))


def test_what_would_be_lost_or_spoiled_is_refused():
    op, b, c = on_cpu(A), whole_numbers(3, 4), np.zeros((5, 4))
    op(b, c)  # a plan for plain arrays of these shapes must not serve the others
    masked = np.ma.masked_equal(b, 0)
    for call in (lambda: op @ masked, lambda: masked.T @ op.T, lambda: op(b, np.ma.array(c))):
        with pytest.raises(UsageError, match=r"masked array.*filled"):
            call()
    with pytest.raises(UsageError, match="share memory"):
        op(c[:3], c)
    c.flags.writeable = False
    with pytest.raises(UsageError, match="out is read-only"):
        op(b, c)
    with pytest.raises(UsageError, match=r'not on a GPU.*on_miss="library"'):
        Operator(A) @ b


def test_the_type_for_solvers_is_the_nearest_to_that_of_a():
    types = {"f8": "f8", "f4": "f4", "f2": "f4", "i1": "f8", "?": "f8", "c8": "c8", "c16": "c16"}
    for given, wanted in types.items():
        assert pickle.loads(pickle.dumps(Operator(A.astype(given)))).H.dtype == wanted
    assert Operator(scipy.sparse.csr_array(A, dtype="f4")).dtype == "f4"
    assert Operator([[1j]]).dtype == "c16"


@pytest.mark.parametrize(
    "a", [LAPLACIAN, LAPLACIAN + 0.1j * np.eye(6, k=1) - 0.1j * np.eye(6, k=-1)]
)
def test_scipys_solvers(a):
    x, status = linalg.cg(on_cpu(a), b := np.arange(6.0), rtol=1e-12)
    assert status == 0
    np.testing.assert_allclose(a @ x, b, atol=1e-10)


@pytest.mark.parametrize("a", [A, Z], ids=["real", "complex"])
def test_scipys_linear_operator(a):
    op, b, c = linalg.aslinearoperator(on_cpu(a)), whole_numbers(3, 2), whole_numbers(5, 2)
    assert (op.shape, op.dtype) == (a.shape, a.dtype)
    equal(op @ b, a @ b)
    equal(op.H @ c, a.conj().T @ c)
    equal(op.T @ c[:, 0], a.T @ c[:, 0])


@pytest.mark.gpu
@pytest.mark.parametrize("machine", ["hardware"], indirect=True)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_cupys_solvers(cp, dtype):  # noqa: F811
    solvers, b = pytest.importorskip("cupyx.scipy.sparse.linalg"), np.arange(6, dtype=dtype)
    x, status = solvers.cg(Operator(LAPLACIAN.astype(dtype)), cp.asarray(b))
    assert status == 0 and x.dtype == dtype
    np.testing.assert_allclose(LAPLACIAN @ x.get(), b, atol=1e-3)
    same(solvers.aslinearoperator(Operator(Z)).H @ cp.asarray(b[:5]), Z.conj().T @ b[:5])


@pytest.mark.parametrize("on_miss", ["tune", "library"])
def test_every_form_of_a_complex_a(cp, on_miss):  # noqa: F811
    op, host = Operator(Z, on_miss=on_miss), whole_numbers(5, 2) + 1j * whole_numbers(5, 2)[::-1]
    c = cp.asarray(host)
    same(op.matmat(c[:3]), Z @ host[:3])
    same(op.T @ c, Z.T @ host)
    same(op.rmatmat(c), Z.conj().T @ host)
    same(pickle.loads(pickle.dumps(op.H.T)) @ c[:3], Z.conj() @ host[:3])


def test_a_real_b_becomes_complex_for_a_complex_a(cp):  # noqa: F811
    op, b = Operator(Z), cp.asarray(whole_numbers(3, 4).astype("f4"))
    same(c := op @ b, Z @ b.get())
    assert c.dtype == "c8"
    step = op.bind(b, c)
    b += 1
    step()
    same(c, Z @ b.get())
    for dtype in ("float16", "int8"):
        with pytest.raises(UsageError, match=f"A is complex, so b must .* not {dtype}"):
            op @ b.astype(dtype)


def test_a_complex_a_is_read_as_carefully_as_a_real_one():
    def held_by(a, **options):
        return on_cpu(a, **options) @ np.eye(np.shape(a)[1])

    for form in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr"):
        equal(held_by(scipy.sparse.csr_array(Z).asformat(form)), Z)
    tall = scipy.sparse.coo_array(([1j, 1j, 2], ([4500, 4500, 0], [0, 0, 1])), (5000, 2))
    equal(held_by(tall), tall.toarray())
    equal(on_cpu(tall).H @ np.ones(5000), np.array([-2j, 2]))
    assert tall.nnz == 3
    equal(held_by(np.ma.masked_equal([[1j, 9 + 9j]], 9 + 9j)), np.array([[1j, 0]]))
    equal(held_by([[1e-16 + 1j, 2e-16j]], chop=1e-13), np.array([[1j, 0]]))
    equal(held_by(A + 0j), A)
    assert len({Operator(a)._name for a in (Z, Z.conj(), Z.real, Z.imag + 1j * Z.real)}) == 4
    with pytest.raises(MatrixError, match="row 1, column 2 of A is inf"):
        Operator([[1, complex(0, np.inf)]])
    with pytest.raises(UsageError, match="chop must be"):
        Operator(Z, chop=2)
