"""An operator agrees with NumPy for drawn shapes, axes, permutations and sides."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoptx import Operator
from tests.operator.conftest import A, Z, whole_numbers
from tests.operator.test_operator import cp  # noqa: F401


@pytest.mark.parametrize(
    ("on_miss", "count"),
    [("library", 150), ("tune", 25), pytest.param("tune", 500, marks=pytest.mark.slow)],
)
def test_values_and_shapes_are_those_of_matmul_and_tensordot(cp, on_miss, count):  # noqa: F811
    pairs = [(a, Operator(a, n="1..100", on_miss=on_miss)) for a in (A[:2], Z[:2])]
    places = [cp.asarray, np.asarray] if on_miss == "library" else [cp.asarray]

    @settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @given(st.data())
    def check(data):
        def one_of(choices):
            return data.draw(st.sampled_from(choices))

        (a, op), side = one_of(pairs), one_of(["left", "right", "axis"])
        shape = data.draw(st.lists(st.sampled_from([2, 3, 1, 2, 3, 0]), min_size=1, max_size=4))
        axis = {"left": max(-2, -len(shape)), "right": -1}.get(side)
        axis = one_of(range(-len(shape), len(shape))) if axis is None else axis
        shape[axis] = a.shape[side != "right"]
        order = data.draw(st.permutations(range(len(shape))))
        stored = whole_numbers(*(shape[each] for each in order))
        stored = one_of([stored, stored + 1j * stored[::-1]])
        host, b = (
            x.transpose(np.argsort(order).tolist()) for x in (stored, one_of(places)(stored))
        )
        if side == "axis":
            c, wanted = op(b, axis=axis), np.moveaxis(np.tensordot(a, host, (1, axis)), 0, axis)
        else:
            c, wanted = (op @ b, a @ host) if side == "left" else (b @ op, host @ a)
        assert type(c) is type(b)
        np.testing.assert_array_equal(
            np.array(c.tolist(), c.dtype).reshape(c.shape), wanted, strict=True
        )

    check()
