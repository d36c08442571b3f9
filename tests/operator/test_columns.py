"""Arrays of any strides as matrices, judged by numpy's own views."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from autoptx import UsageError
from autoptx.gpu.arrays import View
from autoptx.integrations.columns import as_matrices, result_of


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


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(arrays(), st.integers(1, 3))
def test_an_array_is_refused_or_multiplied_rightly(b, m):
    a = np.arange(1.0, 1 + m * len(b)).reshape(m, -1)
    result = result_of(a.shape, view_of(b))
    try:
        matrices = as_matrices(view_of(b), result)
    except UsageError as error:
        assert "pass a copy" in str(error) and not (b.flags.c_contiguous or b.flags.f_contiguous)
        return
    memory = np.zeros(np.prod(result.shape))
    assert matrices.b.strides[matrices.layout == "row"] == 1
    seen_as(memory, matrices.c)[:] = a @ seen_as(b, matrices.b)
    assert memory.all()
    np.testing.assert_array_equal(seen_as(memory, result), np.tensordot(a, b, 1))


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 0, 2)])
def test_out_must_be_in_the_order_of_b(order):
    out = np.zeros((4, 4, 4)).transpose(order)
    with pytest.raises(UsageError, match="same order"):
        as_matrices(view_of(np.zeros((4, 4, 4))), view_of(out))


def test_a_complex_array_needs_contiguous_rows():
    b = View(0, (3, 4), (1, 3), "complex128")
    with pytest.raises(UsageError, match="with its rows contiguous"):
        as_matrices(b, result_of((5, 3), b))
