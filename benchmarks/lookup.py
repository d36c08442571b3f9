"""Times lookups with the lone reader, in caches of 100 and 10,000 entries. Needs no GPU.

    python -m benchmarks.lookup

The entry that is looked up holds a real kernel. Its timings, and the other entries, are made up.
"""

import py_compile
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from autoptx.cache import reader
from autoptx.cache.store import Store
from autoptx.dtypes import Matrix
from autoptx.options import make_problem
from autoptx.plan import list_candidates, shortlist
from autoptx.ptxas import assemble, find_ptxas
from autoptx.results import Breadth, Tuning, Winner
from autoptx.target import find_target
from autoptx.templates import generate
from examples.demo_operator import face_interpolation

GPU = reader.Gpu("NVIDIA H200", (9, 0), 132)
RANGES = (1, 99), (100, 9_999), (10_000, 99_999), (100_000, 499_999), (500_000, 10**6)
N = 50_000
REPEATS = 101

START = f"""
import lone_reader
a = memoryview(open("a.bin", "rb").read()).cast("d", (96, 64))
kernel = lone_reader.open_cache("cache.sqlite").find(a, n={N}, gpu="H200")
assert kernel.ptx and kernel.cubin and not kernel.near_match
"""


def real_winners(a: Matrix) -> tuple[Winner, ...]:
    problem, target, ptxas = make_problem(a), find_target("sm_90"), find_ptxas()
    if not ptxas:
        sys.exit("this benchmark needs ptxas")
    (candidate,) = shortlist(problem, target, list_candidates(problem, target).candidates, N, 1)
    kernel = generate(problem, target, candidate)
    cubin = assemble(kernel.ptx, target.name, ptxas)
    print(f"{candidate.name}: {len(kernel.ptx):,} bytes of PTX, {len(cubin):,} of cubin")
    return tuple(Winner(low, high, kernel, cubin, high, 1e-5, 0.1) for low, high in RANGES)


def save(store: Store, a: Matrix, winners: tuple[Winner, ...]) -> None:
    store.save(Tuning(make_problem(a), GPU, 16, Breadth(), winners, (), 4e12, "", ""))


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1e3 * (time.perf_counter() - start)


def report(name: str, times: list[float], baseline: list[float] | None = None) -> None:
    best, median = (pick(times) - pick(baseline or [0]) for pick in (min, statistics.median))
    print(f"  {name:<52} best {best:7.2f} ms   median {median:7.2f} ms", flush=True)


def time_start(name: str, folder: Path) -> None:
    def run(script: str) -> float:
        command = [sys.executable, "-B", "-c", script]
        return milliseconds(lambda: subprocess.run(command, cwd=folder, check=True))

    pairs = [(run(START), run("pass")) for _ in range(REPEATS)]
    report(f"fresh process over a bare one, {name}", *map(list, zip(*pairs, strict=True)))


def time_lookup(name: str, path: str, a: object, near: bool = False, code: bool = True) -> None:
    cache = reader.open_cache(path)

    def look_up() -> None:
        kernel = cache.find(a, n=N, gpu="H200")
        assert kernel.near_match == near and (not code or kernel.cubin)

    report(name, [milliseconds(look_up) for _ in range(REPEATS)])


def main(folder: Path) -> None:
    store, a = Store(folder / "cache.sqlite"), face_interpolation(3)
    source = shutil.copy(reader.__file__, folder / "lone_reader.py")
    (folder / "a.bin").write_bytes(a.tobytes())
    winners, saved = real_winners(a), 0
    for entries in (100, 10_000):
        while saved * len(RANGES) < entries:
            save(store, a * (1 + saved), winners)
            saved += 1
        print(f"{entries:,} entries, exact hit on 96 x 64")
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        time_start("from source", folder)
        py_compile.compile(str(source))
        time_start("from bytecode", folder)
        time_lookup("a further lookup", store.path, a, code=False)
        time_lookup("the same, with A as nested lists", store.path, a.tolist(), code=False)
        time_lookup("the same, and unpacking the cubin", store.path, a)

    print("near match on 1029 x 343, every nonzero moved by a few ulps")
    random = np.random.default_rng(0)
    for density in (0.02, 0.25, 1):
        large = random.standard_normal((1029, 343)) * (random.random((1029, 343)) < density)
        save(store, large, winners)
        time_lookup(f"{density:.0%} nonzero", store.path, large * (1 + 1e-15), near=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
