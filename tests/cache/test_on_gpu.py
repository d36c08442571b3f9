"""The examples, and `kernel(b, c)` for every kind of kernel, on hardware."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import autoptx
from autoptx.cache.store import Store
from autoptx.cli import main
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.problem.results import Winner
from autoptx.templates import generate
from tests.cache.samples import ROOT, make_tuning, operator

pytestmark = pytest.mark.gpu

A = np.rint(3 * operator(shape=(12, 9)))  # small whole numbers, so that every type is exact
N = 1001


def invoke(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A folder with demo.npy and a cache in which it has been tuned."""
    folder, a = tmp_path_factory.mktemp("tuned"), operator(shape=(24, 16))
    np.save(folder / "demo.npy", a)
    (entry,) = autoptx.tune(a, n=50_000, cache=folder / "cache.sqlite", budget=2)
    assert entry.n_range == (50_000, 50_000)
    return folder


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_the_python_examples(tuned, library):
    pytest.importorskip(library)
    search_path = os.pathsep.join([str(ROOT), *sys.path])
    environment = os.environ | {"AUTOPTX_CACHE": tuned / "cache.sqlite", "PYTHONPATH": search_path}
    command = [sys.executable, ROOT / f"examples/launch_{library}.py", tuned / "demo.npy"]
    assert b"matches numpy" in subprocess.check_output(command, env=environment)


def test_the_c_example(tuned, gcc, device):
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    homes = [nvcc.parents[1], *Path("/usr/local").glob("cuda*")]
    homes += [home for folder in sys.path for home in Path(folder).glob("nvidia/*")]
    includes = [home / "include" for home in homes if (home / "include/cuda.h").exists()]
    if not includes:
        pytest.skip("needs cuda.h")
    mapped = Path("/proc/self/maps").read_text().split()
    driver = next(word for word in mapped if "/libcuda.so" in word)
    header = "--format", "c", "--name", "demo", "-o", tuned / "demo.h"
    invoke("emit", tuned / "demo.npy", *header, "--cache", tuned / "cache.sqlite")
    flags = f"-I{tuned}", f"-I{includes[0]}", "-pthread", f"-Wl,-rpath,{Path(driver).parent}"
    gcc(ROOT / "examples/launch_header.c", *flags, driver, "-o", tuned / "multiply")
    a = np.load(tuned / "demo.npy")
    for n in (33, 50_000):
        b = np.random.default_rng(n).standard_normal((a.shape[1], n))
        c = np.frombuffer(subprocess.check_output([tuned / "multiply", str(n)], input=b.tobytes()))
        np.testing.assert_allclose(c.reshape(-1, n), a @ b, rtol=0, atol=1e-12)


def store_untimed(path, device, cubin=None, code_for=A, **options):
    """Store a scalar kernel as if it had won, which spares a search."""
    tuning = make_tuning(A, gpu=device.card.gpu, **options)
    problem, target = replace(tuning.problem, a=make_problem(code_for).a), device.card.target
    candidate = Planner(problem, target, ("scalar",)).first_choice(N)
    kernel = generate(problem, target, candidate)
    winner = Winner(1, N, kernel, cubin or device.assemble(kernel.ptx), N, 1e-6, 0.0)
    Store(path).save(replace(tuning, winners=(winner,)))
    return autoptx.open_cache(path).find(A, N, **options)


TORCH_TYPES = {
    "f64": ("float64", "float64"),
    "f32": ("float32", "float32"),
    "tf32": ("float32", "float32"),
    "f16": ("float16", "float16"),
    "bf16": ("bfloat16", "bfloat16"),
    "s8": ("int8", "int32"),
    "u8": ("uint8", "int32"),
}


@pytest.mark.parametrize(
    "options",
    [
        *({"dtype": dtype} for dtype in TORCH_TYPES),
        {"layout": "col", "beta": 1},
        {"batch": True},
        {"alpha": "runtime", "beta": "runtime"},
        {"b_rows": (4, 5)},
        {"c_rows": (5, 7)},
    ],
    ids=str,
)
def test_every_kind_of_kernel_is_captured_from_its_first_launch(path, device, options):
    torch = pytest.importorskip("torch")
    kernel = store_untimed(path, device, **options)
    batch, rng = (3,) * kernel.options["batch"], np.random.default_rng(0)
    host_b, host_c = (rng.integers(0, 3, (*batch, rows, N)) for rows in A.shape[::-1])

    def upload(values, kind, heights):
        parts = torch.tensor(values).to(getattr(torch, kind)).split(heights or 99, dim=-2)
        if kernel.options["layout"] == "col":
            return [part.mT.contiguous().cuda().mT for part in parts]
        return [part.contiguous().cuda() for part in parts]

    b_type, c_type = TORCH_TYPES[kernel.options["dtype"]]
    b = upload(host_b, b_type, list(kernel.options["b_rows"]))
    c = upload(host_c, c_type, list(kernel.options["c_rows"]))
    factors = {"alpha": 2, "beta": -3} if "alpha" in options else {}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(b, c, **factors)
    graph.replay()
    scales = kernel.options | factors
    expected = scales["alpha"] * A @ host_b + scales["beta"] * host_c
    np.testing.assert_array_equal(torch.cat([part.cpu().double() for part in c], -2), expected)


