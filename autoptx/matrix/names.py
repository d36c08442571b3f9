"""What the name of a file says about the matrix in it."""

import re
from pathlib import PurePosixPath

_PACKING = re.compile(r"(\.(gz|bz2|xz|zip))*$", re.IGNORECASE)
MATRIX_SUFFIXES = ".mtx", ".mm", ".npy", ".npz", ".mat"
TAR_SUFFIXES = ".tar", ".tgz"
TABLE_SUFFIXES = ".txt", ".dat", ".csv", ".tsv"


def _unpacked(name: str) -> PurePosixPath:
    return PurePosixPath(_PACKING.sub("", PurePosixPath(name).name, count=1))


def suffix_of(name: str) -> str:
    """`.mtx` for `operators/A.MTX.gz`."""
    return _unpacked(name).suffix.lower()


def stem_of(name: str) -> str:
    """`A` for `operators/A.MTX.gz`."""
    return _unpacked(name).stem


def is_hidden(name: str) -> bool:
    """Whether it starts with a dot, like the `._A.mtx` that macOS adds to archives."""
    return PurePosixPath(name).name.startswith(".")
