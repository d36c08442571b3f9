"""Turns a fused function into its row of `functions`, and back."""

from typing import Any

from sqlalchemy import Connection, select

from autoptx.cache import schema
from autoptx.cache.connections import has_table
from autoptx.errors import MatrixError
from autoptx.lookup.errors import Damage
from autoptx.problem.computation import counts_of
from autoptx.problem.function import Function
from autoptx.problem.function_file import function_bytes, function_from_bytes


def function_row(function: Function) -> dict[str, Any]:
    counts = counts_of(function)
    return {
        "hash": function.hash,
        "dtype": function.dtype.name,
        "m": counts.outputs,
        "k": counts.inputs,
        "nnz": counts.nonzeros,
        "file": function_bytes(function),
    }


def function_hashes(db: Connection) -> list[str]:
    table = schema.functions
    return list(db.scalars(select(table.c.hash))) if has_table(db, table) else []


def read_function(db: Connection, function_hash: str) -> Function:
    subject = f"function {function_hash!s:.12}"
    row = db.execute(select(schema.functions).filter_by(hash=function_hash)).first()
    if row is None:
        raise Damage(f"{subject} is missing")
    try:
        function = function_from_bytes(row.file)
    except (MatrixError, TypeError) as error:
        raise Damage(f"{subject} cannot be read: {error}") from error
    if (function.hash, function.dtype.name) != (row.hash, row.dtype):
        raise Damage(f"{subject} fails its checksum")
    return function
