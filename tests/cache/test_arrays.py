"""`kernel(b, c)` on arrays that only describe themselves, and against the mock driver."""

import ctypes
import os
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from autoptx import RequestError, UsageError, open_cache
from autoptx.arrays.libraries import library_of
from tests.cache.samples import H100, MAX_N, A, bits, events, run_python, save

B, C, OTHER_DEVICE = 1 << 40, (1 << 40) + (1 << 39), 1 << 40
WHOLE = (100 * A).round()


def array(address, *shape, kind="<f8", strides=None, **more):
    """`strides` are in bytes."""
    interface = {"data": (address, False), "shape": shape, "typestr": kind, "strides": strides}
    return SimpleNamespace(__cuda_array_interface__=interface | more)


def kernel_for(path, name="only", cubin=None, **options):
    save(path, WHOLE, {name: (1, 9)}, cubin=cubin, **options)
    return open_cache(path).find(WHOLE, 1, gpu=H100, **options)


BATCH, SUM, RUNTIME = {"batch": True}, {"b_rows": (1, 3)}, {"alpha": "runtime"}


@pytest.mark.parametrize(
    ("options", "call", "cause"),
    [
        ({}, {"b": A}, "b is not on a GPU"),
        ({}, {"b": array(B, 4, 5, kind="<f4")}, "b holds f32, but this kernel needs f64"),
        ({}, {"b": array(B, 5, 4)}, r"b has shape \(5, 4\), but this kernel needs \(4, n\)"),
        ({}, {"c": array(C, 6)}, "c has shape"),
        ({}, {"c": array(C, 6, 7)}, "b has 5 columns, but c has 7"),
        ({}, {"b": array(B, 4, 5, strides=(8, 32))}, "row-major"),
        ({}, {"b": array(B, 4, 5, strides=(80, 16))}, "row-major"),
        ({}, {"c": array(C, 6, 5, strides=(0, 8))}, "row-major"),
        ({}, {"c": array(C, 6, 5, strides=(-40, 8))}, "row-major"),
        ({}, {"c": array(C, 6, 5, strides=(44, 8))}, "not whole elements"),
        ({}, {"c": array(C + 4, 6, 5)}, "not aligned"),
        ({}, {"c": array(C, 6, 5, data=(C, True))}, "read-only"),
        ({}, {"c": array(B + 152, 6, 5)}, "b and c share memory"),
        ({}, {"b": array(B, 4, MAX_N + 1), "c": array(C, 6, MAX_N + 1)}, f"0 to {MAX_N}"),
        ({}, {"beta": 1}, "beta = 0.0 built in"),
        ({}, {"stream": "default"}, "stream must be"),
        ({"layout": "col"}, {}, "column-major"),
        (RUNTIME, {}, "pass alpha="),
        (SUM, {}, "b as 2 array.* 1 and 3 rows, but got 1"),
        (SUM, {"b": [array(B, 1, 5), array(B, 3, 4)]}, "but b2 has 4"),
        (BATCH, {}, r"needs \(count, 4, n\)"),
        (BATCH, {"b": array(B, 2, 4, 5), "c": array(C, 3, 6, 5)}, "batch of 2, but c of 3"),
        (BATCH, {"b": array(B, 65536, 4, 5), "c": array(C, 65536, 6, 5)}, "0 to 65535"),
        (BATCH, {"b": array(B, 2, 4, 5), "c": array(C, 2, 6, 5, strides=(0, 40, 8))}, "overlap"),
        (
            {"dtype": "s8", **RUNTIME},
            {"b": array(B, 4, 5, kind="|i1"), "c": array(C, 6, 5, kind="<i4"), "alpha": 0.5},
            "whole number",
        ),
    ],
)
def test_arrays_that_do_not_fit_are_refused(path, options, call, cause):
    kernel = kernel_for(path, **options)
    with pytest.raises((UsageError, RequestError), match=cause):
        kernel(**{"b": array(B, 4, 5), "c": array(C, 6, 5)} | call)


@pytest.mark.parametrize("kind", [np.dtype(ml_dtypes.bfloat16).str, "|V2", "<u2"])
def test_bf16_has_three_spellings(path, kind):
    kernel = kernel_for(path, dtype=ml_dtypes.bfloat16)
    kernel(array(B, 4, 0, kind=kind), array(C, 6, 0, kind=kind))
    with pytest.raises(UsageError, match="c holds f16, but this kernel needs bf16"):
        kernel(array(B, 4, 0, kind=kind), array(C, 6, 0, kind="<f2"))


class Tensor(SimpleNamespace):
    """The parts of a PyTorch tensor that a launch looks at."""

    is_cuda, device, dtype = True, 0, "torch.bfloat16"
    requires_grad, tangent, version = False, None, 0

    def data_ptr(self):
        return self.address

    def stride(self):
        return 8, 1

    def get_device(self):
        return 0

    def is_conj(self):
        return False

    is_neg = is_conj


