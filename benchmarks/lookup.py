"""Times lookups with the lone reader, and the storing of a large winner. Needs no GPU.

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
from types import SimpleNamespace

import click
import numpy as np
import scipy.sparse

from autoptx.assembler.ptxas import assemble_with_any
from autoptx.cache.lone_reader import reader_source
from autoptx.cache.store import Store
from autoptx.dtypes import Matrix
from autoptx.lookup.find import open_cache
from autoptx.lookup.gpu import Gpu
from autoptx.options import make_problem
from autoptx.plan import Planner
from autoptx.problem.product import Problem
from autoptx.problem.results import Breadth, Tuning, Winner
from autoptx.problem.target import find_target
from autoptx.templates import render
from examples.demo_operator import face_interpolation

GPU = Gpu("NVIDIA H200", (9, 0), 132)
RANGES = (1, 99), (100, 9_999), (10_000, 99_999), (100_000, 499_999), (500_000, 10**6)
N = 50_000
REPEATS = 101

START = f"""
import lone_reader
a = memoryview(open("a.bin", "rb").read()).cast("d", (96, 64))
kernel = lone_reader.open_cache("cache.sqlite").find(a, n={N}, gpu="H200")
assert kernel.ptx and kernel.cubin and not kernel.near_match
"""


def real_winners(problem: Problem) -> tuple[Winner, ...]:
    planner = Planner(problem, find_target("sm_90"))
    bare = render(planner.plan(planner.first_choice(N)))
    kernel = bare.complete(problem)
    cubin = bare.with_cubin(assemble_with_any(bare.kernel.ptx, "sm_90")).cubin(problem)
    print(f"{kernel.candidate}: {len(kernel.ptx):,} bytes of PTX, {len(cubin):,} of cubin")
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
    cache = open_cache(path)

    def look_up() -> None:
        kernel = cache.find(a, n=N, gpu="H200")
        assert kernel.near_match == near and (not code or kernel.cubin)

    report(name, [milliseconds(look_up) for _ in range(REPEATS)])


def time_lookups(folder: Path) -> None:
    store, a = Store(folder / "cache.sqlite"), face_interpolation(3)
    source = folder / "lone_reader.py"
    source.write_text(reader_source())
    (folder / "a.bin").write_bytes(a.tobytes())
    winners, saved = real_winners(make_problem(a)), 0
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

    print("100,000 rows and 1,000,000 nonzeros")
    sparse = scipy.sparse.random_array(
        (10**5, 10**5), density=1e-4, format="csr", random_state=random
    )
    save(store, sparse, winners)
    parts = {name: getattr(sparse, name) for name in ("shape", "indptr", "indices", "data")}
    time_lookup("a csr_array", store.path, sparse)
    time_lookup("a coo_array", store.path, sparse.tocoo())
    time_lookup("an object with CSR arrays", store.path, SimpleNamespace(**parts))
    time_lookup("a near match of a csr_array", store.path, sparse * (1 + 1e-15), near=True)


def time_storing(folder: Path) -> None:
    problem = make_problem(np.random.default_rng(0).standard_normal((4096, 4096)), dtype="f16")
    winner = real_winners(problem)[0]
    tuning = Tuning(problem, GPU, 16, Breadth(), (winner,), (), 4e12, "", "")
    content = problem.a.nbytes + problem.a.nnz + len(winner.kernel.ptx) + len(winner.cubin)
    times, store = [], Store(folder / "large.sqlite")
    for _ in range(5):
        Path(store.path).unlink(missing_ok=True)
        times.append(milliseconds(lambda: store.save(tuning)))
    stored = Path(store.path).stat().st_size
    report(f"4096 x 4096 in f16: {content >> 20} MiB stored as {stored >> 20}", times)


@click.command("lookup")
def lookup() -> None:
    """Time lookups, and the storing of a large winner. Needs no GPU."""
    with tempfile.TemporaryDirectory() as folder:
        time_lookups(Path(folder))
        time_storing(Path(folder))
