import ctypes
import hashlib
import os
import pickle
import struct
from array import array
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autoptx
from autoptx.dtypes import F32
from autoptx.lookup.errors import Miss, RequestError
from autoptx.lookup.find import open_cache
from autoptx.lookup.inputs import hash_matrix
from autoptx.lookup.key import NARROW_FLOATS
from autoptx.lookup.near import near_difference
from autoptx.options import make_problem
from tests.cache.samples import A100, H100, H100_PCIE, MAX_N, A, operator, run_python, save


def miss(path, a=A, n=100, **request):
    with pytest.raises(Miss) as caught:
        open_cache(path).find(a, n, **request)
    return caught.value


def test_a_hit_has_all_that_a_launch_needs(path):
    save(path, A, {"small": (1, 99), "large": (100, 10**6)})
    kernel = autoptx.open_cache(path).find(A, n=50_000, dtype="f64", beta=0)
    assert (kernel.ptx, kernel.cubin) == ("ptx large", b"cubin large\0")
    assert (kernel.entry, kernel.block, kernel.shared_bytes) == ("product", (128, 2, 1), 65536)
    assert kernel.args == ("b", "c", "n", "ldb", "ldc")
    assert (kernel.gpu, kernel.n_range) == (H100, (100, 10**6))
    assert kernel.in_range and not (kernel.near_match or kernel.outdated or kernel.difference)
    assert [kernel.grid(n)[0] for n in (0, 1, 64, 65, 10**9)] == [0, 2, 2, 4, 2000]
    with pytest.raises(RequestError, match=str(MAX_N)):
        kernel.grid(MAX_N + 1)


def test_the_hash_and_key_are_the_documented_ones():
    expected = hashlib.sha256(struct.pack("<QQ2d", 1, 2, 0.0, -1.5)).hexdigest()
    assert hash_matrix([[-0.0, -1.5]]).hash == make_problem([[-0.0, -1.5]]).hash == expected
    assert make_problem(A).key == "{}"
    key = make_problem(A, dtype="f32", beta=1, b_rows=(1, 3)).key
    assert key == '{"b_rows":[1,3],"beta":1.0,"dtype":"f32"}'
    key = make_problem(A, alpha=-1e-7, beta="runtime", batch=True).key
    assert key == '{"alpha":-1e-07,"batch":true,"beta":"runtime"}'


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0.0, -0.0, -5e-324, -2.0, 1 + 2**-45]) | st.floats(), min_size=1))
def test_zeros_are_found_and_lose_their_sign_and_nothing_else_changes(row):
    a = hash_matrix([row])
    assert a.data == array("d", [value or 0.0 for value in row]).tobytes()
    assert list(a.pattern) == [value != 0 for value in row]


WHOLE = np.arange(-3.0, 3.0).reshape(2, 3)
MASKED = np.ma.masked_equal(np.where(WHOLE == 0, 9, WHOLE), 9)


@pytest.mark.parametrize(
    "a",
    [
        WHOLE.tolist(),
        ((-3, -2, -1), (0, 1, 2)),
        list(WHOLE),
        np.asfortranarray(WHOLE),
        np.repeat(WHOLE, 2, axis=1)[:, ::2],
        np.where(WHOLE == 0, -0.0, WHOLE),
        *(WHOLE.astype(kind) for kind in (">f8", "f4", "f2", "g", "c8", "i1", "i8", ">i4")),
        MASKED,
        MASKED.astype(np.int8),
        list(MASKED),
        memoryview(array("d", WHOLE.flat)).cast("B").cast("d", (2, 3)),
        (ctypes.c_float * 3 * 2)((-3, -2, -1), (0, 1, 2)),
    ],
)
def test_every_form_of_a_has_the_same_hash(a):
    assert hash_matrix(a).hash == make_problem(a).hash == make_problem(WHOLE).hash


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        *(({"a": a}, "2-D array") for a in ([], [[]], [1, 2], A[0], [[1], [2, 3]], A * 1j, "m0")),
        ({"a": [[float("nan")]]}, "not a number"),
        *(({"n": n}, "n must be") for n in (0, -1, 1.5, "9", float("nan"), 1e30)),
        ({"dtype": "f128"}, "unknown dtype"),
        ({"alpha": float("inf")}, "alpha must be"),
        ({"gpu": 1}, "part of a GPU's name"),
        ({"layout": "tiled"}, "unknown layout"),
        ({"dtpye": "f32"}, "unknown option 'dtpye'"),
    ],
)
def test_a_bad_request_names_its_cause(path, request_, cause):
    save(path)
    with pytest.raises(RequestError, match=cause):
        open_cache(path).find(**{"a": A, "n": 1} | request_)


