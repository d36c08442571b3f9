"""Consoles and tables that are plain when piped, and that never read users' text as markup."""

import os
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from autoptx.text import printable

_UNWRAPPED = 10_000  # columns


def make_console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    # Under NO_COLOR rich would still write bold text and move the cursor.
    styled = stream.isatty() and not os.environ.get("NO_COLOR")
    return Console(
        stderr=stderr,
        force_terminal=None if styled else False,
        width=None if stream.isatty() else _UNWRAPPED,
        markup=False,
        emoji=False,
        highlight=False,
    )


def print_line(text: str, style: str = "") -> None:
    make_console().print(Text(printable(text), style), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" is that of a column set to the right."""
    console = make_console()
    lines = box.SIMPLE_HEAD if console.is_terminal else None
    table = Table(box=lines, show_edge=False, pad_edge=False)
    for heading in headings:
        right = heading.startswith(">")
        table.add_column(heading.lstrip(">"), justify="right" if right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
