"""The results file: one JSON object a line, of which the last for each case counts."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from autoptx.errors import UsageError
from benchmarks.cases import case_key

FORMAT = 1

Record = dict[str, Any]


def read_records(paths: Iterable[Path]) -> dict[tuple[Any, ...], Record]:
    records = {}
    for path in paths:
        for number, line in enumerate(path.read_text().splitlines(), 1):
            try:
                record = json.loads(line)
                if record["format"] != FORMAT:
                    raise ValueError(f"its format is {record['format']}, not {FORMAT}")
                records[case_key(record)] = record
            except (ValueError, KeyError, TypeError) as error:
                if isinstance(error, json.JSONDecodeError) and line.startswith("{"):
                    continue  # cut short by a run that was killed
                raise UsageError(f"{path}, line {number} is not a result: {error}") from None
    return records


def append_record(path: Path, record: Record) -> None:
    with path.open("a+") as file:
        file.seek(0)
        gap = "" if file.read()[-1:] in ("", "\n") else "\n"
        file.write(gap + json.dumps(record | {"format": FORMAT}) + "\n")


def best_peer(record: Record) -> tuple[str, float] | None:
    """The fastest library, and its microseconds."""
    times = [(library, peer["us"]) for library, peer in record["peers"].items()]
    return min(times, key=lambda pair: pair[1], default=None)


def set_name(record: Record) -> str:
    words = [record["dtype"], "streaming" if record["streaming"] else f"N = {record['n']:,}"]
    words += [f"beta = {record['beta']:g}"] * (record["beta"] != 0)
    words += ["column-major"] * (record["layout"] == "col")
    words += ["odd pitch"] * record["odd_pitch"]
    words += ["sums"] * ("+" in record["matrix"])
    return ", ".join(words)
