"""`autoptx inspect`."""

import sys

import click

from autoptx.commands.shared.flags import json_option, reading_options
from autoptx.commands.shared.output import print_json
from autoptx.text import printable


@click.command()
@click.argument("path", metavar="MATRIX", type=click.Path(readable=False))
@reading_options
@json_option
def inspect(path: str, transpose: bool, chop: str | None, as_json: bool) -> None:
    """Show a matrix's shape, nonzeros, hash and sparsity.

    \b
    Example:
      autoptx inspect m0.mtx
    """
    import numpy as np

    from autoptx.options import read_constant
    from autoptx.report.sparsity import ascii_picture, braille_picture

    matrix = read_constant(path, transpose, chop)
    a = matrix.entries
    magnitudes = np.abs(a[a != 0])
    m, k = a.shape
    facts = {
        "shape": [m, k],
        "nnz": magnitudes.size,
        "hash": matrix.hash,
        "empty_rows": int(m - a.any(axis=1).sum()),
        "empty_columns": int(k - a.any(axis=0).sum()),
    }
    if as_json:
        print_json(facts)
        return
    lines = [
        printable(path),
        f"shape       {m} x {k}",
        f"nonzeros    {magnitudes.size:,} ({100 * magnitudes.size / a.size:.3g}%)",
        f"empty       {facts['empty_rows']} rows, {facts['empty_columns']} columns",
    ]
    if magnitudes.size:
        lines.append(f"magnitudes  {magnitudes.min():.3g} to {magnitudes.max():.3g}")
    fine = sys.stdout.isatty() and sys.stdout.encoding.lower().startswith("utf")
    picture, caption = (braille_picture if fine else ascii_picture)(a)
    click.echo("\n".join([*lines, f"hash        {facts['hash']}", "", *picture, caption]))
