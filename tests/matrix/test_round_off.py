import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from autoptx.lookup.errors import Miss
from autoptx.lookup.find import open_cache
from autoptx.lookup.inputs import hash_matrix
from autoptx.matrix.round_off import count_round_off
from autoptx.options import make_matrix
from tests.cache.samples import save

CLEAN = 2 * np.eye(8) - np.eye(8, k=1)


def noisy(seed):
    return np.where(CLEAN, CLEAN, np.random.default_rng(seed).normal(size=(8, 8)) * 1e-16)


def count(a):
    """By numpy and by the lone reader, both dense and in CSR form."""
    wide = scipy.sparse.hstack([a, scipy.sparse.csr_array((len(a), 5000))])
    forms = [a, wide] if a.shape[0] <= a.shape[1] else [a]
    counts = {count_round_off(make_matrix(form)) for form in forms}
    (agreed,) = counts | {hash_matrix(form).count_round_off() for form in forms}
    return agreed


@pytest.mark.parametrize("scale", [1, 1e-30, 1e200])
def test_round_off_is_found_at_any_scale(scale):
    assert count(scale * noisy(0)) == 64 - 15


@pytest.mark.parametrize(
    "a",
    [
        CLEAN,
        0 * CLEAN,
        np.exp(-(np.subtract.outer(np.arange(12), np.arange(12)) ** 2.0)),
        CLEAN + np.diag([1e20, 1e20, 0, 0, 0, 0, 0, 0]),
        CLEAN * np.repeat([1, 1e-16], 4),
        CLEAN * np.repeat([1, 1e-16], 4)[:, None],
    ],
    ids=["clean", "zero", "decaying", "penalties", "scaled columns", "scaled rows"],
)
def test_small_entries_that_are_true_are_left_alone(a):
    assert count(a) == 0


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.sampled_from([0, 1, -1, 0.5, 1e-16, -1e-13, 1e-9]),
    )
)
def test_the_suggested_chop_removes_exactly_what_was_counted(a):
    if found := count(a):
        chopped = make_matrix(a, chop=1e-13)
        assert chopped.nnz == np.count_nonzero(a) - found
        assert chopped.hash == hash_matrix(a, 1e-13).hash


def test_a_miss_points_it_out_and_chop_finds_another_cpus_kernel(tmp_path):
    save(tmp_path / "cache", noisy(0))
    cache = open_cache(tmp_path / "cache")
    with pytest.raises(Miss, match=r"49 of its 64 nonzeros look like round-off.* zero\)"):
        cache.find(noisy(1), 100)
    save(tmp_path / "cache", noisy(0), chop=1e-13)
    with pytest.raises(Miss, match="chop=1e-13 makes them zero, and the cache has that matrix"):
        cache.find(noisy(1), 100)
    assert not cache.find(noisy(1), 100, chop=1e-13).near_match
