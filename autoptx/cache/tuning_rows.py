"""Turns the result of a search into rows."""

import json
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, insert

from autoptx.cache import schema
from autoptx.cache.blobs import Blob, Content, add_blob, make_blob
from autoptx.cache.changes import add_baselines, add_gpu, add_missing_tables, drop_unused, vacate
from autoptx.cache.connections import driver_connection
from autoptx.cache.functions import function_row
from autoptx.cache.matrices import matrix_row
from autoptx.cache.records import same_key, select_entries
from autoptx.lookup.entries import checksum
from autoptx.problem.computation import Computation
from autoptx.problem.function import Function
from autoptx.problem.kernel import GENERATOR
from autoptx.problem.results import Baseline, Tuning, Winner
from autoptx.version import __version__


class TuningRows:
    """A tuning whose code and matrix have been hashed and compressed."""

    def __init__(self, tuning: Tuning, label: str) -> None:
        self._tuning, self._label = tuning, label
        self._blobs: dict[str, Blob] = {}
        if isinstance(problem := tuning.problem, Function):
            self._table, self._row = schema.functions, function_row(problem)
        else:
            self._table, self._row = schema.matrices, matrix_row(problem.a, self._keep)
        self._entries = [_entry_row(tuning.problem, one, self._keep) for one in tuning.winners]

    def insert(self, db: Connection) -> None:
        """Store it in place of the entries that served its ranges of n."""
        tuning = self._tuning
        add_missing_tables(db)
        for blob in self._blobs.values():
            add_blob(driver_connection(db), blob)
        db.execute(insert(self._table).prefix_with("OR REPLACE"), self._row)
        key = tuning.problem.hash, tuning.problem.key, tuning.gpu, tuning.align
        ranges = [(winner.n_low, winner.n_high) for winner in tuning.winners]
        replaced = vacate(db, select_entries(db, *same_key(*key)), ranges)
        number = _add_tuning(db, tuning, self._label)
        db.execute(insert(schema.entries).values(tuning=number), self._entries)
        if replaced:
            drop_unused(db)

    def _keep(self, content: Content) -> str:
        blob = make_blob(content)
        self._blobs[blob.digest] = blob
        return blob.digest


def _add_tuning(db: Connection, tuning: Tuning, label: str) -> int:
    problem = tuning.problem
    row = {
        "uid": uuid.uuid4().hex,
        "matrix": problem.hash,
        "options": problem.key,
        "gpu": add_gpu(db, tuning.gpu),
        "align": tuning.align,
        "label": _storable(label),
        "breadth": json.dumps(asdict(tuning.breadth)),
        "bytes_per_column": problem.bytes_per_column,
        "copy_bytes_per_second": tuning.copy_bytes_per_second,
        "driver": tuning.driver,
        "assembler": tuning.assembler,
        "version": __version__,
        "generator": GENERATOR,
        "created": time.time(),
    }
    number = db.execute(insert(schema.tunings), row).lastrowid
    trials = [
        vars(trial) | {"families": ",".join(trial.families), "detail": _storable(trial.detail)}
        for trial in tuning.trials
    ]
    if trials:
        db.execute(insert(schema.trials).values(tuning=number), trials)
    baselines = [
        asdict(baseline) | {"uid": row["uid"], "timed_n": winner.timed_n}
        for winner in tuning.winners
        for baseline in _baselines_of(winner, tuning)
    ]
    add_baselines(db, baselines)
    return number


def _baselines_of(winner: Winner, tuning: Tuning) -> list[Baseline]:
    """The baselines at the sizes that it won, which for a large A may lie below its range."""
    rivals = (trial for trial in tuning.trials if trial.candidate != winner.kernel.candidate)
    searched = max((trial.n for trial in rivals if trial.n <= winner.timed_n), default=0)
    first = min(winner.n_low, winner.timed_n)
    own = [one for one in tuning.baselines if first <= one.n <= winner.timed_n]
    return own or [one for one in tuning.baselines if one.n == searched]


def _entry_row(
    problem: Computation, winner: Winner, keep: Callable[[Content], str]
) -> dict[str, Any]:
    kernel = winner.kernel
    names = "candidate", "families", "arithmetic", "k_parts", "algorithm"
    values = {name: getattr(kernel, name) for name in names} | kernel.launch._asdict()
    facts = "\n".join(f"{name}={_fact(value)}" for name, value in values.items())
    ptx, cubin = keep(kernel.ptx.encode()), keep(winner.cubin)
    measured = "n_low", "n_high", "timed_n", "seconds", "error", "shrunk"
    return {name: getattr(winner, name) for name in measured} | {
        "kernel": facts,
        "ptx": ptx,
        "cubin": cubin,
        "checksum": checksum(problem.hash, problem.key, facts, ptx, cubin),
    }


def _fact(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " ".join(map(_fact, value))
    return value if isinstance(value, str) else str(int(value))


def _storable(text: str) -> str:
    """A file name need not be valid UTF-8, but SQLite's text must."""
    return text.encode(errors="backslashreplace").decode()
