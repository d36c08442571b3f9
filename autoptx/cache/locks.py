"""Tells whether a cache lies where a file lock may hold on one machine only."""

import os
import re

_MOUNTS = "/proc/self/mounts"
_SHARED_FILE_SYSTEMS = {
    "9p", "afs", "beegfs", "ceph", "cifs", "dvs", "fuse", "gpfs", "lustre", "nfs", "nfs4", "panfs",
    "pvfs2", "smb3", "virtiofs", "wekafs",
}  # fmt: skip


def is_shared(path: str) -> bool:
    """Whether `path` is on a file system that other machines may write to."""
    try:
        with open(_MOUNTS, errors="surrogateescape") as table:
            rows = [line.split(" ") for line in table]
    except OSError:
        return False
    # The table writes blanks in octal, and a later mount hides an earlier one at the same place.
    kinds = {
        re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), place): kind.partition(".")[0]
        for _, place, kind, *_ in rows
    }
    place = os.path.realpath(path)
    while place not in kinds and place != os.path.dirname(place):
        place = os.path.dirname(place)
    return kinds.get(place) in _SHARED_FILE_SYSTEMS
