"""The file of a saved function."""

import io
import json
import random
import time
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import getitem

import numpy as np
import pytest

from autoptx import MatrixError, load_matrix
from autoptx.problem.forms import forms
from autoptx.problem.function import Function
from autoptx.problem.function_file import (
    function_bytes,
    function_from_bytes,
    is_function_file,
    load_function,
    save_function,
)
from tests.evaluation import evaluate
from tests.fused.graphs import random_function
from tests.saved.samples import assembled, of_every_kind, weighted

SAVED = function_bytes(of_every_kind())
INDEXED = function_bytes(assembled())
MEMBERS = dict(np.load(io.BytesIO(SAVED), allow_pickle=False))
GRAPH = MEMBERS["graph"].tobytes()


def resaved(**changes):
    members = {name: x for name, x in (MEMBERS | changes).items() if x is not None}
    np.savez_compressed(file := io.BytesIO(), **members)
    return file.getvalue()


def with_field(place, value, saved=SAVED):
    members = dict(np.load(io.BytesIO(saved)))
    document = json.loads(members["graph"].tobytes())
    reduce(getitem, place[:-1], document)[place[-1]] = value
    return resaved(**members | {"graph": np.frombuffer(json.dumps(document).encode(), "u1")})


def node(kind):
    return "nodes", [item[0] for item in json.loads(GRAPH)["nodes"]].index(kind)


@pytest.mark.parametrize("function", [weighted("f32", "col"), of_every_kind()])
def test_a_function_comes_back_as_it_was(function, tmp_path):
    save_function(function, path := tmp_path / "any name")
    loaded = load_function(path)
    assert is_function_file(path) and loaded.hash == function.hash
    assert function_bytes(loaded) == path.read_bytes()
    arrays = [np.random.default_rng(0).random((*x.shape, 3)) for x in function.arguments]
    np.testing.assert_equal(evaluate(loaded, arrays, [2, 3]), evaluate(function, arrays, [2, 3]))


def test_random_functions_and_the_stages_of_their_forms_come_back():
    """The cache stores each stage as a file, and would take one that it cannot read for damage."""
    functions = (random_function(seed, layout=("row", "col")[seed % 2]) for seed in range(20))
    stages = [x.problem for each in functions for form in forms(each) for x in form.stages]
    saved = [stage for stage in stages if isinstance(stage, Function)]
    assert len(saved) > 40
    for function in saved:
        assert function_from_bytes(function_bytes(function)).hash == function.hash


def test_matrices_and_functions_are_not_taken_for_each_other(tmp_path):
    np.savez(matrix := tmp_path / "a.npz", np.eye(2))
    (saved := tmp_path / "f.npz").write_bytes(resaved())
    assert [is_function_file(x) for x in (saved, matrix, tmp_path, "\0")] == [True, *[False] * 3]
    assert load_function(saved).hash == of_every_kind().hash
    with pytest.raises(MatrixError, match=r"f\.npz: this is a saved function, not a matrix"):
        load_matrix(saved)
    with pytest.raises(MatrixError, match=r"a\.npz: this is not a whole saved function"):
        load_function(matrix)


def test_a_function_that_could_not_be_read_is_not_saved(tmp_path):
    with pytest.raises(MatrixError, match=r"cannot be saved: node \d+: a run-time number"):
        save_function(replace(weighted(), numbers=0), tmp_path / "f.npz")
    assert not (tmp_path / "f.npz").exists()


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (["format"], 2, "format 1 only, not 2"),
        (["dtype"], "s8", "dtype must be one of"),
        (["dtype"], "f16", "does not have the hash"),
        (["numbers"], 4090, "arguments that a kernel can have"),
        (["overwrites"], [[0, 0]], "that is unlike it"),
        (["arguments", 0, "order"], [0, 1, 1], "names an axis twice"),
        (["arguments", 0, "shape"], [2**20, 2**20], "elements a column"),
        (["results", 1, "shape"], [5], "does not fit its result"),
        (["results", 0, "shape"], [10**6, 6], "limited to 10,000 components"),
        (["matrices"], [[4096, 4096]] * 1000, "past the limit"),
        (["matrices", 0], [6, 3], "must lie within it"),
        ([*node("input"), 2], "0; ret", "run-time number must be a whole number"),
        ([*node("constant"), 2], "1.0; ret", "is not a number"),
        ([*node("lt"), 0], "ret", "'ret' is no operator"),
        ([*node("lt"), 1], [0], "takes 2 operands"),
        ([*node("lt"), 1], [0, 1], "differ in their rows"),
        ([*node("lt"), 1], [0, 99], "a node's number"),
        ([*node("pow"), 1], [0, 0], "exponent must be a constant"),
        ([*node("product"), 1], [1, 0], "do not fit its operands"),
        ([*node("row_values"), 2], [0], "one column"),
        ([*node("argument"), 2], [0, 2], "its component"),
    ],
)
def test_a_wrong_graph_is_refused_with_the_cause(place, value, cause):
    with pytest.raises(MatrixError, match=cause):
        function_from_bytes(with_field(place, value))


