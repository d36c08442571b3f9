"""Names the files that are not read, each with the way out."""

import re
from collections.abc import Collection

from autoptx.lookup.functions import HASH_MEMBER

CONVERT = "convert A to .mtx, .npy or .npz"

# Each pattern is matched with a file's first bytes.
_BY_START = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"\x89HDF": f"an HDF5 or NetCDF-4 file; {CONVERT}",
    rb"CDF[\x01\x02\x05]": f"a NetCDF file; {CONVERT}",
    rb'(?s).{4}\x00{4}\{\s*"': "a safetensors file; load A from it, and save it with numpy.save",
    rb"MATLAB 7\.3": "a MATLAB 7.3 file, which is HDF5; save A with `save -v7`",
    rb"# Created by Octave": "Octave's own text format; save A with `save -v7`",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip, bzip2 or xz",
    rb"SQLite format 3": "an SQLite database; a cache is given with --cache",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded; save A with numpy.save",
    rb"\x00\x12\x7b\x50": "a PETSc binary file; write a .mtx with PETSC_VIEWER_ASCII_MATRIXMARKET",
    rb"(?i)[^\n%#]*\n[ \d]+\r?\n[rcpiq][suhzr][ae] +\d": "a Harwell-Boeing or Rutherford-Boeing "
    f"file; download its Matrix Market form, or {CONVERT} (scipy.io.hb_read reads some)",
}
# Each is searched for in the first line that is not a comment.
_BY_LINE = {
    r"(?i)^<(!doctype html|html|head|body)": "a web page (HTML), not a matrix; download it again",
    r"^<": f"XML or HTML; {CONVERT}",
    r"^[\[{]": f"JSON, or a list as a program prints it; {CONVERT}",
    r"[\x00-\x08]": f"a binary file of an unknown kind; {CONVERT}",
}
_BY_MEMBER = {
    HASH_MEMBER: "a saved function, not a matrix; `tune` and `emit` take it alone, as a plain file",
    r"xl/workbook\.xml|content\.xml": "a spreadsheet; save the sheet as .csv",
    r".*/data\.pkl": "a PyTorch file, whose pickle is never loaded; save A with numpy.save",
}


def kind_by_start(head: bytes) -> str:
    if b"matrixmarket" in head[:64].lower():
        return ""
    return next((kind for start, kind in _BY_START.items() if re.match(start, head)), "")


def kind_by_line(line: str) -> str:
    return next((kind for pattern, kind in _BY_LINE.items() if re.search(pattern, line)), "")


def kind_by_members(names: Collection[str]) -> str:
    """What a zip archive with these files is, or "" if it may hold a matrix."""
    for member, kind in _BY_MEMBER.items():
        if any(re.fullmatch(member, name) for name in names):
            return kind
    return ""
