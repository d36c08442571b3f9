"""Builds GiMMiK's kernels, with no GPU, into a folder that later runs reuse."""

import hashlib
import json
import lzma
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gimmik
from cuda.bindings import nvrtc

from autoptx.assembler.ptxas import AssemblerError, assemble, find_ptxas
from autoptx.errors import AutoptxError
from autoptx.measure.placement import Case, Placement
from autoptx.problem.product import Problem
from autoptx.problem.target import find_target
from benchmarks.cases import SuiteCase
from benchmarks.peers.survey import Finding

FORMAT = 1
ENTRY = "gimmik_mm"
_ALIGN_BYTES = 128  # the most that PyFR promises GiMMiK


@dataclass(frozen=True)
class Inputs:
    """Everything that GiMMiK's source depends on. It bakes n and the pitches in."""

    problem: Problem
    n: int
    ld: int
    arch: str

    def variants(self) -> Iterator[tuple[str, dict[str, Any], Callable[[], str]]]:
        """The name and launch data of each kernel, and a function that renders it."""
        problem, element = self.problem, self.problem.dtype.b
        if problem.dtype.name not in ("f64", "f32") or problem.layout != "row":
            return
        if not problem.rounded.nnz:
            return
        number = int(self.arch.removeprefix("sm_"))
        for generator in (_LazyPtx, _LazyCuda):
            mm = generator(
                problem.a.dense().astype(element.storage),
                beta=problem.beta,
                aligne=math.gcd(self.ld, _ALIGN_BYTES // element.size),
                n=self.n,
                ldb=self.ld,
                ldc=self.ld,
            )
            for render, meta in mm.kernels(
                element.storage,
                ENTRY,
                sigs=mm.sigs,
                compute_capability=divmod(number, 10),
                smem_max=find_target(self.arch).shared_per_block,
            ):
                variant = meta.get("variant") or f"{meta['tplname']}/w{meta['width']}"
                yield f"{mm.platform}:{variant}", meta, render


@dataclass(frozen=True)
class Recipe:
    """One kernel, and where it is kept."""

    inputs: Inputs
    variant: str
    folder: Path

    @property
    def path(self) -> Path:
        """Named for the inputs of the source, as rendering a large one takes seconds."""
        inputs = self.inputs
        source = FORMAT, gimmik.__version__, inputs.problem.hash, inputs.problem.key
        key = *source, inputs.n, inputs.ld, inputs.arch, self.variant
        return self.folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.xz"

    @property
    def cost(self) -> int:
        """What to sort by: the time to build grows with the unrolled terms."""
        return 0 if "dmma" in self.variant else self.inputs.problem.a.nnz

    def load(self) -> tuple[dict[str, Any], bytes]:
        """The launch data and the cubin. If the build failed, the first has only `error`."""
        header, _, cubin = lzma.decompress(self.path.read_bytes()).partition(b"\n")
        return json.loads(header), cubin


def list_recipes(
    case: SuiteCase, finding: Finding | None, arch: str, folder: Path
) -> list[list[Recipe]]:
    """For each part, the variants that a survey found best, or else all of them."""
    recipes, placed = [], Case(case.n, case.product.align)
    for part in case.product.parts:
        inputs = Inputs(part, case.n, Placement(part, placed).b[0].ld, arch)
        names = (finding and finding.variants) or [name for name, _, _ in inputs.variants()]
        recipes.append([Recipe(inputs, name, folder) for name in names])
    return recipes


def build(recipe: Recipe) -> None:
    """Store the kernel, or why GiMMiK's source does not compile."""
    found = (each for each in recipe.inputs.variants() if each[0] == recipe.variant)
    if (variant := next(found, None)) is None:
        raise AutoptxError(f"GiMMiK {gimmik.__version__} offers no {recipe.variant} here")
    _, meta, render = variant
    launch = {name: meta[name] for name in ("args", "grid", "block")}
    launch["maps"] = {
        name: {field: spec[field] for field in ("operand", "box", "global_dim", "global_stride")}
        for name, spec in meta["operands"].items()
    }
    compile_source = _assemble if recipe.variant.startswith("ptx:") else _compile_cuda
    try:
        cubin = compile_source(render(), recipe.inputs.arch)
    except AssemblerError as error:
        launch, cubin = {"error": str(error)}, b""
    recipe.folder.mkdir(parents=True, exist_ok=True)
    unfinished = recipe.path.with_suffix(f".{os.getpid()}")
    unfinished.write_bytes(lzma.compress(json.dumps(launch).encode() + b"\n" + cubin))
    unfinished.replace(recipe.path)


class _Lazy:
    """Hands back a function in place of each source, so that only wanted ones are rendered."""

    def _render_kernel(self, *args: Any) -> Callable[[], str]:
        return partial(super()._render_kernel, *args)  # type: ignore[misc]


class _LazyPtx(_Lazy, gimmik.PTXMatMul):  # type: ignore[misc]
    pass


class _LazyCuda(_Lazy, gimmik.CUDAMatMul):  # type: ignore[misc]
    pass


def _assemble(ptx: str, arch: str) -> bytes:
    # From sm_90 GiMMiK asks for the `a` target, which lifts the limit on static shared memory.
    specific = re.search(rf"^\.target {arch}a", ptx, re.M)
    if (ptxas := find_ptxas(arch=arch)) is None:
        raise AutoptxError(f"no ptxas for {arch} was found")
    return assemble(ptx, f"{arch}a" if specific else arch, ptxas)


def _compile_cuda(source: str, arch: str) -> bytes:
    """Compile with the flags that PyFR uses."""
    flags = [f"--gpu-architecture={arch}".encode(), b"--ftz=true", b"--fmad=true"]
    _, program = nvrtc.nvrtcCreateProgram(f'extern "C" {{{source}}}'.encode(), b"k.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise AssemblerError(log[:500].decode(errors="replace"))
        if status:
            raise AutoptxError(f"NVRTC failed with {status.name}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
