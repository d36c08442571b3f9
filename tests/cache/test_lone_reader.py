"""The one file that is joined from the modules of `autoptx.lookup`."""

import ast
import os
import runpy
import subprocess
import sys

import pytest
import scipy.sparse
from click.testing import CliRunner

from autoptx.cache import upkeep
from autoptx.cli import main
from tests.cache.samples import H100, A, save


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    file = tmp_path_factory.mktemp("solver") / "reader.py"
    assert CliRunner().invoke(main, ["cache", "reader", "-o", str(file)]).exit_code == 0
    return file


def test_a_hit_needs_no_site_packages_and_no_slow_import(reader, path):
    save(path)
    script = f"""if True:
        import sys, reader
        print(reader.open_cache(sys.argv[1]).find({A.tolist()}, 1, gpu="H100").ptx)
        print(*sorted({{"typing", "json", "autoptx"}} & sys.modules.keys()))"""
    command = [sys.executable, "-SEB", "-c", script, path]
    assert subprocess.check_output(command, cwd=reader.parent) == b"ptx only\n\n"
    assert os.listdir(path.parent) == [path.name]


def test_it_has_the_names_of_the_manual_and_explains_and_records_misses(reader, path, tmp_path):
    save(path)
    names = runpy.run_path(str(reader))
    cache, gpu = names["open_cache"](path, spool=tmp_path / "spool"), names["Gpu"](*H100)
    assert [kernel.near_match for kernel in cache.find_all(A * (1 + 1e-15), gpu=gpu)] == [True]
    for a in (A.T, scipy.sparse.eye_array(5000)):
        with pytest.raises(names["Miss"], match=r"recorded in .*; run: autoptx tune"):
            cache.find(a, 1)
    with pytest.raises(names["RequestError"], match="unknown dtype"):
        cache.find(A, 1, dtype="f128")
    with pytest.raises(names["CacheError"], match="not an autoptx cache") as caught:
        names["open_cache"](b"junk" * 999)
    assert isinstance(caught.value, names["AutoptxError"])


def test_no_module_hides_a_name_of_another_or_imports_the_package(reader):
    module = ast.parse(reader.read_bytes())
    defined = [node.name for node in module.body if hasattr(node, "name")]
    statements = (node for node in module.body if isinstance(node, ast.Assign | ast.AnnAssign))
    defined += (
        node.id
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    assert "open_cache" in defined and len(defined) == len(set(defined))
    sources = {node.module for node in ast.walk(module) if isinstance(node, ast.ImportFrom)}
    assert {source.partition(".")[0] for source in sources} <= sys.stdlib_module_names


@pytest.mark.parametrize("a", [A, scipy.sparse.eye_array(6, 5000)], ids=["small", "large"])
def test_the_reader_of_0_2_0_finds_what_this_version_stores(reader_0_2_0, path, tmp_path, a):
    variants = [{}, {"dtype": "bf16", "layout": "col"}, {"beta": "runtime", "c_rows": (2, 4)}]
    tunings = [save(path, a, **options) for options in variants]
    upkeep.export(path, exported := tmp_path / "exported", list)
    for options, tuning in zip(variants, tunings, strict=True):
        (winner,) = tuning.winners
        for source, ours in ((path, a), (exported, a * (1 + 1e-15))):
            found = reader_0_2_0.open_cache(source).find(ours, 5, gpu="H100", **options)
            assert (found.ptx, found.cubin) == (winner.kernel.ptx, winner.cubin)
            assert found.launch == winner.kernel.launch
