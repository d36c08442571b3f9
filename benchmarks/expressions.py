"""Times PyTorch expressions as users write them, with A as a tensor and then as an operator."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TextIO

import click
import numpy as np

import autoptx
from benchmarks.calls import Calls, seconds_per_call
from benchmarks.matrices.dense import random_matrix
from benchmarks.matrices.signals import dct, dft, mel_bank

_STREAMING_BYTES = 512 << 20
# A's shape, the type, and the lengths of the axis after the one that A is applied along.
_MIDDLE_AXES = (
    ("105x35", "float64", (4,)),
    ("20x20", "float32", (5, 3, 100, 3001)),
    ("56x56", "float64", (9, 3, 100, 3001)),
    ("8x8", "float64", (8,)),
    ("64x64", "float32", (16,)),
)
_TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "complex64": 1e-5, "bfloat16": 1e-2}


class Expression(NamedTuple):
    """Each way returns its results. `moved` is the bytes of the floor, if memory is the limit."""

    plain: Callable[[], tuple[Any, ...]]
    ours: Callable[[], tuple[Any, ...]]
    moved: int = 0


class Times(NamedTuple):
    gpu: str
    autoptx_us: float
    pytorch_us: float
    floor_us: float


def _product(a: Any, shape: tuple[int, ...], type_name: str, on_left: bool = True) -> Expression:
    import torch

    x = torch.randn(shape, dtype=getattr(torch, type_name), device="cuda")

    def apply(matrix: Any) -> tuple[Any, ...]:
        return (matrix @ x if on_left else x @ matrix.T,)

    plain = partial(apply, torch.tensor(a).to(x))
    return Expression(plain, partial(apply, autoptx.Operator(a)), x.nbytes + plain()[0].nbytes)


def _forward_and_backward(a: Any, rows: int) -> Expression:
    import torch

    x = torch.randn(rows, a.shape[1], device="cuda", requires_grad=True)
    arriving = torch.randn(rows, a.shape[0], device="cuda")

    def apply(matrix: Any) -> tuple[Any, ...]:
        x.grad, y = None, x @ matrix.T
        y.backward(arriving)
        return y, x.grad

    ways = (partial(apply, each) for each in (torch.tensor(a).to(x), autoptx.Operator(a)))
    return Expression(next(ways), next(ways), 2 * (x.nbytes + arriving.nbytes))


def _frozen_layer(kind: str, tokens: int) -> Expression:
    import torch

    from autoptx.torch import Linear

    layer = torch.nn.Linear(1024, 4096, bias=False, device="cuda").requires_grad_(False)
    layer.weight.copy_(torch.tensor(random_matrix("4096x1024", kind)))
    x = torch.randn(tokens, layer.in_features, device="cuda")

    def apply(module: Any) -> tuple[Any, ...]:
        with torch.autocast("cuda", torch.bfloat16):
            return (module(x),)

    return Expression(partial(apply, layer), partial(apply, Linear.from_linear(layer)))


def list_expressions() -> Iterator[tuple[str, Callable[[], Expression]]]:
    yield "mel bank", partial(_product, mel_bank(128, 513), (64, 513, 1000), "float32")
    yield "DCT with its gradient", partial(_forward_and_backward, dct(64), 524_288)
    yield "DFT on the first axis", partial(_product, dft(64), (64, 262_144), "complex64")
    yield "DFT on the last axis", partial(_product, dft(64), (262_144, 64), "complex64", False)
    yield "dense Linear", partial(_frozen_layer, "f32", 8192)
    yield "2:4 Linear", partial(_frozen_layer, "2:4", 8192)
    for size, type_name, inners in _MIDDLE_AXES:
        a = random_matrix(size, "f64")
        for inner in inners:
            outer = _STREAMING_BYTES // (sum(a.shape) * inner * np.dtype(type_name).itemsize)
            shape = outer, a.shape[1], inner
            yield f"middle axis {size} {type_name} {inner}", partial(_product, a, shape, type_name)


def measure(expression: Expression) -> Times:
    """Both ways are checked to agree first. The copy that sets the floor takes turns with them."""
    import torch

    for ours, plain in zip(expression.ours(), expression.plain(), strict=True):
        tolerance = _TOLERANCES[str(plain.dtype).removeprefix("torch.")] * plain.abs().max().item()
        torch.testing.assert_close(ours, plain, rtol=0, atol=tolerance)
    source, copy = torch.zeros(2, _STREAMING_BYTES // 2, dtype=torch.uint8, device="cuda")
    ways = {"plain": expression.plain, "ours": expression.ours, "copy": partial(copy.copy_, source)}
    seconds = seconds_per_call(Calls(ways, None, lambda _: torch.cuda.synchronize(), np.asarray))
    floor = seconds["copy"] * expression.moved / _STREAMING_BYTES
    micros = (round(1e6 * each, 1) for each in (seconds["ours"], seconds["plain"], floor))
    return Times(torch.cuda.get_device_name(), *micros)


@click.command("expressions")
@click.option("--only", default="", metavar="REGEX", help="Pick expressions by name.")
@click.option("--out", type=click.File("w"), help="Also write the times to this file, as CSV.")
def expressions(only: str, out: TextIO | None) -> None:
    """Time PyTorch expressions with an operator in place of the tensor A."""
    rows = csv.writer(out, lineterminator="\n") if out else None
    if rows:
        rows.writerow(["expression", *Times._fields])
    for name, make in list_expressions():
        if re.search(only, name):
            _, ours, plain, floor = times = measure(make())
            share = f", {floor / ours:.2f} of the floor" if floor else ""
            print(f"{name}: {ours} us, {plain / ours:.2f}x PyTorch{share}", flush=True)
            if rows:
                rows.writerow([name, *times])
