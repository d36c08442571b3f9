"""Lookups that take another GPU's kernel, and misses that name what the cache has instead."""

import numpy as np
import pytest
import scipy.sparse

from autoptx.lookup.errors import Miss
from autoptx.lookup.find import open_cache
from autoptx.lookup.gpu import Gpu
from tests.cache.samples import A100, H100, H100_PCIE, A, save

MIG_SLICE = Gpu("NVIDIA H100 80GB HBM3 MIG 1g.10gb", (9, 0), 16)
MPS_LIMITED = H100._replace(sm_count=120)


def test_another_gpu_of_the_architecture_serves_only_when_asked_and_is_flagged(path):
    save(path, A, gpu=H100)
    cache = open_cache(path)
    with pytest.raises(Miss, match=r"--similar.*HBM3 \(sm_90, 132"):
        cache.find(A, 100, gpu=MIG_SLICE)
    own, kernel = cache.find(A, 100, gpu=H100), cache.find(A, 100, gpu=MIG_SLICE, similar=True)
    assert (kernel.similar, own.similar, kernel.gpu) == (True, False, H100)
    assert kernel.grid(10**6) == own.grid(10**6)
    assert [one.similar for one in cache.find_all(A, gpu=MIG_SLICE, similar=True)] == [True]


@pytest.mark.parametrize("request_", [{"gpu": A100}, {"gpu": MIG_SLICE, "dtype": "f32"}])
def test_a_miss_that_no_similar_gpu_mends_does_not_suggest_one(path, request_):
    save(path, A, gpu=H100)
    for similar in (False, True):
        with pytest.raises(Miss) as caught:
            open_cache(path).find(A, 100, similar=similar, **request_)
        assert "--similar" not in caught.value.reason


def test_the_own_gpu_comes_first_and_then_the_smallest_that_has_as_many_sms(path):
    save(path, A, {"sxm": (1, 10**6)}, gpu=H100)
    save(path, A, {"pcie": (1, 1000)}, gpu=H100_PCIE)

    def chosen(gpu, n, **how):
        return open_cache(path).find(A, n, gpu=gpu, similar=True, **how).candidate

    assert [chosen(H100_PCIE, n) for n in (1000, 2000, 2001)] == ["pcie", "pcie", "sxm"]
    assert chosen(H100_PCIE, 10**5, nearest=True) == "sxm"
    assert (chosen(MIG_SLICE, 10), chosen(MPS_LIMITED, 10)) == ("pcie", "sxm")
    assert chosen(MPS_LIMITED, 10**9, nearest=True) == "sxm"


def test_a_single_kernel_comes_from_one_gpu_at_every_n(path):
    save(path, A, {"sxm": (1, 10**6)}, gpu=H100, single_kernel=True)
    save(path, A, {"pcie": (1, 1000)}, gpu=H100_PCIE, single_kernel=True)
    for gpu in (H100_PCIE, MIG_SLICE):
        request = {"gpu": gpu, "similar": True, "single_kernel": True, "nearest": True}
        assert {open_cache(path).find(A, n, **request).candidate for n in (1, 10**6)} == {"pcie"}


def test_a_name_that_only_the_attached_gpu_has_gives_its_architecture(path, monkeypatch):
    save(path, A, gpu=H100)
    monkeypatch.setattr("autoptx.lookup.gpu.attached_gpu", lambda: MIG_SLICE)
    assert open_cache(path).find(A, 100, gpu="MIG", similar=True).similar
    with pytest.raises(Miss):
        open_cache(path).find(A, 100, gpu="A100", similar=True)


def test_a_similar_hit_is_still_recorded_for_tuning(path, tmp_path):
    save(path, A, gpu=H100)
    open_cache(path, spool=tmp_path / "spool").find(A, 100, gpu=MIG_SLICE, similar=True)
    (request,) = (tmp_path / "spool").glob("*.json")
    assert "MIG" in request.read_text()


@pytest.mark.parametrize("a", [A, A[:4], scipy.sparse.eye_array(5000, 4500, k=3)])
def test_a_miss_says_when_the_transpose_is_cached(path, a):
    save(path, a)
    for transposed in (a.T, a.T * (1 + 2**-52)):
        with pytest.raises(Miss, match="its transpose has: see --transpose"):
            open_cache(path).find(transposed, 100)


def test_the_same_entries_in_other_places_are_no_transpose(path):
    save(path, A)
    with pytest.raises(Miss, match="has not been tuned; run"):
        open_cache(path).find(np.flipud(A.T), 100)
