"""Clustering, tiling, staging order and 2:4 packing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoptx.matrix.clustering import cluster_rows, cut_evenly
from autoptx.matrix.sparse24 import compress, conforms, gather_cells, split_conforming
from autoptx.matrix.staging import bank_passes, order_for_banks
from autoptx.matrix.tiling import pack_steps

QUICK = settings(max_examples=50, derandomize=True, database=None, deadline=None)


def test_scattered_rows_that_share_columns_come_together():
    pattern = np.kron(np.ones((7, 7)), np.eye(6)) != 0
    groups = cluster_rows(pattern, 8, 4)
    assert sorted(groups) == [tuple(range(line, 42, 6)) for line in range(6)]


def test_dense_rows_keep_their_order():
    assert cluster_rows(np.ones((10, 5), bool), 8, 4) == [tuple(range(8)), (8, 9)]


def test_cuts_balance_weight():
    assert cut_evenly("abcde", [4, 1, 1, 1, 1], 2) == ["a", "bcde"]
    assert "".join(cut_evenly("ab", [1, 1], 5)) == "ab"


@QUICK
@given(st.lists(st.integers(1, 15), max_size=40), st.sampled_from([4, 8]))
def test_steps_hold_each_column_once(users, depth):
    steps = pack_steps(dict(enumerate(users)), depth)
    assert sorted(column for step in steps for column in step) == list(range(len(users)))
    assert all(len(step) <= depth for step in steps)


def test_columns_with_the_same_users_share_steps():
    steps = pack_steps({column: 1 << column % 2 for column in range(8)}, 4)
    assert sorted(steps) == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_a_stride_of_four_is_freed_of_bank_conflicts():
    loads = [range(first, 16, 4) for first in range(4)] + [range(f, f + 4) for f in (0, 4, 8, 12)]
    order = order_for_banks(range(16), loads, 4)
    assert bank_passes(loads, {column: column % 4 for column in range(16)}) == 20
    assert bank_passes(loads, {column: place % 4 for place, column in enumerate(order)}) == 8


def test_columns_are_permuted_until_they_conform():
    pattern = np.kron(np.eye(2), np.ones((8, 4))) != 0
    assert not conforms(pattern, 4)
    order = [column for cell in gather_cells(pattern, range(8), 4) for column in cell]
    assert sorted(order) == list(range(8)) and conforms(pattern[:, order], 4)


@pytest.mark.parametrize("width", [2, 4])
@pytest.mark.parametrize("density", [0.0, 0.2, 1.0])
def test_compressed_parts_add_up_to_the_tile(width, density):
    rng = np.random.default_rng(0)
    tile = rng.standard_normal((16, 32)) * (rng.random((16, 32)) < density)
    total = np.zeros((16, 32 // width, width))
    for part in split_conforming(tile, width):
        values, nibbles = compress(part, width)
        first, second = nibbles & 3, nibbles >> 2
        assert (first < second).all()
        places = np.stack([first // 2] if width == 2 else [first, second], axis=2)
        expanded = np.zeros_like(total)
        np.put_along_axis(expanded, places, values.reshape(places.shape), axis=2)
        total += expanded
    assert np.array_equal(total.reshape(tile.shape), tile)
