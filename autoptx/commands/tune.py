"""`autoptx tune`."""

from typing import Any

import click

from autoptx.commands.flags import cache_option, json_option, matrices_argument, problem_options
from autoptx.errors import UsageError


@click.command()
@matrices_argument(required=False)
@click.option(
    "--n",
    default="1..1e6",
    metavar="SIZES",
    help="Such as 4096, 1e6 or 1..1e6 (the default), or a comma list of these.",
)
@problem_options
@click.option("--budget", metavar="TIME", help="Bound each matrix's search, such as 30s or 2m.")
@click.option("--exhaustive", is_flag=True, help="Time every candidate.")
@click.option("--force", is_flag=True, help="Tune again what the cache already holds.")
@click.option("--compare", is_flag=True, help="Time cuBLAS beside each winner.")
@click.option("--device", metavar="0,1|all", help="The GPUs to tune on (default 0).")
@click.option("--scheduler", metavar="ADDRESS", help="Tune on the workers of a Dask cluster.")
@cache_option
@json_option
def tune(
    paths: tuple[str, ...],
    device: str | None,
    scheduler: str | None,
    cache: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find and cache the fastest correct kernel for every n.

    A MATRIX is a .mtx, .npy or .npz file, a directory of them, or a TOML job file.

    \b
    Examples:
      autoptx tune m0.mtx --n 1..1e6
      autoptx tune operators/ --dtype f32 --budget 30s --device all
      autoptx tune m460.mtx m6.mtx --fuse sum
    """
    if not paths:
        raise UsageError("give a matrix, a directory or a job file")
    if device is not None and scheduler is not None:
        raise UsageError("--device chooses local GPUs and --scheduler a cluster's: choose one")

    from autoptx.commands.tuning import Tuner

    click.get_current_context().exit(Tuner(cache, device, scheduler, as_json).tune(paths, settings))
