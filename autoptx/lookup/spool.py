"""Records a miss in a directory, for `autoptx tune --pending`."""

import os
import struct
from contextlib import suppress

from autoptx.lookup.choice import Lookup
from autoptx.lookup.entries import checksum
from autoptx.lookup.functions import HashedFunction
from autoptx.lookup.hashing import CsrMatrix, HashedMatrix
from autoptx.lookup.key import options_key
from autoptx.lookup.paths import make_folder


def record_miss(spool: str, request: Lookup, exact: bool) -> str:
    """Leave A and the request in the spool. Returns what to add to the reason for the miss."""
    import json

    a, key = request.a, json.loads(options_key(**request.options))
    if isinstance(a, HashedFunction):
        if not a.content:
            return " (a miss is recorded only if the function's file is given, not just its hash)"
        version, name, content = 3, f"{a.hash}.npz", a.content()
    else:
        version, name, content = _matrix_file(a)
    fields = {
        "format": version,
        "matrix": a.hash,
        "options": key,
        "n": request.n,
        "align": request.align,
    }
    text = json.dumps(fields | {"gpu": request.gpu, "exact": exact}, sort_keys=True)
    try:
        make_folder(spool)
        _ensure_file(os.path.join(spool, name), content)
        _ensure_file(os.path.join(spool, f"{checksum(text)}.json"), text.encode())
    except OSError as error:
        return f" (the miss could not be recorded in {spool}: {error.strerror})"
    return f" (recorded in {spool} for `autoptx tune --pending`)"


def _matrix_file(a: HashedMatrix) -> tuple[int, str, bytes]:
    """The format of a request for A, and the name and content of A's file."""
    if not isinstance(a, CsrMatrix):
        return 1, f"{a.hash}.npy", _npy("<f8", a.shape, a.data)
    import io
    import zipfile

    parts = {  # those of `scipy.sparse.save_npz`
        "format": _npy("|S3", (), b"csr"),
        "shape": _npy("<i8", (2,), struct.pack("<qq", *a.shape)),
        "indptr": _npy("<i4", (a.shape[0] + 1,), a.starts),
        "indices": _npy("<i4", (len(a.nonzeros),), a.columns),
        "data": _npy("<f8", (len(a.nonzeros),), a.data),
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content)  # with a fixed date
    return 2, f"{a.hash}.npz", file.getvalue()


def _npy(element: str, shape: tuple[int, ...], data: bytes) -> bytes:
    header = f"{{'descr': '{element}', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def _ensure_file(path: str, content: bytes) -> None:
    """Write `content` to `path`, unless it is there already and whole."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as stored:
                if stored.read(len(content) + 1) == content:
                    return
    # Ranks that race write the same bytes, and a rename shows all of them or none.
    partial = os.path.join(os.path.dirname(path), f".{os.urandom(16).hex()}.partial")
    try:
        with open(partial, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.remove(partial)
