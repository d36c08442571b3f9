"""Runs PyFR's vortex on boxes with its own kernels and with autoptx's, and compares the two."""

import json
import math
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from configparser import ConfigParser
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from autoptx.cache.reader import default_cache_path

EXAMPLE = Path(__file__).parents[1] / "examples" / "pyfr"
# Each shape's order, and the cubes along an edge: enough that a right-hand side far exceeds L2.
BOXES = {"hex": (3, 32), "tet": (4, 20), "pri": (4, 24)}
PRECISIONS = {"f32": "single", "f64": "double"}
CASES = [f"{shape}-{dtype}" for dtype in PRECISIONS for shape in BOXES]
# Solutions agree if they differ by at most so many roundings of the largest value in each step.
ROUNDINGS_PER_STEP = 2


@dataclass(frozen=True)
class Runner:
    folder: Path
    cache: Path
    steps: int
    cubes: int | None
    deadline: float

    def prepare(self, case: str) -> None:
        """Write the case, and run it once to fill PyFR's cache of compiled kernels."""
        shape, dtype = case.split("-")
        order, cubes = BOXES[shape]
        mesh, config = self._files(case)
        self._python(EXAMPLE / "box.py", shape, self.cubes or cubes, f"{mesh}.msh")
        self._python("-m", "pyfr", "import", f"{mesh}.msh", mesh)
        settings = ConfigParser(interpolation=None)
        settings.optionxform = str  # type: ignore[assignment, method-assign]
        settings.read(EXAMPLE / "vortex.ini")
        settings.remove_section("soln-plugin-writer")
        settings["backend"]["precision"] = PRECISIONS[dtype]
        settings["solver"]["order"] = str(order)
        with config.open("w") as file:
            settings.write(file)
        self._run(case, "stock", 2)

    def compare(self, case: str, variants: list[str]) -> dict[str, Any]:
        mesh, config = self._files(case)
        started = time.monotonic()
        self._python("-m", "autoptx", "pyfr", "tune", mesh, config, "--cache", self.cache)
        record = {"case": case, "steps": self.steps, "tune_s": time.monotonic() - started}
        record["stock"] = self._run(case, "stock", self.steps)
        first, stock = np.load(f"{config}.stock.npy")
        largest = np.abs(stock).max()
        record["change"] = float(np.abs(stock - first).max() / largest)
        allowed = ROUNDINGS_PER_STEP * self.steps * float(np.finfo(stock.dtype).eps)
        for variant in variants:
            result = record[variant] = self._run(case, variant, self.steps)
            ours = np.load(f"{config}.{variant}.npy")[1]
            result["difference"] = float(np.abs(ours - stock).max() / largest)
            result["agrees"] = result["difference"] <= allowed
        return record

    def _files(self, case: str) -> tuple[Path, Path]:
        return self.folder / f"{case}.pyfrm", self.folder / f"{case}.ini"

    def _run(self, case: str, variant: str, steps: int) -> Any:
        args = variant, *self._files(case), self.cache, steps, time.time()
        return json.loads(self._python("-m", "benchmarks.pyfr_case", *args).splitlines()[-1])

    def _python(self, *args: object) -> str:
        left = None if self.deadline == math.inf else self.deadline - time.monotonic()
        command = [sys.executable, *map(str, args)]
        return subprocess.run(
            command, stdout=subprocess.PIPE, text=True, check=True, timeout=left
        ).stdout


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(CASES))
@click.option("--cache", type=Path, default=default_cache_path, help="autoptx's cache.")
@click.option("--steps", type=click.IntRange(2), default=100)
@click.option("--cubes", type=click.IntRange(2), help="Along an edge, in place of the default.")
@click.option("--unfused", is_flag=True, help="Also run autoptx with no fusion.")
@click.option("--deadline", type=float, default=math.inf, help="Stop within this many seconds.")
def main(
    cases: tuple[str, ...],
    cache: Path,
    steps: int,
    cubes: int | None,
    unfused: bool,
    deadline: float,
) -> None:
    cases, variants = cases or tuple(CASES), ["fused"] + ["unfused"] * unfused
    failed = False
    with TemporaryDirectory() as folder:
        runner = Runner(Path(folder), cache, steps, cubes, time.monotonic() + deadline)
        try:
            # Nothing is timed yet, so all cases may share the GPU.
            with ThreadPoolExecutor(len(cases)) as pool:
                list(pool.map(runner.prepare, cases))
            for case in cases:
                record = runner.compare(case, variants)
                click.echo(json.dumps(record))
                failed |= any(record[v]["misses"] or not record[v]["agrees"] for v in variants)
        except subprocess.SubprocessError as error:
            raise click.ClickException(str(error)) from None
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
