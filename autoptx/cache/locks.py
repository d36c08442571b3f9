"""Tells whether a cache lies where file locks cannot be trusted."""

import os
import re

_SHARED_FILE_SYSTEMS = {
    "9p", "afs", "beegfs", "ceph", "cifs", "dvs", "fuse.ceph-fuse", "fuse.daos", "fuse.glusterfs",
    "fuse.sshfs", "gpfs", "lustre", "nfs", "nfs4", "panfs", "smb3", "wekafs",
}  # fmt: skip


def lock_warning(path: str, mounts: str = "/proc/self/mounts") -> str | None:
    """What to tell a user who is about to write to the cache at `path`, if anything."""
    try:
        with open(mounts, errors="surrogateescape") as table:
            rows = [line.split(" ") for line in table]
    except OSError:
        return None
    # The table writes blanks in octal, and a later mount hides an earlier one at the same place.
    kinds = {re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), row[1]): row[2] for row in rows}
    place = os.path.realpath(path)
    while place not in kinds and place != os.path.dirname(place):
        place = os.path.dirname(place)
    if kinds.get(place) not in _SHARED_FILE_SYSTEMS:
        return None
    return (
        f"{path} is on a {kinds[place]} file system, whose locks cannot be trusted: two jobs that "
        "write to it at once may damage it. Give each job its own --cache, and join them with "
        "`autoptx cache merge`."
    )
