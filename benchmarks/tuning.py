"""Times the whole `autoptx tune` command."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from autoptx import load_matrix
from autoptx.errors import AutoptxError
from autoptx.gpu import describe_gpu
from autoptx.options import make_problem
from benchmarks.cases import streaming_size


def seconds_to_tune(path: Path, sizes: str, dtype: str) -> float:
    with TemporaryDirectory() as folder:
        options = ["--n", sizes, "--dtype", dtype, "--cache", f"{folder}/cache.sqlite"]
        command = [sys.executable, "-m", "autoptx", "tune", *options, "--", path]
        started = time.monotonic()
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode:
            raise AutoptxError(f"{path}: {ended.stderr.strip()}")
        return time.monotonic() - started


@click.command("tuning")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--n", "sizes", help="As for `autoptx tune`. Default: the streaming size.")
@click.option("--dtype", default="f64")
def tuning(files: Sequence[Path], sizes: str | None, dtype: str) -> None:
    """Time one `autoptx tune` for each file, from an empty cache, imports included."""
    card, times = describe_gpu(), []
    for path in files:
        n = sizes or str(streaming_size(make_problem(load_matrix(path), dtype=dtype)))
        times.append(seconds_to_tune(path, n, dtype))
        click.echo(f"{path.name:28} {times[-1]:6.2f} s")
    click.echo(f"median {median(times):.2f} s, worst {max(times):.2f} s, on {card.gpu.name}")
