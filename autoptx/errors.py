"""The failures a user can meet, each with the exit status of the command line."""

# The lookup must work alone, so the base class that its errors share with these is there.
from autoptx.lookup.errors import AutoptxError as AutoptxError


class UsageError(AutoptxError, ValueError):
    """An option or argument that cannot be honoured."""

    exit_status = 2


class UnknownOptionError(UsageError, TypeError):
    """A keyword argument that does not exist, which Python itself calls a `TypeError`."""


class MatrixError(UsageError):
    """A matrix, or its file, that cannot be used."""


class UnverifiableError(AutoptxError):
    """No inputs were found on which a wrong kernel for a function would be caught."""


class NoGpuError(AutoptxError):
    """There is no driver, or no GPU that it can use."""

    exit_status = 4


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised so that it unwinds as Ctrl-C does."""
