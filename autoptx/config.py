"""Reads the TOML files of `configs/`."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def read_config(name: str) -> dict[str, Any]:
    package = Path(__file__).parent
    # The wheel carries the folder inside the package; a checkout has it beside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return tomllib.loads((folder / f"{name}.toml").read_text(encoding="utf-8"))
