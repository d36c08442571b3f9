"""A fused function as a lookup knows it: by its hash, which covers its type and its layouts."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable

from autoptx.lookup.errors import RequestError
from autoptx.lookup.file import has_table
from autoptx.lookup.hints import Any, NamedTuple

HASH_MEMBER = "function_hash.npy"  # only a saved function has it; it ends in the 64 digits
_HASH_MEMBER_BYTES = 1024
_NO_PATH = "FUNCTION"


class HashedFunction(NamedTuple):
    """`content` gives the bytes of its file, and is None if only the hash was given."""

    hash: str
    content: Callable[[], bytes] | None
    label: str  # what the command of a miss calls it


def hash_function(given: Any) -> HashedFunction | None:
    """From a function, the path or the bytes of a saved one, or a hash. None for anything else."""
    if hasattr(given, "saved_bytes"):
        return HashedFunction(given.hash, given.saved_bytes, _NO_PATH)
    if isinstance(given, str) and _is_hash(given):
        return HashedFunction(given, None, _NO_PATH)
    if isinstance(given, bytes):
        import io

        return HashedFunction(_stated_hash(io.BytesIO(given), "the bytes"), lambda: given, _NO_PATH)
    if not isinstance(given, str | os.PathLike):
        return None

    def content() -> bytes:
        with open(given, "rb") as file:
            return file.read()

    path = os.fsdecode(given)
    return HashedFunction(_stated_hash(path, path), content, path)


def stored_dtype(db: sqlite3.Connection, function: HashedFunction) -> str | None:
    """Its type, if the cache has it."""
    if not has_table(db, "functions"):
        return None
    row = db.execute("SELECT dtype FROM functions WHERE hash = ?", (function.hash,)).fetchone()
    return str(row[0]) if row else None


def _is_hash(text: str) -> bool:
    return len(text) == 64 and not text.strip("0123456789abcdef")


def _stated_hash(file: Any, name: str) -> str:
    import zipfile
    import zlib

    fault = f"there is no saved function in {name}"
    damage = KeyError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error
    try:
        with zipfile.ZipFile(file) as archive, archive.open(HASH_MEMBER) as member:
            if _is_hash(digits := member.read(_HASH_MEMBER_BYTES)[-64:].decode()):
                return digits
    except OSError as error:
        fault = f"cannot read {name}: {error.strerror or error}"
    except damage:
        pass
    raise RequestError(f"{fault}; give a saved function, or A as a 2-D array or a sparse matrix")
