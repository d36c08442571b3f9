"""The `autoptx` command: finds each subcommand, and turns failures into exit statuses."""

import io
import signal
import sys
from importlib import import_module
from typing import Any

import click

from autoptx.commands.shared.output import say, say_command
from autoptx.errors import AutoptxError, Terminated
from autoptx.version import __version__

# Each is the attribute of that name in the module of that name in `autoptx.commands`.
_COMMANDS = ("tune", "emit", "candidates", "inspect", "cache", "report", "doctor", "pyfr")


def _note_debug(context: click.Context, _: click.Parameter, value: bool) -> None:
    if value:
        context.meta["autoptx.debug"] = True


_DEBUG = click.Option(
    ["--debug"],
    is_flag=True,
    expose_value=False,
    callback=_note_debug,
    help="Show a traceback on failure.",
)


def _accept_debug(command: click.Command) -> click.Command:
    if _DEBUG not in command.params:
        command.params.append(_DEBUG)
    for subcommand in getattr(command, "commands", {}).values():
        _accept_debug(subcommand)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return _accept_debug(getattr(import_module(f"autoptx.commands.{cmd_name}"), cmd_name))

    def invoke(self, ctx: click.Context) -> Any:
        if sys.stdout is None:
            raise click.ClickException("stdout is closed")
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # meets a closed pipe here, where click keeps it quiet
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            status, message = _explain(error)
            if ctx.meta.get("autoptx.debug"):
                sys.excepthook(type(error), error, error.__traceback__)
            if command := getattr(error, "command", ""):  # a miss ends in the command that mends it
                say_command(f"Error: {message.removesuffix(command)}", command)
            else:
                say(f"Error: {message}")
            ctx.exit(status)


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, Terminated):
        return 128 + signal.SIGTERM, "terminated"
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT, "interrupted"
    if isinstance(error, AutoptxError):
        return error.exit_status, str(error)
    if isinstance(error, MemoryError):
        return 1, str(error) or "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return 1, f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return 1, f"{type(error).__name__}: {error} (a bug in autoptx; --debug shows where)"


@click.group(
    "autoptx",
    cls=_Commands,
    params=[_DEBUG],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="autoptx %(version)s")
def main() -> None:
    """Autotuned PTX kernels for C = alpha*A*B + beta*C with a constant A.

    \b
    Example:
      autoptx tune m0.mtx --n 1..1e6
      autoptx emit m0.mtx --n 50000 -o m0.ptx

    Exit status: 0 done, 1 failed, 2 bad input or usage, 3 cache miss, 4 no usable GPU.

    \b
    Shell completion (or zsh_source, or fish_source):
      eval "$(_AUTOPTX_COMPLETE=bash_source autoptx)"
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name that the locale lacks
