"""`autoptx.torch.Linear`, beside the layer that it replaces."""

import copy
import io

import pytest

import autoptx
from autoptx import MatrixError, UsageError
from autoptx.problem.product import Problem
from autoptx.problem.results import Baseline
from tests.cache.samples import run_python
from tests.operator.conftest import A, require, whole_numbers

require("torch")

import torch  # noqa: E402

from tests.operator.test_torch import compiled, put  # noqa: E402, F401


@pytest.fixture
def plain(put):  # noqa: F811
    layer = torch.nn.Linear(3, 5)
    layer.load_state_dict({"weight": put(A).float(), "bias": put(A[:, 0]).float()}, assign=True)
    return layer


@pytest.fixture
def layer(plain):
    return autoptx.torch.Linear.from_linear(plain)


@pytest.fixture
def x(put):  # noqa: F811
    return put(whole_numbers(2, 4, 3)).float()


def equal(tensor, wanted):
    torch.testing.assert_close(tensor, wanted, rtol=0, atol=0)


def test_it_is_a_frozen_copy(layer, plain, x):
    equal(layer(x.requires_grad_()), wanted := plain(x))
    equal(*(torch.autograd.grad(each(x).square().sum(), x) for each in (layer, plain)))
    equal(*(torch.func.grad(lambda x, f=each: f(x).sum())(x) for each in (layer, plain)))
    equal(layer.state_dict(), plain.state_dict())
    assert repr(layer) == repr(plain) and not any(p.requires_grad for p in layer.parameters())
    plain.reset_parameters()
    equal(layer(x), wanted)
    equal(autoptx.torch.Linear(layer.weight)(x), wanted - layer.bias)


def test_one_kernel_adds_the_bias_and_follows_it(layer, plain, x, machine):
    for _ in range(2):
        equal(layer(x), plain(x))
        equal(layer(x[0, 0]), plain(x[0, 0]))
        assert "row_values" in {node.kind for node in machine.tuned[-1].problem.nodes}
        with torch.no_grad():
            plain.bias.mul_(2)
            layer.bias.mul_(2)
    assert machine.is_real or len(machine.launches) == 4
    lent = torch.func.functional_call(layer, {"bias": 0 * layer.bias}, x)
    equal(lent, plain(x) - plain.bias)
    equal(autoptx.torch.Linear(layer.weight, -layer.bias, on_miss="raise")(x), lent - layer.bias)
    layer.bias.requires_grad_()
    assert layer(x).requires_grad


@pytest.mark.parametrize(
    ("a", "speedup", "launches"), [(A + 5, 0.9, 0), (A + 5, 0.99, 2), (A, 0.9, 2)]
)
@pytest.mark.parametrize("machine", ["interpreter"], indirect=True)
def test_cublas_multiplies_where_an_operator_would_use_it(a, speedup, launches, x, machine):
    def seconds(problem):
        is_product = isinstance(problem, Problem)
        machine.baselines = (Baseline(8, "cuBLAS", speedup * 1e-3, 1e-3),) * is_product
        return 1e-3

    machine.seconds, weight = seconds, torch.tensor(a).float()
    layer = autoptx.torch.Linear(weight, weight[:, 0])
    for _ in range(2):
        equal(layer(x), x @ weight.T + weight[:, 0])
    assert len(machine.launches) == launches
    assert sum(isinstance(job.problem, Problem) for job in machine.tuned) == 1


@pytest.mark.parametrize("wrap", [lambda layer: layer, compiled], ids=["eager", "compiled"])
def test_autocast_and_new_weights(layer, plain, x, wrap):
    model = torch.nn.Sequential(layer)
    call = wrap(model)
    for _ in range(2):
        with torch.autocast(x.device.type, torch.bfloat16):
            equal(call(x), plain(x))
        plain.load_state_dict({name: each + 1 for name, each in plain.state_dict().items()})
        model.load_state_dict(torch.nn.Sequential(plain).state_dict())


def test_the_operator_follows_the_weight(layer, plain, x):
    first = layer.operator
    layer.load_state_dict(plain.state_dict())
    assert layer.cpu().to("meta").to_empty(device=x.device).operator is first
    layer.load_state_dict(plain.state_dict())
    equal(layer.double()(x.double()), plain.double()(x.double()))
    assert layer.operator is first
    with torch.no_grad():
        for each in layer, plain:
            each.weight.mul_(1 + 2**-20)
    equal(layer(x.double()), plain(x.double()))
    equal(layer.half().float()(x), plain.half().float()(x))


def test_copies_are_whole_and_apart(layer, plain, x):
    torch.save(layer, file := io.BytesIO())
    copies = [copy.deepcopy(layer), torch.load(io.BytesIO(file.getvalue()), weights_only=False)]
    layer.weight.zero_()
    for each in copies:
        equal(each(x), plain(x))
    with torch.inference_mode():
        equal(autoptx.torch.Linear.from_linear(plain)(x), plain(x))


def test_twelve_like_layers_compile_once(plain, x):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for _ in range(12):
        layer = autoptx.torch.Linear.from_linear(plain)
        equal(torch.compile(layer, fullgraph=True, backend=backend)(x), plain(x))
    assert len(graphs) == 1


def test_mistakes_are_named(layer, plain, x):
    Linear, state = autoptx.torch.Linear, plain.state_dict()
    equal(torch.func.functional_call(layer, state, x), plain(x))
    mistakes = {
        "load_state_dict": lambda: torch.func.functional_call(layer, {"weight": -layer.weight}, x),
        "floating-point input": lambda: layer(x.to(torch.int8)),
        "not a Conv1d": lambda: Linear.from_linear(torch.nn.Conv1d(1, 1, 1)),
        "no weights yet": lambda: Linear.from_linear(torch.nn.LazyLinear(2)),
        "weight must be a dense": lambda: Linear(A),
        r"bias must .* \(5,\)": lambda: Linear(plain.weight, plain.bias[:1]),
        "can get no gradient": lambda: layer.requires_grad_()(x),
    }
    for cause, call in mistakes.items():
        with pytest.raises(UsageError, match=cause):
            call()
    with pytest.raises(MatrixError, match="meta device"):
        Linear.from_linear(plain.to("meta"))


IN_ANOTHER_PROCESS = """
import sys, autoptx, torch
unrelated = autoptx.Operator([[1]])
op = autoptx.Operator(eval(sys.argv[2]), on_miss="library", cache=sys.argv[1] + ".sqlite")
is_known = hasattr(torch.ops.autoptx, "multiply")
x = torch.ones(3, requires_grad=True)
(op @ x).sum().backward()
autoptx.torch.Linear(torch.ones(2, 3), on_miss="library")(x.detach())
print(is_known, "torch._dynamo" in sys.modules)
print(torch.export.load(sys.argv[1]).module()(torch.ones(4, 3))[3].tolist())
"""


def test_another_process_runs_a_saved_program_and_needs_no_compiler_before_that(tmp_path):
    layer = autoptx.torch.Linear(torch.tensor(A).float(), torch.ones(5))
    shapes = ({0: torch.export.Dim("n")},)
    program = torch.export.export(layer, (torch.ones(2, 3),), dynamic_shapes=shapes)
    torch.export.save(program, path := tmp_path / "layer.pt2")
    printed = run_python(IN_ANOTHER_PROCESS, str(path), str(A.tolist()))
    assert printed == f"True False\n{(A.sum(1) + 1).tolist()}\n"
    with pytest.raises(UsageError, match="needs the operator 1234"):
        torch.ops.autoptx.multiply(torch.ones(3), "1234-5678", 0, 0, 1.0)