def test_a_result_overwrites_only_one_argument():
    function = weighted()
    u, g = function.arguments
    function = replace(function, arguments=(u, g, u), overwrites=((0, 0), (0, 2)))
    with pytest.raises(MatrixError, match="only one argument"):
        function_from_bytes(function_bytes(function))


# Its nodes are indices, a gather, a product, indices, a scatter, a constant and a scatter.
@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (["dtype"], "f16", "a scatter must be f64 or f32"),
        (["arguments"], [{"kind": "flat"}], "an argument that has columns"),
        (["arguments", 1, "kind"], "s64 *b); //", "a shape, an order and a kind"),
        (["arguments", 1, "kind"], "real", "a gather takes indices"),
        (["results", 0], {"shape": [6], "order": [0, 1], "kind": "s32"}, "cannot be indices"),
        (["results", 0], {"shape": [2, 6], "order": [0, 1, 2], "kind": "real"}, "as values"),
        (["overwrites"], [[0, 0]], "is flat"),
        (["outputs", 0], [2], "must be scatters"),
        (["nodes", 0, 2], [0, 0], "reads a flat argument"),
        (["nodes", 1, 2], 1, "reads a flat argument"),
        (["nodes", 2, 1], [0], "as values"),
        (["nodes", 6, 1], [4, 3], "as values"),
        (["nodes", 6, 1], [1, 3], "do not fit its indices"),
    ],
)
def test_a_wrong_gather_or_scatter_is_refused_with_the_cause(place, value, cause):
    with pytest.raises(MatrixError, match=cause):
        function_from_bytes(with_field(place, value, INDEXED))


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("values", None, "has no values.npy"),
        ("values", MEMBERS["values"].astype(object), "values.npy: expected"),
        ("values", MEMBERS["values"] * np.inf, "finite values"),
        ("values", MEMBERS["values"] * 1e40, "overflows bf16"),
        ("columns", MEMBERS["columns"] * 0, "rise within each row"),
        ("lengths", -MEMBERS["lengths"], "must count the nonzeros"),
        ("lengths", MEMBERS["lengths"] + 2**30, "past the limit"),
        ("graph", np.full(10**5, ord("["), "u1"), "not JSON"),
    ],
)
def test_a_wrong_array_is_refused_with_the_cause(name, values, cause):
    with pytest.raises(MatrixError, match=cause):
        function_from_bytes(resaved(**{name: values}))


def test_a_huge_member_is_refused_from_its_header():
    with zipfile.ZipFile(file := io.BytesIO(resaved(graph=None)), "a") as archive:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**12,)}
        with archive.open("graph.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, header)
    start = time.process_time()
    with pytest.raises(MatrixError, match=r"graph\.npy: expected up to 8,388,608"):
        function_from_bytes(file.getvalue())
    assert time.process_time() - start < 1


def places_in(value, place=()):
    if isinstance(value, list | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*place, key)
            yield from places_in(value[key], (*place, key))


@pytest.mark.parametrize("saved", [SAVED, INDEXED], ids=["every kind", "indexed"])
def test_any_change_gives_the_same_function_or_a_refusal(saved):
    rng, expected = random.Random(0), function_from_bytes(saved).hash
    odd = [None, True, -1, 0, 1, 1.0, 10**30, "", "mul", "gather", "1e999", [], [[]], [0], {}]
    members = dict(np.load(io.BytesIO(saved)))
    places = places_in(json.loads(members["graph"].tobytes()))
    changed = [with_field(place, x, saved) for place in places for x in rng.sample(odd, 3)]
    for whole in (saved, resaved(**members)):
        for at in rng.sample(range(len(whole)), 300):
            changed += [whole[:at], whole[:at] + rng.randbytes(1) + whole[at + 1 :]]
    for content in changed:
        with suppress(MatrixError):
            assert function_from_bytes(content).hash == expected
