import pytest

from autoptx.options import make_problem
from autoptx.search import assemble as module
from autoptx.search.assemble import AssemblerError, Ptxas, assemble, find_ptxas
from tests.search.handmade import make_kernel


def fake_ptxas(folder, body):
    folder.mkdir(exist_ok=True)
    path = folder / "ptxas"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_ptx_becomes_a_cubin(ptxas):
    ptx = make_kernel(make_problem([[1.5]])).ptx
    assert assemble(ptx, "sm_80", ptxas).startswith(b"\x7fELF")
    with pytest.raises(AssemblerError, match="fmaa"):
        assemble(ptx.replace("fma.", "fmaa."), "sm_80", ptxas)


def test_the_assembler_must_suit_the_driver_and_the_card(tmp_path, monkeypatch):
    new = fake_ptxas(tmp_path / "new", "echo \"release 13.1, 'sm_90' 'sm_120'\"")
    old = fake_ptxas(tmp_path / "old", "echo \"release 12.4, 'sm_70' 'sm_90'\"")
    monkeypatch.setattr(module, "_places", lambda: [tmp_path / "missing", new, old])
    assert find_ptxas() == find_ptxas(13000, "sm_90") == Ptxas(new, (13, 1))
    assert find_ptxas(12020) == find_ptxas(13000, "sm_70") == Ptxas(old, (12, 4))
    assert find_ptxas(12080, "sm_120") is find_ptxas(11080) is None


@pytest.mark.parametrize(("name", "error"), [("SEGV", AssemblerError), ("KILL", MemoryError)])
def test_a_crash_is_told_from_running_out_of_memory(tmp_path, name, error):
    with pytest.raises(error):
        assemble("", "sm_80", Ptxas(fake_ptxas(tmp_path, f"kill -{name} $$"), (13, 0)))
