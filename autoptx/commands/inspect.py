"""`autoptx inspect`."""

import sys

import click

from autoptx.commands.shared.flags import PATH, json_option, reading_options
from autoptx.commands.shared.output import print_json
from autoptx.text import printable


@click.command()
@click.argument("path", metavar="MATRIX", type=PATH)
@reading_options
@json_option
def inspect(path: str, transpose: bool, chop: str | None, as_json: bool) -> None:
    """Show a matrix's shape, nonzeros, hash, structure and sparsity, or a saved function's graph.

    \b
    Example:
      autoptx inspect m0.mtx
    """
    import numpy as np

    from autoptx.lookup.words import describe_round_off
    from autoptx.matrix.round_off import count_round_off
    from autoptx.options import read_file
    from autoptx.problem.function import Function
    from autoptx.report.factors import report_factors
    from autoptx.report.sparsity import ascii_picture, braille_picture

    a = read_file(path, transpose, chop)
    if isinstance(a, Function):
        from autoptx.report.functions import function_facts, function_lines

        if as_json:
            print_json(function_facts(a))
        else:
            click.echo("\n".join([printable(path), *function_lines(a)]))
        return
    (m, k), lengths, (factors, factor_lines) = a.shape, a.row_lengths, report_factors(a)
    facts = {
        "shape": [m, k],
        "nnz": a.nnz,
        "hash": a.hash,
        "empty_rows": m - int(np.count_nonzero(lengths)),
        "empty_columns": k - len(a.used_columns),
        "longest_row": int(lengths.max()),
        "round_off": (round_off := count_round_off(a)),
        "factors": factors,
    }
    if as_json:
        print_json(facts)
        return
    lines = [
        printable(path),
        f"shape       {m} x {k}",
        f"nonzeros    {a.nnz:,} ({100 * a.nnz / (m * k):.3g}%), at most {lengths.max():,} in a row",
        f"empty       {facts['empty_rows']} rows, {facts['empty_columns']} columns",
    ]
    if a.nnz:
        lines.append(f"magnitudes  {np.abs(a.nonzeros()).min():.3g} to {a.largest:.3g}")
    if round_off:
        lines.append(f"round-off   {describe_round_off(round_off, a.nnz)}")
    lines += [f"factors     {line}" for line in factor_lines]
    fine = sys.stdout.isatty() and sys.stdout.encoding.lower().startswith("utf")
    picture, caption = (braille_picture if fine else ascii_picture)(a.entries)
    click.echo("\n".join([*lines, f"hash        {a.hash}", "", *picture, caption]))
