"""Reads the TOML files that list jobs."""

import math
import os
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from autoptx.commands.shared.output import say
from autoptx.commands.shared.problems import Settings, label_of
from autoptx.errors import UsageError
from autoptx.options import thousands_warning

_JOB_FILE_VERSION = 1
_MAX_JOB_FILE_BYTES = 1 << 20


class JobSource(NamedTuple):
    """One job as the user wrote it. `origin` goes before an error in its options."""

    origin: str
    paths: Sequence[str]
    settings: Settings
    name: str = ""  # only a job file can give one

    @property
    def label(self) -> str:
        return self.name or label_of(self.paths)


def read_job_file(path: str, settings: Settings) -> Iterator[JobSource]:
    document = _read_toml(path)
    version = document.pop("version", _JOB_FILE_VERSION)
    if version not in (_JOB_FILE_VERSION, str(_JOB_FILE_VERSION)):
        raise UsageError(
            f"{path}: this autoptx reads job files of version {_JOB_FILE_VERSION} only, "
            f"not {version!r}"
        )
    tables = document.pop("job", None)
    if not tables or not isinstance(tables, list) or not all(type(t) is dict for t in tables):
        raise UsageError(f'{path}: each job is a [[job]] table with a key matrix = "FILE"')
    defaults = _override(settings, document, f"{path}: ")
    for number, table in enumerate(tables, 1):
        origin = f"{path}, job {number}: "
        names = table.pop("matrix", None)
        names = names if isinstance(names, list) else [names]
        if not names or not all(isinstance(name, str) and "\0" not in name for name in names):
            raise UsageError(f"{origin}'matrix' must be a file, a directory or a list of them")
        files, name = [str(Path(path).parent / one) for one in names], table.pop("name", "")
        options = _override(defaults, table, origin)
        if not isinstance(name, str):
            raise UsageError(f"{origin}'name' must be text")
        if name and not options["fuse"] and (len(files) > 1 or os.path.isdir(files[0])):
            raise UsageError(f"{origin}'name' is for one operator, not a directory or a list")
        yield JobSource(origin, files, options, name)


def _read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_JOB_FILE_BYTES + 1)
        if len(data) > _MAX_JOB_FILE_BYTES:
            raise ValueError(f"a job file is limited to {_MAX_JOB_FILE_BYTES >> 20} MiB")
        return tomllib.loads(data.decode("utf-8-sig"), parse_float=_parse_float)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a usable TOML file: {error}") from None


def _parse_float(text: str) -> float | str:
    """A number that a double may have lost stays text, so that its option can refuse it."""
    number = float(text)
    return number if number and math.isfinite(number) else text


def _override(settings: Settings, table: dict[str, Any], origin: str) -> Settings:
    merged = dict(settings)
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in settings:
            known = ", ".join(sorted(option.replace("_", "-") for option in settings))
            raise UsageError(f"{origin}unknown key {key!r}; the options are {known}")
        is_flag = isinstance(settings[name], bool) or name == "compare"
        if is_flag != isinstance(value, bool):
            raise UsageError(f"{origin}{key} must {'' if is_flag else 'not '}be true or false")
        # Every other value is read as it would be on the command line.
        items = value if isinstance(value, list) else [value]
        merged[name] = value if is_flag else ", ".join(map(str, items))
        if name == "n" and (warning := thousands_warning(merged[name])):
            say(f"{origin}{warning}")
    return merged
