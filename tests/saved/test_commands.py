"""Every command takes a saved function where it takes a matrix."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from autoptx import Miss, open_cache
from autoptx.cache.store import Store
from autoptx.errors import UsageError
from autoptx.problem.forms import forms
from autoptx.problem.function import Array
from autoptx.problem.function_file import save_function
from tests.cli.conftest import GPU, run
from tests.evaluation import evaluate
from tests.ptx import Memory, run_kernel
from tests.saved.samples import assembled, store, two_large_products, weighted

F = weighted("f32")
LIBRARY = "--format library --name ops -o ops"


@pytest.fixture(autouse=True)
def saved(folder):
    save_function(F, "f.npz")


def printed(command):
    return json.loads(run(command).stdout)


def store_in_parts():
    """Store only the kernels of the unfused form."""
    unfused = forms(F)[-1]
    for number, stage in enumerate(unfused.stages, 1):
        store("cache.sqlite", stage.problem, label=f"f.npz [part {number}]", gpu=GPU)
    return unfused


def test_inspect_and_candidates():
    facts = printed("inspect f.npz --json")
    assert (facts["hash"], facts["pointwise"]) == (F.hash, {"mul": 2, "add": 1})
    assert [[a["shape"] for a in terms] for terms in facts["products"]] == [[[6, 4]], [[4, 6]]]
    assert "result      c: (4, n), which may be b\n" in run("inspect f.npz").stdout
    name = printed("candidates f.npz --target sm_80 --json")["candidates"][-1]["name"]
    kernel = printed(f"emit f.npz --target sm_80 --n 9 --format json --candidate {name}")
    assert (kernel["candidate"], kernel["tuned"], kernel["args"]) == (name, False, list(F.args))
    assert kernel["function"]["arguments"][1] == {
        "shape": [2, 6],
        "order": [0, 1, 2],
        "kind": "real",
    }


def test_from_a_miss_to_a_kernel_and_a_report(search):
    command = run("emit f.npz --n 500", status=3).stderr.partition("run: autoptx ")[2]
    assert command == "tune f.npz --n 500\n"
    assert "f.npz (function of 80 bytes a column, f32) on" in run(command).stdout
    assert run("emit f.npz --n 500").stdout == "// ptx\n"
    assert printed("emit f.npz --n 500 --format json")["function"]["hash"] == F.hash
    run("tune m0.mtx")
    (entry,) = printed("cache list f.npz --dtype f32 --json")["entries"]
    assert entry["function"] and entry["efficiency"] == pytest.approx(0.5)
    assert "b2: (2, 6, n)" in run("report").stdout
    (section,) = printed("report f.npz --json")["problems"]
    assert run(section["emit"].removeprefix("autoptx ")).stdout == "// ptx\n"
    exec("import autoptx; " + section["find"], names := {})
    assert names["kernel"].args == F.args


def test_a_directory_and_a_job_file_may_hold_functions_beside_matrices(search):
    shutil.copy("f.npz", "operators")
    Path("jobs.toml").write_text('dtype = "f32"\nlayout = "row"\n[[job]]\nmatrix = "operators"')
    results = printed("tune jobs.toml --json")["results"]
    assert [one["label"] for one in results] == ["f.npz", "m0.mtx", "m460.mtx", "m6.mtx"]
    assert search.jobs[0].problem.hash == F.hash and search.jobs[0].all_forms
    assert [form["name"] for form in results[0]["forms"]] == ["fused"]
    run(f"emit jobs.toml {LIBRARY}")
    assert "int ops_f(const float *b," in Path("ops/ops.h").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--dtype f64", "cannot take f64"),
        ("--layout col", "cannot take layout=col"),
        ("--beta 1", "cannot take beta=1"),
        ("--batch", "cannot take batch=True"),
        ("--transpose", "neither --transpose nor --chop"),
        ("m0.mtx --fuse sum", "a saved function, not a matrix"),
    ],
)
def test_no_option_changes_it(search, words, cause):
    assert cause in run(f"tune f.npz {words}", status=2).stderr and not search.jobs


def test_a_function_in_parts_is_listed_exported_and_emitted_whole(search):
    unfused = store_in_parts()
    run("tune m0.mtx")
    assert printed("cache export f.npz -o solver --json")["exported"] == len(unfused.stages)
    kernels = printed("emit f.npz --n 9 --format json --cache solver")["kernels"]
    assert [one["args"] for one in kernels] == [list(x.problem.args) for x in unfused.stages]
    (line,) = {one["emit"] for one in printed("report f.npz --json")["problems"]}
    assert len(printed(line.removeprefix("autoptx "))["kernels"]) == len(kernels)
    for words in ("--n 9", "--format c", LIBRARY):
        assert "was tuned in parts" in run(f"emit f.npz {words}", status=2).stderr
    run("cache prune f.npz")
    assert [entry.label for entry in Store().entries()] == ["m0.mtx"]


def test_a_function_that_does_not_fit_is_refused_except_as_json():
    save_function(two_large_products(), "large.npz")
    assert not printed("candidates large.npz --target sm_80 --json")["candidates"]
    for words, advice in (("--target sm_80", "--format json"), (f"{LIBRARY} --fallback 80", "lib")):
        message = run(f"emit large.npz --n 9 {words}", status=2).stderr
        assert "does not fit sm_80 as one kernel" in message and advice in message


@pytest.mark.parametrize("layout", ["row", "col"])
def test_the_json_of_several_kernels_is_enough_to_run_them(monkeypatch, layout):
    def refuse(*_):
        raise UsageError("it is too large")

    monkeypatch.setattr("autoptx.commands.shared.kernel_output.require_one_kernel", refuse)
    save_function(function := replace(weighted(layout=layout), overwrites=()), "f.npz")
    n, memory, rng = 37, Memory(), np.random.default_rng(0)
    document = printed(f"emit f.npz --target sm_80 --n {n} --format json")
    listed = {kind: document["function"][kind + "s"] for kind in ("argument", "result")}
    arrays, places = {}, {}
    for kind, described in (listed | {"temporary": document["temporaries"]}).items():
        for index, fields in enumerate(described):
            shape, order = (*fields["shape"], n), fields["order"]
            data = rng.random([shape[axis] for axis in order])
            arrays[kind, index] = data.transpose(np.argsort(order))
            ld = Array(shape[:-1], tuple(order)).least_ld(n)
            places[kind, index] = memory.add(data.reshape(-1).view(np.uint8)), ld
    assert len(document["kernels"]) > 1
    for kernel in document["kernels"]:
        values = {"n": n, "x0": 0.5}
        for name, operand in kernel["operands"].items():
            start, whole = places[operand["kind"], operand["array"]]
            offset, ld = (
                operand[x]["lds"] * whole + operand[x]["elements"] for x in ("offset", "ld")
            )
            values |= {name: start + 8 * offset, f"ld{name}": ld}
        geometry = tuple(kernel["grid"]), tuple(kernel["block"]), kernel["shared_bytes"]
        run_kernel(kernel["ptx"], *geometry, [values[name] for name in kernel["args"]], memory)
    (expected,) = evaluate(function, [arrays["argument", 0], arrays["argument", 1]], [0.5])
    np.testing.assert_allclose(arrays["result", 0], expected, atol=1e-13)


def test_a_scatter_is_tuned_and_is_emitted_with_word_of_the_zeroing(search):
    save_function(assembled("s64"), "f.npz")
    assert printed("inspect f.npz --json")["indexed"] == {"gather": 4, "scatter": 12}
    assert "b2: (n, 2, 4) s64 indices" in run("inspect f.npz").stdout
    run("tune f.npz --layout col")
    for flags in ("", "--target sm_80"):
        result = run(f"emit f.npz --n 9 --format json {flags}")
        assert "Zero c before each launch; ldc is its length" in result.stderr
        assert json.loads(result.stdout)["function"]["zero_first"] == [0]
    assert "is sound" in run("cache verify").stdout and "zeroed first" in run("report").stdout


def record_miss(given="f.npz"):
    with pytest.raises(Miss) as caught:
        open_cache(spool="misses").find(given, 500, gpu=GPU)
    return str(caught.value)


def test_a_recorded_miss_is_tuned(search):
    assert "not just its hash" in record_miss(F.hash) and not Path("misses").exists()
    assert "recorded in" in record_miss() and "recorded in" in record_miss(F)
    run("tune --pending misses")
    assert open_cache().find("f.npz", 500).in_range and len(search.jobs) == 1
    assert [file.name for file in Path("misses").iterdir()] == [f"{F.hash}.npz"]


def test_a_miss_counts_as_served_once_any_form_is_tuned(search):
    search.before_job = lambda *_: UsageError("it does not fit")
    record_miss()
    assert "set aside" in run("tune --pending misses", status=2).stderr
    record_miss()
    store_in_parts()
    result = run("tune --pending misses", status=2)
    assert "set aside" not in result.stderr and not list(Path("misses").glob("*.json"))
    assert "It runs as 4 kernel(s), in its unfused form" in result.stdout


def test_a_spool_whose_function_was_swapped_is_not_tuned(search):
    record_miss()
    save_function(weighted("f64"), f"misses/{F.hash}.npz")
    assert "does not hold" in run("tune --pending misses", status=1).stderr and not search.jobs
