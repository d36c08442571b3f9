"""Arrays of any strides as matrices, judged by numpy's own views."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from autoptx.arrays.columns import arrangements, as_matrices, as_slabs, result_of, with_inner
from autoptx.arrays.views import View


def view_of(array):
    return View(0, array.shape, tuple(s // 8 for s in array.strides), "float64")


def seen_as(array, view):
    return as_strided(array, view.shape, [8 * stride for stride in view.strides])


@st.composite
def arrays(draw):
    """Any transpose of a slice of a contiguous array."""
    shape = draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    whole = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    cuts = st.sampled_from([np.s_[:]] * 5 + [np.s_[:2], np.s_[::2], np.s_[::-1]])
    part = whole[tuple(draw(cuts) for _ in shape)]
    return part.transpose(draw(st.permutations(range(len(shape)))))


def _for_kernel(b, c, axis):
    slabs = as_slabs(b, c, axis)
    return slabs and (as_matrices(slabs) or with_inner(slabs))


def _as_kernel_sees(array, rows, ld, matrices):
    if matrices.options.get("layout") == "row":
        return as_strided(array, (rows, matrices.n), (8 * ld, 8))
    inner = matrices.options.get("inner", 1)
    return as_strided(array, (matrices.n // inner, rows, inner), (8 * ld, 8 * inner, 8))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(arrays(), st.integers(1, 3), st.integers(0, 3))
def test_an_array_is_multiplied_rightly_along_any_axis(b, m, axis):
    axis %= b.ndim
    a = np.arange(1.0, 1 + m * b.shape[axis]).reshape(m, -1)
    result = result_of(a.shape, view_of(b), axis)
    options = arrangements(view_of(b), result, axis)
    source, result = next(pair for pair in options if _for_kernel(*pair, axis))
    if source != view_of(b):
        assert not b.transpose(np.argsort(b.strides)).flags.f_contiguous
        seen_as(copy := np.zeros(b.size), source)[...] = b
        b = seen_as(copy, source)
    matrices, memory = _for_kernel(source, result, axis), np.zeros(np.prod(result.shape))
    ldb, ldc = matrices.steps
    _as_kernel_sees(memory, m, ldc, matrices)[:] = a @ _as_kernel_sees(b, a.shape[1], ldb, matrices)
    assert memory.all()
    wanted = np.moveaxis(np.tensordot(a, b, (1, axis)), 0, axis)
    np.testing.assert_array_equal(seen_as(memory, result), wanted)
