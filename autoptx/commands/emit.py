"""`autoptx emit`."""

import sys
from pathlib import Path
from typing import Any

import click

from autoptx.commands.shared.flags import (
    cache_option,
    matrices_argument,
    output_option,
    problem_options,
    similar_option,
    sizes_option,
    target_option,
)
from autoptx.commands.shared.output import say, write_output
from autoptx.errors import UsageError

_FORMAT_OF_SUFFIX = {".ptx": "ptx", ".cubin": "cubin", ".json": "json", ".h": "c", ".hpp": "c"}


@click.command()
@matrices_argument()
@sizes_option(
    "The columns of B and C. A tuned header needs none, and a library takes what tune does.", "N"
)
@output_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["ptx", "cubin", "json", "c", "library"], case_sensitive=False),
    help="Default: by the suffix of -o, else ptx. c is a header with every cached winner. "
    "library is a directory with many operators, for C, C++ and Fortran.",
)
@click.option("--name", default="autoptx", metavar="PREFIX", help="Of the C functions.")
@click.option(
    "--fallback",
    metavar="sm_XX,...",
    help="A library also gets untuned kernels for these architectures and all later ones.",
)
@problem_options
@click.option("--gpu", metavar="NAME", help="Any part of its name. Default: the attached one.")
@click.option("--exact", is_flag=True, help="Refuse a matrix that matches only up to rounding.")
@click.option("--nearest", is_flag=True, help="Take the nearest tuned range, however far from N.")
@similar_option
@cache_option
@target_option(required=False, help="Write an untuned kernel for it, and read no cache.")
@click.option(
    "--candidate", metavar="NAME", help="With --target. Default: the best that has no spills."
)
def emit(paths: tuple[str, ...], output: str, form: str | None, **settings: Any) -> None:
    """Write a cached winner, or an untuned kernel. Needs no GPU.

    A library takes all that `tune` does: files, directories and job files.

    \b
    Examples:
      autoptx emit m0.mtx --n 50000 -o m0.ptx
      autoptx emit m0.mtx --format c --name m0 -o m0.h
      autoptx emit m0.mtx --n 1e6 --target sm_90 --format json
      autoptx emit operators/ --format library --name ops -o ops --fallback sm_80
    """
    from autoptx.lookup.paths import default_cache_path

    form = form or _format_for(output)
    if form == "library":
        from autoptx.commands.shared.library_output import write_library

        _check_library(output, settings)
        write_library(paths, output, settings)
        return

    from autoptx.commands.shared.kernel_output import render

    _check_combination(form, settings)
    if form == "cubin" and output == "-" and sys.stdout.isatty():
        raise UsageError("a cubin is binary: give -o FILE, or redirect stdout")
    inputs = [*paths, settings["cache"] or default_cache_path()]
    write_output(output, render(paths, form, settings), inputs)


def _format_for(output: str) -> str:
    suffix = Path(output).suffix.lower()
    if suffix and suffix not in _FORMAT_OF_SUFFIX:
        say(
            f"Warning: the suffix {suffix} names no format, so the output is PTX. "
            "--format chooses ptx, cubin, json, c (a header) or library."
        )
    return _FORMAT_OF_SUFFIX.get(suffix, "ptx")


def _check_library(output: str, settings: dict[str, Any]) -> None:
    if output in ("-", ""):
        raise UsageError("a library is four files: give their directory with -o DIR")
    for name in ("target", "candidate"):
        if settings[name]:
            raise UsageError(f"a library takes no --{name}: --fallback gives it untuned kernels")


def _check_combination(form: str, settings: dict[str, Any]) -> None:
    if settings["fallback"] is not None:
        raise UsageError("--fallback needs --format library; --target gives one untuned kernel")
    if settings["target"] is None:
        for name in ("candidate", "family"):
            if settings[name]:
                raise UsageError(f"--{name} chooses an untuned kernel, so it needs --target")
    elif settings["gpu"]:
        raise UsageError("--target gives an untuned kernel and --gpu a tuned one: choose one")
    if settings["n"] is None and (form != "c" or settings["target"] is not None):
        raise UsageError("--n is needed: the number of columns of B and C, such as --n 50000")