OPTIONS = [
    {},
    {"dtype": np.float32},
    {"dtype": "tf32"},
    {"alpha": 2},
    {"alpha": "runtime"},
    {"beta": 1},
    {"beta": 1, "atomics": True},
    {"layout": "column"},
    {"batch": 1},
    {"single_kernel": True},
    {"b_rows": [1, 3]},
    {"b_rows": [3, 1]},
    {"c_rows": (2, 4)},
]


def test_each_field_of_the_key_leads_to_its_own_entry(path):
    for index, options in enumerate(OPTIONS):
        save(path, A, {str(index): (1, 9)}, **options)
    find = open_cache(path).find
    assert [int(find(A, 5, **options).candidate) for options in OPTIONS] == [*range(len(OPTIONS))]
    same_as_none = {"dtype": "double", "alpha": "1", "beta": -0.0, "atomics": True, "b_rows": [4]}
    assert find(A, 5.0, **same_as_none).candidate == "0"


def test_n_within_a_factor_of_two_is_served_and_flagged(path):
    save(path, A, {"low": (100, 200), "high": (700, 1000)})
    find = open_cache(path).find
    assert [find(A, n).candidate for n in (50, 370, 380, 2000)] == ["low", "low", "high", "high"]
    assert not find(A, 50).in_range
    assert "covers n = 100..200,700..1000, not 49" in str(miss(path, n=49))
    assert "not 2001" in str(miss(path, n=2001))
    assert find(A, 10**9, nearest=True).candidate == "high"
    assert f"up to {MAX_N}" in str(miss(path, n=MAX_N + 1, nearest=True))


def test_alignment_is_a_preference(path):
    save(path, A, {"aligned": (1, 1000)})
    save(path, A, {"odd": (10, 100)}, align=8)
    find = open_cache(path).find
    assert [find(A, n, align=8).candidate for n in (50, 150, 900)] == ["odd", "odd", "aligned"]
    assert [find(A, 50, align=align).candidate for align in (16, 128)] == ["aligned"] * 2
    assert [kernel.candidate for kernel in open_cache(path).find_all(A)] == ["aligned"]


def test_the_gpu_is_the_named_one_else_the_attached_one_else_the_only_one(path, monkeypatch):
    save(path, gpu=H100)
    find = open_cache(path).find
    assert find(A, 1).gpu == H100
    longer_name, part = H100._replace(name=H100.name + " MIG"), H100_PCIE._replace(sm_count=14)
    for gpu in (H100_PCIE, A100, longer_name, part):
        save(path, gpu=gpu)
    named = {"a100": A100, "XM4": A100, "sm_80": A100, H100.name: H100, "14 SMs": part, part: part}
    assert {name: find(A, 1, gpu=name).gpu for name in named} == named
    for doubtful in ("H100", None):
        with pytest.raises(RequestError, match=r"several GPUs.*HBM3.*PCIe"):
            find(A, 1, gpu=doubtful)
    monkeypatch.setattr("autoptx.lookup.gpu.attached_gpu", lambda: H100_PCIE)
    assert find(A, 1).gpu == H100_PCIE
    assert len(open_cache(path).find_all(A)) == 5


def test_the_attached_gpu_is_that_of_the_current_context(mocked_environment):
    script = """if True:
        import ctypes
        from autoptx.lookup.gpu import attached_gpu
        print(attached_gpu())
        ctypes.CDLL("libcuda.so.1").cuCtxSetCurrent(ctypes.c_void_p(0x101))
        print(attached_gpu())"""
    assert run_python(script, env=mocked_environment).splitlines() == [str(H100), str(A100)]