def fake_torch(grad_mode=True):
    """Modules for `sys.modules`. The current stream is 17."""

    def increment_version(tensor):
        tensor.version += 1

    library_of.cache_clear()
    forward_ad = SimpleNamespace(_current_level=0, unpack_dual=lambda t: (t, t.tangent))
    graph = SimpleNamespace(increment_version=increment_version)
    torch = SimpleNamespace(
        Tensor=Tensor,
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda device: 17),
        is_grad_enabled=lambda: grad_mode,
        autograd=SimpleNamespace(graph=graph, forward_ad=forward_ad),
    )
    return {"torch": torch}


@pytest.mark.parametrize("name", ["b", "b2", "c", "c2"])
@pytest.mark.parametrize(
    ("state", "cause"),
    [({"requires_grad": True}, "requires grad"), ({"tangent": 1}, "has a forward-mode tangent")],
)
def test_a_tensor_that_autograd_follows_is_refused(path, monkeypatch, name, state, cause):
    for module, fake in fake_torch().items():
        monkeypatch.setitem(sys.modules, module, fake)
    rows = {"b": 1, "b2": 3, "c": 2, "c2": 4}
    given = {key: Tensor(address=B + 1024 * m, shape=(m, 5)) for key, m in rows.items()}
    vars(given[name]).update(state)
    kernel = kernel_for(path, dtype="bf16", b_rows=(1, 3), c_rows=(2, 4))
    with pytest.raises(UsageError, match=f"^{name} {cause}.*wrong gradients"):
        kernel([given["b"], given["b2"]], [given["c"], given["c2"]])


def launch_many_ways(path):
    """Runs in a process whose driver is the mock."""
    from autoptx.gpu.driver import CudaError, check, cuda

    kept = []

    def launch(options, b, c, **call):
        kept.append(kernel := kernel_for(path, **options))
        os.environ["MOCK_ARGUMENTS"] = str(len(kernel.args))
        kernel(b, c, **call)

    b, c = array(B, 4, 5), array(C, 6, 5)
    launch({}, array(0, 4, 0), array(0, 6, 0))
    launch({}, b, array(C, 6, 5, stream=7))
    assert not int(check(cuda.cuCtxGetCurrent()))
    check(cuda.cuCtxSetCurrent(0x200))  # the caller's own, on device 0
    launch({}, array(B + OTHER_DEVICE, 4, 5), array(C + OTHER_DEVICE, 6, 5))
    with pytest.raises(UsageError, match="different devices"):
        launch({}, b, array(C + OTHER_DEVICE, 6, 5))
    for stream in (
        11,
        SimpleNamespace(ptr=12),
        SimpleNamespace(cuda_stream=13),
        SimpleNamespace(handle=ctypes.c_void_p(14)),
        SimpleNamespace(__cuda_stream__=lambda: (0, 15)),
        cuda.CUstream(16),
    ):
        launch({}, b, c, stream=stream)

    side_by_side = {"strides": (80, 8)}
    launch({}, array(B, 4, 5, **side_by_side), array(B + 40, 6, 5, **side_by_side))
    launch({"layout": "col"}, array(B, 4, 5, strides=(8, 56)), array(C, 6, 5, strides=(8, 48)))
    launch(BATCH, array(B, 3, 4, 5, strides=(0, 40, 8)), array(C, 3, 6, 5))
    launch(SUM | {"c_rows": (2, 4)}, [array(B, 1, 5), array(B + 64, 3, 5)],
           [array(C, 2, 5), array(C + 800, 4, 5, strides=(72, 8))])  # fmt: skip
    factors = {"dtype": "u8", "alpha": "runtime", "beta": "runtime"}
    launch(factors, array(B, 4, 5, kind="|u1"), array(C, 6, 5, kind="<i4"), alpha=2, beta=-1)
    sys.modules |= fake_torch(grad_mode=False)
    read = Tensor(address=B, shape=(4, 5), requires_grad=True)
    written = Tensor(address=C, shape=(6, 5))
    launch({"dtype": "bf16"}, read, written)
    assert (read.version, written.version) == (0, 1)

    launch({"name": "old", "cubin": b"refused\0"}, b, c)
    with pytest.raises(CudaError, match="refused both the cubin and the PTX"):
        launch({"name": "refused"}, b, c)


def launch_spilling_kernels(path):
    from autoptx.gpu import CudaError

    b, c = array(B, 4, 5), array(C, 6, 5)
    kernel_for(path, "spills")(b, c)  # the search verified this cubin
    with pytest.raises(CudaError, match=r"compiled its PTX with spills.*tune again here"):
        kernel_for(path, "spills", cubin=b"refused\0")(b, c)


def test_ptx_that_the_driver_compiles_with_spills_is_not_launched(path, mocked_environment):
    script = f"import sys, {__name__} as tests; tests.launch_spilling_kernels(sys.argv[1])"
    printed = events(run_python(script, path, env=mocked_environment))
    assert [event["launch"] for event in printed if "launch" in event] == ["cubin spills"]
    assert {"unload": "ptx spills"} in printed


