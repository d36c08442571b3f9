"""`autoptx report`."""

import click

from autoptx.commands.shared.flags import (
    cache_option,
    json_option,
    matrices_argument,
    reading_options,
)
from autoptx.commands.shared.output import json_text, write_output


@click.command()
@matrices_argument(required=False)
@click.option(
    "-o", "--output", default="-", type=click.Path(readable=False), help="Default: stdout."
)
@reading_options
@cache_option
@json_option
def report(
    paths: tuple[str, ...],
    output: str,
    transpose: bool,
    chop: str | None,
    cache: str | None,
    as_json: bool,
) -> None:
    """Draw the cache as one self-contained HTML page.

    The page shows each matrix's sparsity, each family's efficiency against n, and the winners:
    for the matrices given, or else for all.

    \b
    Example:
      autoptx report -o report.html
    """
    from autoptx.cache.catalog import Catalog
    from autoptx.lookup.errors import Miss
    from autoptx.options import read_constant
    from autoptx.report.page import render_page
    from autoptx.report.sections import gather_sections, sections_json

    catalog = Catalog(cache)
    hashes = {read_constant(path, transpose, chop).hash: path for path in paths} or {"": "anything"}
    entries = []
    for matrix, name in hashes.items():
        if not (found := catalog.entries(matrix)):
            raise Miss(f"{catalog.path} has no tuning of {name} yet: `autoptx tune` makes one")
        entries += found
    sections = gather_sections(catalog, entries)
    text = json_text(sections_json(sections)) if as_json else render_page(sections, catalog.matrix)
    write_output(output, text.encode(), [*paths, catalog.path])
