"""The results file: one JSON object a line, of which the last for each case counts."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from autoptx.errors import UsageError

FORMAT = 2

Record = dict[str, Any]


def read_records(paths: Iterable[Path]) -> dict[tuple[str, str], Record]:
    """By set and case."""
    records = {}
    for path in paths:
        for number, line in enumerate(path.read_text().splitlines(), 1):
            try:
                record = json.loads(line)
                if record["format"] != FORMAT:
                    raise ValueError(f"its format is {record['format']}, not {FORMAT}")
                records[record["set"], record["case"]] = record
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


def speed_up(record: Record) -> float | None:
    peer = best_peer(record)
    return peer[1] / record["autoptx_us"] if peer else None


def share_of_floor(record: Record) -> float:
    return record["floor_us"] / record["autoptx_us"]


def describe(record: Record) -> str:
    if "error" in record:
        return f"{record['case']}: {record['error']}"
    figures = [f"{record['autoptx_us']:.2f} us", f"{share_of_floor(record):.2f} of the floor"]
    if peer := best_peer(record):
        figures.append(f"{speed_up(record):.2f}x {peer[0]}")
    return f"{record['case']}: {', '.join(figures)}, {record['candidate']}"
