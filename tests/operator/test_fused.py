"""`fuse` on CuPy's arrays, for which NumPy's stand in on the interpreter."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from autoptx import AutoptxError, Miss, Operator, UsageError, fuse, open_cache
from autoptx.arrays.fused import calls
from autoptx.problem.function import Function
from autoptx.problem.function_file import load_function
from autoptx.search import forms
from tests.operator import test_operator
from tests.operator.conftest import CAPTURED_STREAM, A, whole_numbers
from tests.operator.test_operator import on_interpreter, same

U, G = whole_numbers(3, 8), whole_numbers(2, 5, 8)
operator_cp = test_operator.cp


@pytest.fixture
def cp(operator_cp, machine):
    if not machine.is_real:
        for name in ("broadcast_to", "full", "moveaxis", "stack"):
            function = getattr(np, name)
            setattr(operator_cp, name, lambda *args, f=function: f(*args).view(operator_cp.ndarray))
    return operator_cp


def step(u, g, dt=1):
    return u + dt * (A.T @ (g[0] * (A @ u) + g[1]))


def two(u, g):
    return g * (A @ u), u.sum(0)


def slow_if_whole(problem):
    return 1.0 if isinstance(problem, Function) and len(problem.products) > 1 else 1e-6


def test_one_launch_serves_every_n_and_number(cp, machine):
    fused, u, g = fuse(step), cp.asarray(U), cp.asarray(G)
    same(fused(u, g, 2), step(U, G, 2))
    same(fused(dt=-0.5, g=g[..., 1:], u=u[:, 1:]), step(U, G, -0.5)[:, 1:])
    assert fused(u[:, :0], g[..., :0], 2).shape == (3, 0)
    assert len(machine.tuned) == 1 and (machine.is_real or len(machine.launches) == 2)
    text = fused.explain(u, g, 2)
    assert "fused, as 1 kernel" in text and "128 bytes a column" in text
    assert "was not tuned, as its bytes and launches need at least" in text


def test_arrays_are_taken_as_they_lie(cp):
    fused, u, g = fuse(two), cp.asarray(U.T.copy()).T, cp.asarray(G.T.copy()).T
    results = fused(u, g)
    for result, wanted in zip(results, two(U, G), strict=True):
        same(result, wanted)
    assert results[0].strides == (40, 8, 80) and "copied" not in fused.explain(u, g)


def test_columns_first(cp):
    def layer(x):
        return np.maximum(x @ A.T - A[:, 0], 0)

    result = fuse(columns=0)(layer)(cp.asarray(U.T.copy()))
    same(result, layer(U.T))
    assert result.flags.c_contiguous


def test_what_no_kernel_takes_is_copied(cp):
    fused, out = fuse(step), cp.asarray(np.zeros((3, 16)))[:, ::2]
    arrays = cp.asarray(U)[::-1], cp.asarray(G)[..., :1], cp.asarray(np.float32(2))
    wanted = step(U[::-1], G[..., :1], 2)
    assert fused(*arrays, out=out) is out and fused.explain(*arrays, out=out).count("copied") == 4
    same(out, wanted)
    bound = fused.bind(*arrays, out=out)
    arrays[2][...] = 3
    bound()
    same(out, step(U[::-1], G[..., :1], 3))


@pytest.mark.parametrize("seconds", [lambda _: 1e-6, slow_if_whole], ids=["fused", "cut"])
def test_out_may_be_exactly_an_argument(cp, machine, seconds):
    machine.seconds = seconds
    fused, u, g = fuse(step), cp.asarray(U), cp.asarray(G)
    fused(u, g, 2, out=u)
    fused.bind(u, g, dt=2, out=u)()
    same(u, step(step(U, G, 2), G, 2))
    assert machine.tuned[0].problem.overwrites == ((0, 0),)


def test_other_overlaps_and_wrong_outs_are_refused(cp, machine):
    fused, g, block = fuse(step), cp.asarray(G), cp.asarray(whole_numbers(3, 16))
    u, outs = block[:, :8], (cp.asarray(G), cp.asarray(U[0]))
    fused(u, g, out=block[:, 8:])
    mistakes = {
        "argument 1 and out share memory": lambda: fused(u, g, out=block[:, 1:9]),
        "argument 2 and out share memory": lambda: fused.bind(u, g, out=g[0, :3]),
        r"out\[0\] and out\[1\] share": lambda: fuse(two)(u, g, out=(outs[0], outs[0][0, 0])),
        r"2 result\(s\), but out has 1": lambda: fuse(two)(u, g, out=outs[0]),
        r"shape \(3, 16\), but the result": lambda: fused(u, g, out=block),
        "out is float32": lambda: fused(u, g, out=u.astype("f4")),
        "out is a numpy": lambda: fused(u, g, out=U),
        "cupy and numpy": lambda: fused(u, G),
    }
    for cause, call in mistakes.items():
        with pytest.raises(UsageError, match=cause):
            call()
    assert len(machine.tuned) == 1


def test_the_fastest_form_wins_and_the_cache_remembers(cp, machine):
    machine.seconds = lambda x: 1.0 if isinstance(x, Function) and x.products else 1e-6
    fused, u, g = fuse(step, budget=9), cp.asarray(U), cp.asarray(G)
    same(fused(u, g, 2), step(U, G, 2))
    text = fused.explain(u, g, 2)
    assert "unfused, as 4 kernels" in text and text.count("is slower") == 2
    assert {job.budget_seconds for job in machine.tuned} == {9}
    function, machine.tuned = machine.tuned[0].problem, None
    same(fuse(step, on_miss="raise")(u, g, 3), step(U, G, 3))
    form, kernels = forms.fastest_form(function, open_cache(), 8, gpu=machine.card.gpu)
    assert (form.name, len(kernels)) == ("unfused", 4)


def test_a_graph_that_does_not_fit_is_cut(cp, monkeypatch):
    def why_no_kernel(planner):
        return "it is too large" * (len(planner._problem.products) > 1)

    monkeypatch.setattr(forms, "_why_no_kernel", why_no_kernel)
    fused, u, g = fuse(step), cp.asarray(U.T.copy()).T, cp.asarray(G)
    same(fused(u, g, 2), step(U, G, 2))
    text = fused.explain(u, g, 2)
    assert "cut, as 2 kernels" in text and "does not fit: it is too large" in text


@on_interpreter
def test_products_that_are_already_tuned_do_not_prevent_fusing(cp, machine):
    Operator(A.T) @ (Operator(A) @ (u := cp.asarray(U)))
    same(fuse(lambda u: A.T @ (A @ u))(u), A.T @ (A @ U))
    assert isinstance(machine.tuned[-1].problem, Function)


@on_interpreter
def test_the_library_serves_if_every_search_fails(cp, machine):
    def fail(problem):
        raise AutoptxError("no inputs were found")

    machine.seconds, fused = fail, fuse(lambda u: 2 * u)
    with pytest.warns(RuntimeWarning, match="no inputs were found"):
        same(fused(cp.asarray(U)), 2 * U)
    assert "could not be tuned" in fused.explain(cp.asarray(U)) and len(machine.tuned) == 1


@on_interpreter
def test_misses(cp, machine, tmp_path):
    def double(u):
        return 2 * u

    wide, spool = cp.asarray(whole_numbers(3, 40)), tmp_path / "spool"
    with pytest.raises(Miss, match="autoptx tune"):
        fuse(double, on_miss="raise", spool=spool)(wide)
    fuse(double).save(tmp_path / "saved.npz", wide.get())
    (recorded,) = spool.glob("*.npz")
    assert load_function(recorded).hash == load_function(tmp_path / "saved.npz").hash
    same(fuse(double, n="2..4")(wide[:, :8]), 2 * wide.get()[:, :8])
    assert [job.ranges for job in machine.tuned] == [((2, 4), (8, 8))]
    for on_miss, launches in (("library", 1), ("nearest", 2)):
        same(fuse(double, on_miss=on_miss)(wide), 2 * wide.get())
        assert (len(machine.launches), len(machine.tuned)) == (launches, 1)


@on_interpreter
def test_nothing_is_tuned_or_freed_in_a_capture(cp, machine, monkeypatch):
    monkeypatch.setattr(calls, "_captured", [])
    fused, u, g = fuse(step), cp.asarray(U), cp.asarray(G)
    machine.stream, machine.seconds = CAPTURED_STREAM, slow_if_whole
    with pytest.raises(Miss, match="call the function once before"):
        fused(u, g)
    machine.stream = 0
    fused(u[:, :2], g[..., :2])
    machine.stream, machine.tuned = CAPTURED_STREAM, None
    same(fused(u, g), step(U, G))
    assert machine.launches[-1].stream == CAPTURED_STREAM and len(calls._captured) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("machine", ["hardware"], indirect=True)
@pytest.mark.parametrize("seconds", [lambda _: 1e-6, slow_if_whole], ids=["fused", "cut"])
def test_a_cuda_graph_replays_calls(cp, machine, seconds):
    machine.seconds = seconds
    fused, u, g, v = fuse(step), cp.asarray(U), cp.asarray(G), cp.asarray(0 * U)
    bound = fused.bind(u, g, 2, out=v)
    with cp.cuda.Stream(non_blocking=False) as stream:
        stream.begin_capture()
        bound()
        w = fused(v, g, 3)
        graph = stream.end_capture()
        u += 1
        graph.launch()
        same(w, step(step(U + 1, G, 2), G, 3))


@on_interpreter
def test_threads_share_one_search(cp, machine):
    fused, u = fuse(lambda u, x: x * u), cp.asarray(U)
    with ThreadPoolExecutor(4) as pool:
        for number, result in enumerate(pool.map(lambda x: fused(u, x), range(8))):
            same(result, number * U)
    assert len(machine.tuned) == 1
