"""The failures a user can meet, each with the exit status of the command line."""


class AutoptxError(Exception):
    """A failure whose message is meant for the user."""

    exit_status = 1


class UsageError(AutoptxError, ValueError):
    """An option or argument that cannot be honoured."""

    exit_status = 2


class MatrixError(UsageError):
    """A matrix, or its file, that cannot be used."""


class NoGpuError(AutoptxError):
    """There is no driver, or no GPU that it can use."""

    exit_status = 4


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised so that it unwinds as Ctrl-C does."""
