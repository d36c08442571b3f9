"""Picks entries by what a user typed."""

import os
import re
import time
from collections.abc import Sequence

from autoptx.cache.records import Entry
from autoptx.lookup.errors import RequestError
from autoptx.lookup.gpu import match_gpus
from autoptx.lookup.key import dtype_name
from autoptx.options import parse_sizes, read_file

_SECONDS_PER_DAY = 86_400


def pick_entries(
    entries: list[Entry],
    names: Sequence[str] = (),
    *,
    gpu: str | None = None,
    dtype: str | None = None,
    n: str | None = None,
    outdated: bool = False,
    older_than: float | None = None,
    transpose: bool = False,
    chop: str | None = None,
) -> list[Entry]:
    """The entries that any of `names` stands for, and that pass every filter.

    A name is an entry's number, a matrix file, or at least eight digits of a matrix's hash.
    `transpose` and `chop` apply to the files.
    """
    gpus = sorted({entry.gpu for entry in entries})
    if gpu is not None:
        gpus = match_gpus(gpu, gpus)
        if len(gpus) > 1:
            raise RequestError(f"{gpu!r} fits several GPUs: {'; '.join(map(str, gpus))}")
    if older_than is not None and not older_than >= 0:
        raise RequestError(f"an age must be zero or more days, not {older_than}")
    if (transpose or chop is not None) and not names:
        raise RequestError("--transpose and --chop apply to a matrix file, so name one")
    numbers, hashes = _resolve(names, transpose, chop)
    dtype = None if dtype is None else dtype_name(dtype)
    ranges = None if n is None else parse_sizes(n)
    return [
        entry
        for entry in entries
        if (not names or entry.id in numbers or entry.matrix.startswith(hashes))
        and entry.gpu in gpus
        and dtype in (None, entry.options["dtype"])
        and (not ranges or entry.overlaps(ranges))
        and (not outdated or entry.outdated)
        and (older_than is None or time.time() - entry.created > older_than * _SECONDS_PER_DAY)
    ]


def _resolve(
    names: Sequence[str], transpose: bool, chop: str | None
) -> tuple[set[int], tuple[str, ...]]:
    numbers, hashes = set(), []
    for name in names:
        if re.fullmatch("[0-9]{1,7}", name):
            numbers.add(int(name))
        elif re.fullmatch("[0-9a-f]{8,64}", name) and not os.path.exists(name):
            hashes.append(name)
        else:
            hashes.append(read_file(name, transpose, chop).hash)
    return numbers, tuple(hashes)
