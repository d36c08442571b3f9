"""Where a cache lies."""

import errno
import os

FilePath = str | os.PathLike[str]


def default_cache_path() -> str:
    """`$AUTOPTX_CACHE`, or else a file in the user's cache directory."""
    folder = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(folder):
        folder = os.environ.get("LOCALAPPDATA") or "~/.cache"
    default = os.path.join(folder, "autoptx", "cache.sqlite")
    return os.path.expanduser(os.environ.get("AUTOPTX_CACHE") or default)


def absolute_path(path: FilePath) -> str:
    """The file that `path` names now, whatever the working directory is later."""
    folder, name = os.path.split(expanded := os.path.expanduser(path))
    if os.pardir in folder:  # `link/..` is above the link's target, which `abspath` ignores
        expanded = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(expanded)


def check_home(path: str) -> None:
    """Refuse a path through a missing directory called `~`, which was meant as the home."""
    above, tilde, _ = (path + os.sep).replace(os.sep, "/").rpartition("/~/")
    if tilde and not os.path.isdir(above + tilde):
        advice = "there is no home directory; give a full path, with --cache or $AUTOPTX_CACHE"
        raise OSError(errno.ENOENT, advice)


def make_folder(path: str) -> None:
    check_home(path)
    os.makedirs(path, exist_ok=True)