def test_launches_reach_the_driver_in_the_callers_context_and_stream(path, mocked_environment):
    script = f"import sys, {__name__} as tests; tests.launch_many_ways(sys.argv[1])"
    printed = events(run_python(script, path, env=mocked_environment))
    loads = [event["load"] for event in printed if "load" in event]
    assert loads == ["cubin only"] * 3 + ["ptx old"]  # once in each context
    launches = [event for event in printed if "launch" in event]
    assert [one["context"] for one in launches] == [0x100, 0x101] + [0x200] * 13
    assert [one["stream"] for one in launches] == [7, 0, *range(11, 17), 0, 0, 0, 0, 0, 17, 0]
    assert {(one["shared"], one["capture_mode"], *one["block"]) for one in launches} == {
        (65536, 0, 128, 2, 1)
    }
    assert launches[10]["grid"] == [2, 3, 1]
    assert [one["args"] for one in launches[7:14]] == [
        [B, C, 5, 5, 5],
        [B, B + 40, 5, 10, 10],
        [B, C, 5, 7, 6],
        [B, C, 5, 5, 5, 0, 30],
        [B, C, 5, 5, 5, B + 64, 5, C + 800, 9],
        [B, C, 5, 5, 5, bits(2), bits(-1)],
        [B, C, 5, 8, 8],
    ]


def launch_again(path):
    """Runs in a process whose driver is the mock."""
    from autoptx.arrays.launcher import ArrayLauncher
    from autoptx.arrays.prepared import CallableKernel, PreparedCall
    from autoptx.gpu.driver import check, cuda

    sys.modules |= fake_torch()
    kernel = kernel_for(path, dtype="bf16", **RUNTIME)
    os.environ["MOCK_ARGUMENTS"] = "6"
    b, c = Tensor(address=B, shape=(4, 8)), Tensor(address=C, shape=(6, 8))
    kernel(b, c, alpha=1)
    call = PreparedCall(CallableKernel(kernel), 0, (8, 8, 8), 1, None)
    bound = call.bind(B, C + 2, lambda: 9, (0.5,))
    ArrayLauncher._describe = None  # from here on, nothing is worked out again
    for context in (0, 0x100, 0x200, 0x101):
        check(cuda.cuCtxSetCurrent(context))
        c.address += 64
        kernel(b, c, alpha=context)
    bound()
    assert c.version == 5
    for c.address, cause in ((C + 1, "not aligned"), (B + 62, "share"), (B - 94, "share")):
        with pytest.raises(UsageError, match=cause):
            kernel(b, c, alpha=1)


def test_a_later_launch_checks_only_addresses_and_follows_the_context(path, mocked_environment):
    script = f"import sys, {__name__} as tests; tests.launch_again(sys.argv[1])"
    printed = events(run_python(script, path, env=mocked_environment))
    assert [(e["context"], e["stream"], *e["args"]) for e in printed if "launch" in e] == [
        (0x100, 17, B, C, 8, 8, 8, bits(1)),
        (0x100, 17, B, C + 64, 8, 8, 8, bits(0)),
        (0x100, 17, B, C + 128, 8, 8, 8, bits(0x100)),
        (0x200, 17, B, C + 192, 8, 8, 8, bits(0x200)),
        (0x100, 17, B, C + 256, 8, 8, 8, bits(0x101)),
        (0x100, 9, B, C + 2, 8, 8, 8, bits(0.5)),
    ]


# The streams of b, b2, c and the call, and then what happens: "x<y" is x waiting for y, and a
# number is the launch. The mock is capturing 100 and 101, and has 200 in another context.
STREAM_CASES = [
    ((None, None, None, None), "0"),
    ((7, 7, 7, None), "7"),
    ((7, 7, 7, 7), "7"),
    ((7, None, None, None), "7"),
    ((1, 1, 1, 0), "0"),
    ((7, 7, 9, None), "9<7 9 7<9"),
    ((7, 8, 9, None), "9<7 9<8 9 7<9 8<9"),
    ((None, 7, 9, 5), "5<9 5<7 5 9<5 7<5"),
    ((1, None, 2, None), "2<1 2 1<2"),
    ((0, None, 9, None), "9<1 9 1<9"),
    ((200, None, 9, None), "host<200 9 200<9"),
    ((1, 7, 1, 100), "100"),
    ((100, None, 1, None), "100"),
    ((101, 7, 100, None), "100<101 100 101<100"),
    ((100, None, 100, 5), "5<100 5 100<5"),
]


def launch_on_streams(path):
    """Runs in a process whose driver is the mock."""
    kernel = kernel_for(path, **SUM)
    for (b, b2, c, stream), _ in STREAM_CASES:
        inputs = [array(B, 1, 5, stream=b), array(B + 64, 3, 5, stream=b2)]
        kernel(inputs, array(C, 6, 5, stream=c), stream)
        print("next", flush=True)


def test_a_launch_is_ordered_with_the_stream_of_every_array(path, mocked_environment):
    def describe(event):
        return str(event["stream"]) + (f"<{event['waits_for']}" if "waits_for" in event else "")

    script = f"import sys, {__name__} as tests; tests.launch_on_streams(sys.argv[1])"
    calls = run_python(script, path, env=mocked_environment).split("next\n")[:-1]
    happened = [" ".join(describe(e) for e in events(call) if "stream" in e) for call in calls]
    assert happened == [expected for _, expected in STREAM_CASES]