def test_numba_arrays_and_a_cubin_that_the_driver_refuses(path, device):
    cuda = pytest.importorskip("numba.cuda")
    for_no_gpu = bytearray(store_untimed(path, device).cubin)
    for_no_gpu[18:20] = b"\x3e\x00"  # the ELF machine, now x86-64
    kernel = store_untimed(path, device, cubin=bytes(for_no_gpu))
    host_b, stream = np.arange(9.0 * N).reshape(9, N), cuda.stream()
    b, c = cuda.to_device(host_b, stream=stream), cuda.device_array((12, N - 1), stream=stream)
    kernel(b[:, 1:], c, stream=stream)
    result = c.copy_to_host(stream=stream)
    stream.synchronize()
    np.testing.assert_array_equal(result, A @ host_b[:, 1:])


def test_autograd_is_never_silently_wrong(path, device):
    torch = pytest.importorskip("torch")
    kernel = store_untimed(path, device)
    b = torch.ones(9, N, dtype=torch.float64, device="cuda", requires_grad=True)
    c = torch.zeros(12, N, dtype=torch.float64, device="cuda")
    with pytest.raises(autoptx.UsageError, match="b requires grad"):
        kernel(b, c)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(b.detach(), torch.ones_like(b))
        with pytest.raises(autoptx.UsageError, match="b has a forward-mode tangent"):
            kernel(dual, c)

    loss = (b[0] * c).sum()  # its gradient needs c as it is now
    with torch.no_grad():
        kernel(b, c)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        kernel(b, made_here := torch.empty_like(c))
    for result in (c, made_here):
        np.testing.assert_array_equal(result.cpu(), A @ np.ones((9, N)))


def on_stream(tensor, handle):
    """The tensor's memory as an array that names a stream."""
    interface = tensor.__cuda_array_interface__ | {"version": 3, "stream": handle}
    return SimpleNamespace(__cuda_array_interface__=interface)


def test_the_stream_of_b_is_ordered_before_and_after_the_launch(path, device):
    torch = pytest.importorskip("torch")
    kernel = store_untimed(path, device)
    b, c = (torch.zeros(rows, N, dtype=torch.float64, device="cuda") for rows in (9, 12))
    of_b, of_c = torch.cuda.Stream(), torch.cuda.Stream()
    kernel(b, c)  # loading the code could itself wait for the GPU
    for value, delayed in enumerate([of_b, of_c, of_b], 1):
        torch.cuda.synchronize()
        with torch.cuda.stream(delayed):
            torch.cuda._sleep(100_000_000)
        with torch.cuda.stream(of_b):
            b.fill_(value)
            kernel(on_stream(b, of_b.cuda_stream), on_stream(c, of_c.cuda_stream))
            b.fill_(-1)
        torch.cuda.synchronize()
        np.testing.assert_array_equal(c.cpu(), A @ np.full((9, N), value))


@pytest.mark.parametrize("stream_of_b", ["legacy", "outside", "inside"])
def test_capture_survives_an_array_on_another_stream(path, device, stream_of_b):
    torch = pytest.importorskip("torch")
    kernel = store_untimed(path, device)
    b, c = (torch.zeros(rows, N, dtype=torch.float64, device="cuda") for rows in (9, 12))
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    named = on_stream(b, 1 if stream_of_b == "legacy" else side.cuda_stream)
    with torch.cuda.graph(graph):
        if stream_of_b == "inside":
            side.wait_stream(torch.cuda.current_stream())
        kernel(named, c)
        if stream_of_b == "inside":
            torch.cuda.current_stream().wait_stream(side)
    b.fill_(2)
    graph.replay()
    np.testing.assert_array_equal(c.cpu(), A @ np.full((9, N), 2))


def test_verify_runs_the_winners(path, device):
    store_untimed(path, device)
    assert "the 1 for this GPU match numpy" in invoke("cache", "verify", "--run", "--cache", path)
    store_untimed(path, device, code_for=A * (1 + 1e-9))
    assert "is wrong" in invoke("cache", "verify", "--run", "--cache", path, status=1)
