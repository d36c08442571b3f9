"""Turns A into its row of `matrices` and two blobs, and back."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from autoptx.cache import schema
from autoptx.cache.blobs import Content, read_blob
from autoptx.dtypes import Matrix
from autoptx.lookup.errors import Damage
from autoptx.lookup.hashing import csr_pattern
from autoptx.matrix.checks import Sparse, check_shape, is_small
from autoptx.matrix.constant import ConstantMatrix


def matrix_row(a: ConstantMatrix, keep: Callable[[Content], str]) -> dict[str, Any]:
    nonzeros = a.nonzeros().astype("<f8", copy=False)
    return {
        "hash": a.hash,
        "m": a.shape[0],
        "k": a.shape[1],
        "nnz": nonzeros.size,
        "norm": _frobenius_norm(nonzeros),
        "pattern": keep(a.pattern()),
        "nonzeros": keep(nonzeros.view("u1").data),
    }


def _frobenius_norm(nonzeros: Matrix) -> float:
    # The largest scales the squares, lest they overflow. Parts keep the temporaries in the cache.
    largest = float(max(nonzeros.max(initial=0), -nonzeros.min(initial=0)))
    parts = np.array_split(nonzeros, 1 + nonzeros.size // 2**15)
    return largest * math.sqrt(sum(np.square(part / largest).sum() for part in parts))


def read_matrix(db: Connection, matrix_hash: str) -> Matrix | Sparse:
    """A as an array, or as a CSR array if a side is over 4096."""
    subject = f"matrix {matrix_hash!s:.12}"
    row = db.execute(select(schema.matrices).where(schema.matrices.c.hash == matrix_hash)).first()
    if row is None:
        raise Damage(f"{subject} is missing")
    try:
        nonzeros = np.frombuffer(read_blob(db, row.nonzeros), dtype="<f8")
        a = _join_matrix((row.m, row.k), read_blob(db, row.pattern), nonzeros)
        if ConstantMatrix(a).hash != matrix_hash:
            raise Damage(f"{subject} fails its checksum")
        # A near match is found by the norm. Its last bits depend on the CPU that summed it.
        if row.nnz != nonzeros.size or not math.isclose(row.norm, _frobenius_norm(nonzeros)):
            raise Damage(f"{subject} has the wrong norm or count of nonzeros")
    except (struct.error, TypeError, ValueError) as error:
        raise Damage(f"{subject} fails its checksum") from error
    return a


def _join_matrix(shape: tuple[int, int], pattern: bytes, nonzeros: Matrix) -> Matrix | Sparse:
    if is_small(check_shape(shape)):
        a = np.zeros(len(pattern))
        a[np.frombuffer(pattern, dtype=np.bool_)] = nonzeros
        return a.reshape(shape)
    from scipy.sparse import csr_array

    if not pattern.startswith(header := csr_pattern(shape, b"", b"")):
        raise ValueError("the pattern is that of another shape")
    starts, columns = np.split(np.frombuffer(pattern, "<i4", offset=len(header)), [shape[0] + 1])
    return csr_array((nonzeros, columns, starts), shape, copy=True)