@pytest.mark.parametrize(
    ("request_", "reason", "flags"),
    [
        ({"gpu": "A100"}, f"tuned for {H100} only, not A100", "--n 100 --dtype f32"),
        ({"dtype": "f64"}, "tuned for f32 only, not f64", "--n 100"),
        ({"n": 3e6}, "covers n up to 1e6, not 3e6", "--n 3000000 --dtype f32"),
        ({"beta": 0.5}, "beta=0 only, not beta=0.5", "--n 100 --dtype f32 --beta 0.5"),
        ({"batch": True}, "not batch=True", "--n 100 --dtype f32 --batch"),
        ({"c_rows": (2, 4)}, "not c_rows=2,4", "--n 100 --dtype f32 --c-rows 2,4"),
        ({"a": A.T, "align": 4}, "4 x 6 matrix has not been", "--n 100 --dtype f32 --align 4"),
        ({"a": 2 * A}, "differ beyond rounding", "--n 100 --dtype f32"),
    ],
)
def test_a_miss_says_why_and_how_to_mend_it(path, request_, reason, flags):
    save(path, dtype="f32")
    error = miss(path, **{"dtype": "f32", "label": "my m0.mtx"} | request_)
    assert reason in error.reason
    assert error.command == f"autoptx tune 'my m0.mtx' {flags} --cache {path}"
    assert str(pickle.loads(pickle.dumps(error))) == str(error)  # as mpi4py would send it


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"dtype": "s8", "a": [[1]], "alpha": 0.5}, "not a whole number"),
        ({"dtype": "f32", "beta": 1e39}, "overflows f32"),
        ({"dtype": "f16", "a": [[65520]]}, "overflows f16"),
        ({"dtype": "u8", "a": [[200, -1]]}, "all fit s8"),
        ({"b_rows": (1, 1)}, "add up to 2"),
        ({"beta": 1, "atomics": True, "single_kernel": True}, "choose one"),
        ({"n": 10**13}, "limited to 1e"),
    ],
)
def test_a_miss_that_tune_would_refuse_says_so_and_has_no_command(path, request_, cause):
    request = {"a": A, "n": 1} | request_
    with pytest.raises(autoptx.UsageError):
        autoptx.tune(cache=path, **request)
    with pytest.raises(Miss, match=f"cannot be tuned: .*{cause}") as caught:
        open_cache(path, spool=path.parent / "spool").find(gpu="H100", **request)
    assert not caught.value.command and not (path.parent / "spool").exists()


def test_a_miss_asks_for_an_alignment_that_tune_takes(path):
    with pytest.raises(Miss, match="--align 8 "):
        open_cache(path).find(A, 1, gpu="H100", align=24)


def test_a_missing_or_empty_cache_is_a_miss_and_stays_so(path):
    assert "does not exist" in miss(path).reason
    assert not path.exists()
    path.touch()
    assert "is empty" in miss(path).reason
    assert "is empty" in miss(b"").reason


def nudged(a, index, gap):
    changed = a.copy()
    changed[index] += gap
    return changed


def test_a_near_match_says_by_how_much_and_can_be_forbidden(path):
    save(path, A, {"far": (1, 100)})
    save(path, nudged(A, (1, 1), 4e-14), {"close": (1, 100)})
    ours = nudged(A, (1, 1), 5e-14)
    kernel = open_cache(path).find(ours, 100)
    assert (kernel.candidate, kernel.near_match) == ("close", True)
    assert kernel.difference == pytest.approx(1e-14 / abs(A).max(), rel=0.02, abs=0)
    assert "only a near match" in miss(path, ours, exact=True).reason
    save(path, ours, beta=1)  # an exact matrix must not hide a near one's entries
    assert open_cache(path).find(ours, 100).candidate == "close"


def test_a_near_match_needs_the_pattern_and_both_tolerances(path):
    a = nudged(A, (2, 2), 1e-6 - A[2, 2])
    save(path, a)
    for index, gap in (((1, 1), 9e-14), ((2, 2), 9e-17)):
        assert open_cache(path).find(nudged(a, index, gap), 1).near_match
    for index, gap in (((1, 1), 1e-9), ((1, 1), 2e-13), ((2, 2), 2e-16), ((0, 0), 1e-300)):
        miss(path, nudged(a, index, gap))
    miss(path, a.reshape(4, 6))


@pytest.mark.parametrize("dtype", ["f32", "tf32", "f16", "bf16"])
def test_a_narrow_type_matches_what_rounds_to_the_same_and_only_f32_its_neighbour(path, dtype):
    held = save(path, dtype=dtype).problem.round(A)
    ulp = np.sign(A) * 0.5 ** NARROW_FLOATS[dtype][0]
    for ulps in (0, 0.4, 1, 2):
        if ulps < 1 or (ulps, dtype) == (1, "f32"):
            assert open_cache(path).find(held + ulps * ulp, 1, dtype=dtype).near_match
        else:
            assert "beyond rounding" in miss(path, held + ulps * ulp, dtype=dtype).reason


