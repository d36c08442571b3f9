"""One batched launch against a launch for each item, both tuned and on the same buffers."""

import json
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import click

from autoptx.errors import AutoptxError
from autoptx.gpu.buffers import DeviceMatrix, Operands
from autoptx.gpu.device import Device, LoadedKernel
from autoptx.matrix import load_matrix
from autoptx.measure.timing import time_launchers
from autoptx.measure.verify import Verifier
from autoptx.options import make_problem
from autoptx.results import Tuning
from autoptx.search import Job
from benchmarks.tuning import tune_afresh


def _item(buffer: DeviceMatrix, index: int) -> tuple[DeviceMatrix]:
    return (replace(buffer, address=buffer.address + 8 * index * buffer.stride),)


def launch_each(kernel: LoadedKernel, operands: Operands) -> None:
    for index in range(operands.batch):
        b, c = _item(operands.b[0], index), _item(operands.c[0], index)
        kernel(replace(operands, batch=1, b=b, c=c))


def compare(device: Device, batched: Tuning, single: Tuning, n: int) -> list[float]:
    verifier = Verifier(device, batched.problem)
    first, second = batched.winners[0], single.winners[0]
    with (
        device.load(first.kernel, first.cubin) as whole,
        device.load(second.kernel, second.cubin) as one,
    ):
        launchers = [whole, lambda operands: launch_each(one, operands)]
        for launcher in launchers:
            if not (verdict := verifier.verify(launcher, n, k_parts=second.kernel.k_parts)).ok:
                raise AutoptxError(f"a wrong answer: {verdict.detail}")
        return time_launchers(verifier.inputs, launchers, n)


@click.command(help=__doc__)
@click.argument("matrices", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--n", default=4096)
def main(matrices: tuple[Path, ...], n: int) -> None:
    problems = [
        make_problem(load_matrix(path), batch=on) for path in matrices for on in (True, False)
    ]
    tunings, _ = tune_afresh([Job(problem, ((n, n),)) for problem in problems])
    device, speedups = Device(), []
    for path, batched, single in zip(matrices, tunings[::2], tunings[1::2], strict=True):
        together, apart = compare(device, batched, single, n)
        speedups.append(apart / together)
        print(json.dumps({"matrix": path.stem, "batch_us": 1e6 * together, "each_us": 1e6 * apart}))
    summary = {"speedup": geometric_mean(speedups), "least": min(speedups), "most": max(speedups)}
    print(json.dumps({"gpu": device.card.gpu.name, **summary}))


if __name__ == "__main__":
    main()
