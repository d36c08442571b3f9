"""`autoptx report`."""

from typing import Any

import click

from autoptx.commands.shared import flags
from autoptx.commands.shared.output import json_text, write_output


@click.command()
@flags.matrices_argument(required=False)
@flags.output_option
@flags.reading_options
@flags.cache_option
@flags.json_option
def report(paths: list[str], output: str, cache: str | None, as_json: bool, **reading: Any) -> None:
    """Draw the cache as one self-contained HTML page.

    The page shows each matrix's sparsity, each family's efficiency against n, and the winners:
    for the matrices and saved functions given, or else for all.

    \b
    Example:
      autoptx report -o report.html
    """
    from autoptx.cache.catalog import Catalog
    from autoptx.cache.selection import entries_of
    from autoptx.lookup.errors import Miss
    from autoptx.options import read_file
    from autoptx.report.page import render_page
    from autoptx.report.sections import gather_sections, section_json

    catalog = Catalog(cache)
    found = {path: entries_of(catalog, read_file(path, **reading)) for path in paths}
    entries = []
    for name, own in (found or {"anything": catalog.entries()}).items():
        if not own:
            raise Miss(f"{catalog.path} has no tuning of {name} yet: `autoptx tune` makes one")
        entries += own
    sections = gather_sections(catalog, dict.fromkeys(entries))
    if as_json:
        text = json_text({"problems": list(map(section_json, sections))})
    else:
        text = render_page(sections, catalog)
    write_output(output, text.encode(), [*paths, catalog.path])
