"""The named sets of cases. Each is a function of the matrix files that were given."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from autoptx import load_matrix
from autoptx.errors import UsageError
from benchmarks.cases import Product, Source, SuiteCase, streaming_size
from benchmarks.matrices import dense, pyfr, sparse, tensor

_PYFR_GROUPS: tuple[tuple[str, str, int | None, dict[str, Any]], ...] = (
    ("f64", "*", None, {}),
    ("f32", "p[246]-*", None, {"dtype": "f32"}),
    ("f16", "p[34]-*", None, {"dtype": "f16"}),
    ("f64, beta = 1", "p[34]-*-m[36]", None, {"beta": 1}),
    ("f64, odd pitch", "p3-*", None, {"odd_pitch": True}),
    ("f64, column-major", "p[34]-*", None, {"layout": "col"}),
    ("f64, n = 20,480", "p3-*", 20480, {}),
    ("f64, n = 256", "p3-*", 256, {}),
    ("f64, batches of 3, n = 4096", "p3-*", 4096, {"batch": True}),
)
_PYFR_SUMS = [
    (f"p3-{element}-{first}", f"p3-{element}-{second}")
    for element in ("hex", "tet")
    for first, second in (("m460", "m6"), ("m132", "m3"))
]

_LARGE_SHAPES = "256x256", "512x512", "1500x704", "128x4096", "4096x128", "2048x2048", "4096x4096"
_ODD_SHAPES = "320x288", "1000x1100"  # no tile divides both sides
_LARGE_KINDS = {
    "f64": "f64 and f16",
    "f16": "f64 and f16",
    "f32": "f32",
    "2:4": "2:4 and 1:2",
    "1:2": "2:4 and 1:2",
}
_FEWER_SHAPES = "512x512", "1500x704", "2048x2048"
_RARER_KINDS = ("bf16", "row"), ("s8", "row"), ("f64", "col"), ("f16", "col")

_TYPES_AND_LAYOUTS = ("f64", "row"), ("f32", "col"), ("f32", "row"), ("f64", "col")
_LAYOUT_NAMES = {"row": "row-major", "col": "column-major"}
_POINTS_AND_AXES = [(n, 3) for n in range(4, 11)] + [(n, 2) for n in (8, 9, 11, 13, 16)]
_ANTI_ALIASED_POINTS = range(4, 8)  # PyFR's orders 3 to 6, where its M7 is "interp"


def pyfr_set(files: Sequence[Path]) -> Iterator[SuiteCase]:
    """PyFR's 150 operators, as PyFR builds them. Files named like them take the place of all."""
    built = [Source(name, partial(pyfr.pyfr_operator, name)) for name in pyfr.NAMES]
    sources = {source.name: source for source in _read(files) or built}
    for group, pattern, size, options in _PYFR_GROUPS:
        for name, source in sources.items():
            if fnmatchcase(name, pattern):
                yield SuiteCase(group, Product((source,), **options), size)
    for names in _PYFR_SUMS:
        if sources.keys() >= set(names):
            yield SuiteCase("f64, joined sums", Product(tuple(sources[name] for name in names)))


def solvers_set(files: Sequence[Path]) -> Iterator[SuiteCase]:
    """The operators in the files, in f64 and f32 and in both layouts."""
    if not files:
        raise UsageError("this set has no matrices of its own, so name some files")
    for (dtype, layout), source in product(_TYPES_AND_LAYOUTS, _read(files)):
        yield SuiteCase(f"{dtype}, {_LAYOUT_NAMES[layout]}", Product((source,), dtype, layout))


def large_set(files: Sequence[Path]) -> Iterator[SuiteCase]:
    """Random dense, 2:4 and 1:2 matrices of up to 4096 x 4096."""
    if files:
        raise UsageError("this set takes no files")
    for shape, kind in product(_LARGE_SHAPES + _ODD_SHAPES, _LARGE_KINDS):
        if shape not in (_LARGE_SHAPES[0], *_ODD_SHAPES) or ":" not in kind:
            each = _random_product(shape, kind)
            yield from (SuiteCase("n = 1 and 16", each, n) for n in (1, 16))
            yield from (SuiteCase("n = 256 and 4096", each, n) for n in (256, 4096))
            yield SuiteCase(f"streaming, {_LARGE_KINDS[kind]}", each)
    for shape, (kind, layout) in product(_FEWER_SHAPES, _RARER_KINDS):
        each, trait = _random_product(shape, kind, layout), _LAYOUT_NAMES[layout]
        group = f"n = 16 and streaming, {trait if layout == 'col' else kind}"
        yield from (SuiteCase(group, each, size) for size in (16, None))


def sparse_set(files: Sequence[Path]) -> Iterator[SuiteCase]:
    """A 3-D elasticity matrix and a power-law graph of about 100,000 rows, and the files."""
    sources = [Source(_name_of(path), partial(_read_sparse, path)) for path in files]
    sources += [Source("power-law", sparse.power_law), Source("elasticity", sparse.elasticity)]
    for source, dtype in product(sources, ("f64", "f32")):
        each = Product((source,), dtype)
        yield from (SuiteCase(f"n = {n}", each, n) for n in (1, 16, 128))
        if streaming_size(each.problem) > 128:
            yield SuiteCase("streaming", each)


def tensor_product_set(files: Sequence[Path]) -> Iterator[SuiteCase]:
    """Interpolations, gradients and their transposes in 2-D and 3-D, and the files."""
    # Types and layouts take turns, so that each size and each kind meets them all.
    rows = [
        (kind, *size, *_TYPES_AND_LAYOUTS[(across + down) % len(_TYPES_AND_LAYOUTS)])
        for down, size in enumerate(_POINTS_AND_AXES)
        for across, kind in enumerate(tensor.KINDS)
    ]
    for points, dtype in zip(_ANTI_ALIASED_POINTS, cycle(("f32", "f64"))):
        rows += [(kind, points, 3, dtype, "row") for kind in ("interp", "projected-div")]
    for kind, points, axes, dtype, layout in dict.fromkeys(rows):
        make = partial(tensor.tensor_operator, kind, points, axes)
        source = Source(f"{kind}-{points}^{axes}", make)
        yield SuiteCase(f"{axes}-D, {_LAYOUT_NAMES[layout]}", Product((source,), dtype, layout))
    for source, variant in product(_read(files), _TYPES_AND_LAYOUTS):
        yield SuiteCase("files", Product((source,), *variant))


SETS = {
    "pyfr": pyfr_set,
    "solvers": solvers_set,
    "large": large_set,
    "sparse": sparse_set,
    "tensor-product": tensor_product_set,
}
# GiMMiK is made for the operators of solvers, and is a peer only for those.
WITH_GIMMIK = {"pyfr", "solvers", "tensor-product"}


def _name_of(path: Path) -> str:
    return path.name.partition(".")[0]


def _read(files: Sequence[Path]) -> list[Source]:
    return [Source(_name_of(path), partial(load_matrix, path)) for path in files]


def _read_sparse(path: Path) -> scipy.sparse.csr_array:
    """A pattern gets random values, since a kernel could make use of their all being 1."""
    a = scipy.sparse.csr_array(load_matrix(path))
    return sparse.with_random_values(a) if np.all(a.data == 1) else a


def _random_product(shape: str, kind: str, layout: str = "row") -> Product:
    dtype, cell = dense.KINDS[kind]
    name = f"{shape}-{kind}" if cell else shape
    return Product((Source(name, partial(dense.random_matrix, shape, kind)),), dtype, layout)
