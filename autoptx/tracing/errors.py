"""Refuses what cannot be traced, and names the line of the user's code that did it."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from autoptx.errors import UsageError

ARRAY_LIBRARIES = {"autoptx", "cupy", "cupyx", "jax", "ml_dtypes", "numpy", "scipy", "torch"}


class TraceError(UsageError):
    """Code that a fused function cannot hold."""


def mixes_columns(what: str) -> TraceError:
    return TraceError(
        f"{what}, but the columns must stay independent of each other. They are the last axis of "
        "each argument, or the first with fuse(columns=0). Work along another axis, or do this "
        "outside the fused function"
    )


def is_library(module: str, file: str) -> bool:
    """Whether code belongs to Python or to an array library, and so not to the user."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's script may have such a name too
        return file.startswith(("<frozen", traceback.__file__.rpartition("traceback")[0]))
    return package in ARRAY_LIBRARIES


@contextmanager
def naming_the_line() -> Iterator[None]:
    """NumPy and Python refuse a stand-in with errors of their own, which get the line too."""
    try:
        yield
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        places = [
            (frame.f_code, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not is_library(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
        ]
        if not places:
            raise
        code, line = places[-1]
        source = traceback.FrameSummary(code.co_filename, line, code.co_name).line
        place = f"{code.co_filename}:{line}, in {code.co_name}" + (f": `{source}`" * bool(source))
        reason = str(error)
        if not isinstance(error, UsageError):
            reason = f"{type(error).__name__}: {reason}"
        if isinstance(error, TypeError) and ("Traced" in reason or "Uniform" in reason):
            reason += ". Write NumPy's functions, such as np.exp, whichever library holds the data"
        raise TraceError(f"{place}: {reason}").with_traceback(error.__traceback__) from None
