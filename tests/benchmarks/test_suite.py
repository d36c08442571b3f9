"""The suite from end to end, with the interpreter for a GPU and the cost model for a search."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("gimmik")

from autoptx import search
from autoptx.gpu import CudaError
from autoptx.gpu.device import Device
from autoptx.gpu.libraries import LibraryError
from autoptx.measure import cublas, cusparse
from benchmarks import gimmik_build, suite, worker
from benchmarks.cases import list_cases, parse_set
from tests.benchmarks.fake_driver import (
    CARD,
    COPY_BYTES_PER_SECOND,
    FakeCusparse,
    FakeDriver,
    store_first_choices,
)

A = np.array([[1.5, 0, -2], [0, 0.25, 3]])
N = 40
SURVEY = f"""matrix,dtype,n,beta,hard,gimmik_top3
a,float64,{N},0,1,ptx:cstream-v2/x128 ptx:bstream/x64
"""


class InThisProcess:
    """Stands in for both the pool of builders and the measuring process."""

    def __init__(self, *_):
        self.kill = self.close = self.join = self.terminate = lambda: None

    def call(self, function, *args, timeout):
        return function(*args)

    def apply_async(self, function, args):
        function(*args)
        return SimpleNamespace(wait=lambda _: None, ready=lambda: True, get=lambda: None)


def no_cublas():
    raise LibraryError("cuBLAS was not found")


@pytest.fixture
def fakes(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    (tmp_path / "survey.csv").write_text(SURVEY)
    driver = FakeDriver(monkeypatch, lambda ptx: 4e-4 if "gimmik" in ptx else 2e-4)
    device = Device()
    fakes = SimpleNamespace(driver=driver, cusparse=FakeCusparse(driver, 3e-4))
    monkeypatch.setattr(suite, "describe_gpu", lambda _: CARD)
    monkeypatch.setattr(search, "tune_jobs", store_first_choices)
    context = SimpleNamespace(Pool=InThisProcess)
    monkeypatch.setattr(suite, "multiprocessing", SimpleNamespace(get_context=lambda _: context))
    monkeypatch.setattr(worker, "Process", InThisProcess)
    monkeypatch.setattr(worker, "_open", lambda _: device)
    monkeypatch.setattr(gimmik_build, "_assemble", lambda ptx, _: ptx.encode())
    monkeypatch.setattr(cusparse, "_library", lambda: fakes.cusparse)
    monkeypatch.setattr(cublas, "_library", no_cublas)

    def run(*args, status=0):
        options = "--survey survey.csv --cache cache.sqlite --gimmik-cache built"
        result = CliRunner().invoke(suite.main, [*options.split(), *args], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]

    fakes.run = run
    return fakes


def test_case_is_measured_once(fakes):
    [record] = fakes.run("a.npy", "--set", f"f64,n={N}")
    assert record["hard"] is True
    assert record["autoptx_us"] == pytest.approx(200)
    assert record["autoptx_dependent_us"] == pytest.approx(100)
    assert record["floor_us"] == pytest.approx(1e6 * 5 * 8 * N / COPY_BYTES_PER_SECOND)
    times = {library: round(peer["us"]) for library, peer in record["peers"].items()}
    assert times == {"gimmik": 400, "cusparse": 300}
    assert record["left_out"] == {"cublas": "cuBLAS was not found"}
    first, second = fakes.run("a.npy", "--set", f"f64,n={N}", "--set", f"f16,col,n={N}")
    assert first == record
    assert (second["dtype"], second["layout"], second["peers"]) == ("f16", "col", {})


@pytest.mark.parametrize(
    ("seconds", "scale", "why"), [(1e-6, 1.001, "wrong answer"), (1.0, 1, "one launch took")]
)
def test_wrong_or_hopeless_peer_is_left_out(fakes, seconds, scale, why):
    fakes.cusparse = FakeCusparse(fakes.driver, seconds, scale)
    [record] = fakes.run("a.npy", "--set", f"f64,n={N}")
    assert list(record["peers"]) == ["gimmik"]
    assert record["left_out"]["cusparse"].startswith(why)


def test_case_is_tried_again_without_a_peer_that_faults(fakes, monkeypatch):
    def fault(*_):
        raise SystemError("as if the process had died")

    monkeypatch.setattr(fakes.cusparse, "cusparseSpMM", fault)
    [record] = fakes.run("a.npy", "--set", f"f64,n={N}")
    assert list(record["peers"]) == ["gimmik"]
    assert record["left_out"]["cusparse"] == "crashed or hung"


def test_failed_case_is_recorded_and_tried_again(fakes):
    def fault(ptx):
        raise CudaError("CUDA_ERROR_ILLEGAL_ADDRESS", 700)

    seconds, fakes.driver.seconds = fakes.driver.seconds, fault
    [record] = fakes.run("a.npy", "--set", f"f64,n={N}", status=1)
    assert "ILLEGAL_ADDRESS" in record["error"]
    fakes.driver.seconds = seconds
    assert "error" not in fakes.run("a.npy", "--set", f"f64,n={N}")[1]


def test_sum_is_compared_with_a_launch_for_each_term(fakes, monkeypatch):
    variants = gimmik_build.Product.variants
    monkeypatch.setattr(
        gimmik_build.Product,
        "variants",
        lambda self: (each for each in variants(self) if each[0] == "ptx:cstream-v2/x128"),
    )
    [record] = fakes.run("a.npy+a.npy", "--set", f"f64,n={N}")
    times = {library: round(peer["us"]) for library, peer in record["peers"].items()}
    assert (record["k"], times) == (6, {"gimmik": 800, "cusparse": 600})


def test_nothing_is_started_after_the_deadline(fakes):
    assert fakes.run("a.npy", "--set", f"f64,n={N}", "--deadline", "0") == []
    assert fakes.driver.clock == 0


def test_sets_choose_operators_and_sizes(fakes):
    sets = map(parse_set, ["f64", "f32,beta=1,odd", "f16,only=b*|c", "bf16,listed"])
    cases = list_cases(["a.npy"], sets, {})
    assert [(case.n, case.align) for case in cases] == [(13421568, 16), (26843392, 4)]
    result = CliRunner().invoke(suite.main, ["a.npy", "--set", "f64,fast"])
    assert (result.exit_code, "'fast'" in result.output) == (2, True)


def test_dense_variant_builds_with_its_tensor_map(tmp_path, ptxas):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((16, 12)))
    [case] = list_cases([str(tmp_path / "a.npy")], [parse_set("n=4096")], {})
    [recipes] = gimmik_build.list_recipes(case, "sm_90", tmp_path)
    recipe = next(recipe for recipe in recipes if "stride-ws" in recipe.variant)
    gimmik_build.build(recipe)
    launch, cubin = recipe.load()
    assert cubin.startswith(b"\x7fELF")
    assert launch["args"] == ["b_desc", "c"]
    assert launch["maps"]["b_desc"]["global_stride"] == [4096 * 8]


@pytest.mark.gpu
def test_every_peer_is_right_on_hardware(tmp_path, device):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((16, 12)))
    options = f"--cache {tmp_path}/cache --gimmik-cache {tmp_path} --out {tmp_path}/out"
    result = CliRunner().invoke(suite.main, f"{tmp_path}/a.npy --set n=4096 {options}")
    assert result.exit_code == 0, result.output
    record = json.loads((tmp_path / "out").read_text())
    assert {"gimmik", "cublas"} <= set(record["peers"])
    assert all(why.startswith("one launch took") for why in record["left_out"].values())
