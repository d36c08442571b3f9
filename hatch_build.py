"""Gives the wheel `autoptx/cache/reader.py`, which is made from `autoptx/lookup`."""

import runpy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ReaderHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        if version != "editable":  # where a copy would only go stale
            maker = runpy.run_path(str(Path(self.root, "autoptx/cache/lone_reader.py")))
            reader = Path(self._folder.name, "reader.py")
            reader.write_bytes(maker["reader_source"]().encode())
            build_data["force_include"][str(reader)] = "autoptx/cache/reader.py"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
