"""Results go to stdout or a file; messages go to stderr."""

import json
import os
import shlex
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import click

from autoptx.errors import AutoptxError, UsageError
from autoptx.text import printable

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def say(message: str) -> None:
    click.echo("\n".join(map(printable, message.split("\n"))), err=True)


def say_command(lead: str, command: str) -> None:
    """Like `say`, for a message that ends in a command, which must work when it is pasted."""
    click.echo(printable(lead) + " ".join(map(_shell_word, shlex.split(command))), err=True)


def _shell_word(word: str) -> str:
    if all(char.isprintable() or unicodedata.category(char) == "Zs" for char in word):
        return shlex.quote(word)
    # Control characters must not reach the terminal, and shells read them back from this form.
    plain = set(range(32, 127)) - set(b"\\'")
    escaped = (chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(word))
    return f"$'{''.join(escaped)}'"


def json_text(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"


def print_json(document: object) -> None:
    click.echo(json_text(document), nl=False)


def write_output(destination: str, content: bytes, inputs: Iterable[str]) -> None:
    """Write to stdout for "-". A file is replaced whole or not at all, but never an input."""
    if destination == "-":
        click.echo(content, nl=False)
        return
    path = Path(destination)
    try:
        # A device or a pipe, or a descriptor that the shell may have opened for appending.
        if destination.startswith(_DESCRIPTORS) or (path.exists() and not path.is_file()):
            with path.open("ab") as stream:
                stream.write(content)
            return
        if path.exists() and any(os.path.exists(name) and path.samefile(name) for name in inputs):
            raise UsageError(f"{destination} is an input of this command, so it was not replaced")
        _replace(path.resolve(), content)
    except BrokenPipeError:
        raise
    except OSError as error:
        mistyped = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
        kind = UsageError if mistyped else AutoptxError
        raise kind(f"cannot write {destination}: {error.strerror}") from error


def _replace(path: Path, content: bytes) -> None:
    from autoptx.cache.publish import first_bytes, publish, remove_abandoned

    header = first_bytes(path, 72)  # SQLite's ends with the application's id
    if header.startswith(b"SQLite format 3") and header.endswith(b"APTX"):
        raise UsageError(f"{path} is a cache, so it was not replaced")
    remove_abandoned(path.parent, r"\.autoptx-[0-9a-f]{16}\.partial")
    partial = path.with_name(f".autoptx-{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(content)
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)
