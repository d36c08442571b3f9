"""Tensor-product operators, and any in FILES, against the memory floor at the streaming size.

Tunes them all by the default search, without storing. Then it verifies each winner again, times
it, appends a JSON line for it, and sums up against the targets.
"""

import gc
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from fnmatch import fnmatchcase
from multiprocessing import get_context
from pathlib import Path
from typing import IO

import click

from autoptx.errors import AutoptxError
from autoptx.gpu import CudaError
from autoptx.gpu.device import Device
from autoptx.kernel import PtxKernel
from autoptx.measure.placement import Case
from autoptx.measure.timing import copy_rate, time_launchers, warm_up
from autoptx.measure.verify import Verifier
from autoptx.plan import Planner
from autoptx.plan.factored import Factored
from autoptx.ptxas import assemble_with_any
from autoptx.target import Target
from autoptx.templates import render
from benchmarks.large import tune_all
from benchmarks.large_cases import STREAMING, Record
from benchmarks.tensor_cases import TensorCase, describe, list_cases, summarise

_WARM_SECONDS = 0.02  # the clock falls while the host makes a reference

Built = list[tuple[PtxKernel, bytes | None]]


def winners(
    cases: Sequence[TensorCase], deadline: float, trials: IO[str] | None
) -> Iterator[Built | str]:
    """For each case, the winner of its search, or why there is none."""
    outcomes = tune_all(cases, [STREAMING], deadline, trials)

    def winner(case: TensorCase) -> Built | str:
        if case not in outcomes:
            return "the deadline came first"
        if not (tuning := outcomes[case].tuning):
            return str(outcomes[case].error)
        return [(each.kernel, each.cubin) for each in tuning.winners]

    return map(winner, cases)


def build_every_candidate(case: TensorCase, target: Target, arch: str) -> Built | str:
    """Every factored kernel, the one with the best estimate first, or why there is none."""
    planner = Planner(case.problem, target, algorithms=[Factored()])
    plans = map(planner.plan, planner.shortlist(case.n_of()))
    kernels = [render(plan).complete(case.problem) for plan in plans]
    built: Built = [(each, assemble_with_any(each.ptx, each.arch_for(arch))) for each in kernels]
    return built or planner.menu().declined[0].reason


def measure(device: Device, case: TensorCase, built: Built, bytes_per_second: float) -> Record:
    verifier, n = Verifier(device, case.problem), case.n_of()
    with ExitStack() as stack:
        loaded = [stack.enter_context(device.load(*each)) for each in built]
        for kernel in loaded:
            if not (verdict := verifier.verify(kernel, Case(n, case.align))).ok:
                raise AutoptxError(f"{kernel.kernel.candidate} is wrong: {verdict.detail}")
        warm_up(device, _WARM_SECONDS)
        seconds = time_launchers(verifier.inputs, loaded, n, case.align)
    times = {kernel.candidate: 1e6 * each for (kernel, _), each in zip(built, seconds, strict=True)}
    best = min(times, key=times.__getitem__)
    floor = 1e6 * case.problem.bytes_per_column * n / bytes_per_second
    record = {"n": n, "winner": best, "autoptx_us": times[best], "floor_us": floor}
    return record | {"share": floor / times[best], "kernels_us": times}


def measure_all(
    device: Device, cases: Sequence[TensorCase], kernels: Iterator[Built | str], deadline: float
) -> Iterator[Record]:
    """A record for every case. One that could not be measured has an `error`."""
    warm_up(device, _WARM_SECONDS)
    rate, fatal = copy_rate(device), ""
    for case in cases:
        gc.collect()
        built = fatal or (
            "the deadline came first" if time.monotonic() > deadline else next(kernels)
        )
        try:
            result = (
                {"error": built} if isinstance(built, str) else measure(device, case, built, rate)
            )
        except AutoptxError as error:
            result = {"error": str(error)}
            if isinstance(error, CudaError) and error.sticky:
                fatal = "an earlier case faulted"
        yield {"gpu": device.card.gpu.name, "case": str(case), **result}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--full", is_flag=True, help="About 60 cases, instead of a dozen.")
@click.option("--only", multiple=True, help="A pattern for the cases, such as 'grad-8^3 f64 *'.")
@click.option("--survey", is_flag=True, help="Time every factored candidate, with no search.")
@click.option("--out", type=click.File("a", lazy=False), default="tensor-products.jsonl")
@click.option("--trials", type=click.File("a", lazy=False), help="A JSON line for each search.")
@click.option("--deadline", default=math.inf, help="Seconds after which to have ended.")
def main(
    files: Sequence[Path],
    full: bool,
    only: Sequence[str],
    survey: bool,
    out: IO[str],
    trials: IO[str] | None,
    deadline: float,
) -> None:
    started, records, known = time.monotonic(), [], list_cases(full, files)
    cases = [case for case in known if any(fnmatchcase(str(case), x) for x in only or "*")]
    if not cases:
        raise click.UsageError(f"no case matches; they are {', '.join(map(str, known))}")
    pool = ProcessPoolExecutor(mp_context=get_context("spawn"))
    try:
        if survey:
            device = Device()
            card = device.card
            builds = [pool.submit(build_every_candidate, x, card.target, card.arch) for x in cases]
            kernels: Iterator[Built | str] = (build.result() for build in builds)
        else:
            kernels = winners(cases, started + deadline, trials)
            device = Device()
        gc.disable()  # it could free device memory while a graph is being captured
        for record in measure_all(device, cases, kernels, started + deadline):
            records.append(record)
            print(json.dumps(record), file=out, flush=True)
            click.echo(describe(record))
    except AutoptxError as error:
        raise click.ClickException(str(error)) from error
    finally:
        gc.enable()
        pool.shutdown(cancel_futures=True)
    click.echo("\n".join(["", *summarise(records), f"{time.monotonic() - started:.0f} s in all"]))
    sys.exit(any("error" in record for record in records))


if __name__ == "__main__":
    main()
