"""The runner from end to end: a real search, with the interpreter for a GPU."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("gimmik")

from autoptx import search
from autoptx.gpu import CudaError
from autoptx.gpu.device import Device
from autoptx.measure import cublas, cusparse, timing
from autoptx.search.workers import machine
from autoptx.search.workers.process import forget_results
from benchmarks import cases, measure, run, sets, worker
from benchmarks.__main__ import main
from benchmarks.cases import Product, Source, SuiteCase
from benchmarks.matrices.dense import random_matrix
from benchmarks.peers import cusparselt, gimmik_build
from tests.benchmarks.fake_driver import (
    CARD,
    COPY_BYTES_PER_SECOND,
    FakeCublas,
    FakeCusparse,
    FakeCusparselt,
    FakeDriver,
)
from tests.search.interpreted import PARTS

A = Source("a", lambda: np.diag([1.5, -2, 0.25, 3, 1, 7]))
HALF_FULL = Source("half", partial(random_matrix, "3x8", "2:4"))
N = 40
CASES = [
    SuiteCase("plain", Product((A,)), N),
    SuiteCase("sums", Product((A, A)), N),
    SuiteCase("batches", Product((A,), batch=True), N),
    SuiteCase("2:4", Product((HALF_FULL,), "f16"), 1),
    SuiteCase("2:4", Product((HALF_FULL,), "f16")),
]
PLAIN = f"a f64 row {N}"
SURVEY = f"""matrix,dtype,n,beta,hard,gimmik_top3
a,float64,{N},0,1,ptx:cstream-v2/x128 ptx:bstream/x64
"""


class InThisProcess:
    def __init__(self, role):
        self.kill = self.close = self.join = forget_results

    def call(self, function, *args, timeout):
        return function(*args)


@pytest.fixture
def fakes(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "survey.csv").write_text(SURVEY)
    driver = FakeDriver(monkeypatch, lambda ptx: 4e-4 if "gimmik" in ptx else 2e-4)
    device, structured = Device(), FakeCusparselt(driver, 1e-4)
    fakes = SimpleNamespace(driver=driver, cusparse=FakeCusparse(driver, 3e-4))
    variants = gimmik_build.Inputs.variants

    def two_variants(inputs):
        return (each for each in variants(inputs) if each[0] in SURVEY.replace(",", " ").split())

    for home, name, value in (
        (run, "describe_gpu", lambda _: CARD),
        (run, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1)),
        (machine, "usable_cores", lambda: 1),
        (search, "tune_jobs", partial(search.tune_jobs, parts=PARTS)),
        (cases, "STREAMING_BYTES", 256 * 2 * 11),
        (worker, "Process", InThisProcess),
        (worker, "_open", lambda _: device),
        (measure, "warm_up", lambda *_: None),
        (measure, "copy_rate", lambda _: COPY_BYTES_PER_SECOND),
        (gimmik_build, "_assemble", lambda ptx, _: ptx.encode()),
        (gimmik_build.Inputs, "variants", two_variants),
        (cusparse, "_library", lambda: fakes.cusparse),
        (cusparselt, "_library", lambda: structured),
        (cublas, "_library", lambda: FakeCublas(driver, 5e-4)),
    ):
        monkeypatch.setattr(home, name, value)
    monkeypatch.setitem(sets.SETS, "pyfr", lambda _: CASES)

    def invoke(*patterns, status=0):
        words = ["run", "pyfr", "--survey=survey.csv", "--gimmik-cache=built"]
        result = CliRunner().invoke(main, words + [f"--only={each}" for each in patterns])
        assert result.exit_code == status, result.output
        fakes.output = result.output
        return [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]

    fakes.run = invoke
    return fakes


def peer_times(record):
    return {library: round(peer["us"]) for library, peer in record["peers"].items()}


@pytest.mark.slow
def test_a_case_is_measured_once(fakes):
    [record] = fakes.run(PLAIN)
    assert record["hard"] is True
    assert record["autoptx_us"] == pytest.approx(200)
    assert record["autoptx_dependent_us"] == pytest.approx(100)
    assert record["floor_us"] == pytest.approx(1e6 * 12 * 8 * N / COPY_BYTES_PER_SECOND)
    assert record["trials_us"] == {record["candidate"]: 200}
    assert peer_times(record) == {"GiMMiK": 400, "cuSPARSE": 300, "cuBLAS": 500}
    assert "| plain | 1 | 1.500x | 1.500x |" in fakes.output
    assert fakes.run(PLAIN) == [record]


def test_a_wrong_peer_is_left_out(fakes):
    fakes.cusparse = FakeCusparse(fakes.driver, 1e-6, scale=1.001)
    [record] = fakes.run(PLAIN)
    assert set(record["peers"]) == {"GiMMiK", "cuBLAS"}
    assert "outside the bound" in record["left_out"]["cuSPARSE"]
    assert "| cuSPARSE | 1 | the result of cuSPARSE is outside the bound |" in fakes.output


@pytest.mark.slow
def test_a_case_is_tried_again_without_a_peer_that_faults(fakes, monkeypatch):
    def fault(*_):
        raise SystemError("as if the process had died")

    monkeypatch.setattr(fakes.cusparse, "cusparseSpMM", fault)
    [record] = fakes.run(PLAIN)
    assert set(record["peers"]) == {"GiMMiK", "cuBLAS"}
    assert record["left_out"]["cuSPARSE"] == "crashed or hung"


@pytest.mark.slow
def test_a_failed_case_is_recorded_and_tried_again(fakes):
    def fault(ptx):
        raise CudaError("CUDA_ERROR_ILLEGAL_ADDRESS", 700)

    seconds, fakes.driver.seconds = fakes.driver.seconds, fault
    [record] = fakes.run(PLAIN, status=1)
    assert "ILLEGAL_ADDRESS" in record["error"] and "0 of 1 cases" in fakes.output
    fakes.driver.seconds = seconds
    assert "error" not in fakes.run(PLAIN)[1]


@pytest.mark.slow
def test_peers_take_a_launch_for_each_term_of_a_sum_or_item_of_a_batch(fakes):
    fused, batch = fakes.run("a+a *", "* batch *")
    assert fused["k"] == 12
    assert peer_times(fused) == {"GiMMiK": 800, "cuSPARSE": 600, "cuBLAS": 1000}
    assert peer_times(batch)["GiMMiK"] == 1200
    assert batch["floor_us"] == pytest.approx(3e6 * 12 * 8 * N / COPY_BYTES_PER_SECOND)


@pytest.mark.slow
def test_cusparselt_is_a_peer_where_it_takes_the_case(fakes, monkeypatch):
    monkeypatch.setattr(timing, "_PROBE_COLUMNS", 8)  # a launch on so few would spoil its plan
    vector, streaming = fakes.run("half *")
    assert peer_times(vector) == {"cuBLAS": 500} and "cuSPARSELt" in vector["left_out"]
    assert (streaming["n"], peer_times(streaming)["cuSPARSELt"]) == (256, 100)
    assert "| half f16 row streaming | 0.500x | 200.00 | 100.00 | cuSPARSELt |" in fakes.output


def test_a_dense_variant_of_gimmik_builds_with_its_tensor_map(tmp_path, ptxas):
    case = SuiteCase("", Product((Source("", partial(random_matrix, "16x12", "f64")),)), 4096)
    [recipes] = gimmik_build.list_recipes(case, None, "sm_90", tmp_path)
    recipe = next(recipe for recipe in recipes if "stride-ws" in recipe.variant)
    gimmik_build.build(recipe)
    launch, cubin = recipe.load()
    assert cubin.startswith(b"\x7fELF")
    assert launch["args"] == ["b_desc", "c"]
    assert launch["maps"]["b_desc"]["global_stride"] == [4096 * 8]


@pytest.mark.gpu
def test_every_peer_is_right_on_hardware(tmp_path, device):
    np.save(tmp_path / "p3-a.npy", random_matrix("16x12", "f64"))
    options = f"--only *batch* --only *row?256 --gimmik-cache {tmp_path} --out {tmp_path}/out"
    result = CliRunner().invoke(main, f"run pyfr {tmp_path}/p3-a.npy {options}")
    assert result.exit_code == 0, result.output
    records = list(map(json.loads, (tmp_path / "out").read_text().splitlines()))
    assert [(set(r["peers"]), r["left_out"]) for r in records] == [({"GiMMiK", "cuBLAS"}, {})] * 2