def test_a_shifted_or_scaled_stencil_is_another_matrix_in_bf16(path):
    stencil = 2 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)
    save(path, stencil, dtype="bf16")
    for other in (stencil + 0.016 * np.eye(6), 0.996 * stencil):
        assert "beyond rounding" in miss(path, other, dtype="bf16").reason


@pytest.mark.parametrize("dtype", ["f32", "tf32", "f16", "bf16"])
def test_near_values_are_rounded_as_kernels_round_them(dtype):
    """Pairs around ties, powers of two and the smallest numbers, some ulps of either type apart."""
    rng, (bits, lowest, _) = np.random.default_rng(0), NARROW_FLOATS[dtype]
    scales = rng.choice([-1, 1], 3000) * 2.0 ** rng.choice([lowest, lowest + bits, -3, 9], 3000)
    centres = 1 + rng.integers(-4, 5, 3000) * 0.5 ** (bits + 1)
    steps = rng.choice([0.5**25, 0.5 ** (bits + 1)], 3000)
    pairs = scales * (centres + rng.integers(-5, 6, (2, 3000)) * steps)
    same = np.equal(*make_problem(A, dtype=dtype).round(pairs))
    neighbours = abs(np.subtract(*F32.encode(pairs).view("i4"))) <= 1
    near = [near_difference([x], [y], dtype) is not None for x, y in pairs.T.tolist()]
    assert near == list(same | neighbours)
    assert not all(near) and (neighbours & ~same).any()


def test_an_integer_type_has_no_near_match(path):
    a = np.rint(100 * A)
    save(path, a, dtype="s8")
    miss(path, nudged(a, (1, 1), 1), dtype="s8")


@pytest.mark.parametrize("a", [np.zeros((2, 3)), A * 1e300, A * 1e-300])
def test_extreme_matrices_are_found(path, a):
    save(path, a)
    assert open_cache(path).find(a * (1 + 1e-15), 1).near_match == a.any()


def test_bytes_and_paths_serve_many_threads(path):
    for seed in range(4):
        save(path, operator(seed), {str(seed): (1, 9)})
    for cache in (open_cache(path), open_cache(bytearray(path.read_bytes()))):
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(cache.find, [operator(i % 4) for i in range(64)], [5] * 64)
            assert [kernel.ptx for kernel in found] == [f"ptx {i % 4}" for i in range(64)]


def test_an_open_cache_sees_later_entries(path):
    cache = open_cache(path)
    save(path)
    assert cache.find(A, 1).candidate == "only"


def test_any_file_name_works(tmp_path):
    path = tmp_path / os.fsdecode(b"a?mode=rw#%41 '\n\xff.sqlite")
    save(path, label=path.name)
    assert open_cache(path).find(A, 1).candidate == "only"
    assert os.listdir(tmp_path) == [path.name]


def test_the_default_path(monkeypatch):
    monkeypatch.setenv("AUTOPTX_CACHE", "/a/b.sqlite")
    monkeypatch.setenv("XDG_CACHE_HOME", "/x")
    assert open_cache().path == "/a/b.sqlite"
    monkeypatch.setenv("AUTOPTX_CACHE", "")
    assert open_cache().path == "/x/autoptx/cache.sqlite"


def test_a_lookup_imports_nothing_heavy(path):
    save(path)
    script = f"""if True:
        import sys, autoptx
        autoptx.open_cache(sys.argv[1]).find({A.tolist()}, 1, gpu="H100").cubin
        print(*sys.modules)"""
    heavy = {"mako", "rich", "click", "sqlalchemy", "cuda.bindings", "ctypes", "numpy"}
    assert not heavy & set(run_python(script, path).split())


def test_tune_checks_its_options_and_needs_a_gpu(path):
    for options in ({"n": 0}, {"n": 1, "families": "fast"}, {"n": 1, "budget": "soon"}):
        with pytest.raises(autoptx.UsageError):
            autoptx.tune(A, cache=path, **options)
    script = """if True:
        import sys, autoptx, pytest
        with pytest.raises(autoptx.NoGpuError):
            autoptx.tune([[1.0]], n="1..1e6", dtype="f32", cache=sys.argv[1])"""
    run_python(script, path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert not path.exists()


def test_every_public_name_can_be_imported():
    assert all(getattr(autoptx, name) for name in autoptx.__all__)
    assert not hasattr(autoptx, "nothing")
