import numpy as np
import pytest

from autoptx.assembler import ptxas as module
from autoptx.assembler.advice import lost_families, ptxas_advice
from autoptx.assembler.ptxas import AssemblerError, Ptxas, assemble, assemble_with_any, find_ptxas
from autoptx.options import make_problem
from autoptx.plan.units.instructions import INSTRUCTIONS
from autoptx.problem.target import find_target
from autoptx.search.strategy import Ask
from autoptx.search.workers.build_tasks import Builder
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


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put assemblers of these releases on PATH, in order. Each writes its release as the cubin."""

    def install(*releases):
        for release in releases:
            archs = "'sm_90'" if release.startswith("13") else "'sm_70' 'sm_90'"
            script = f'[ $# = 1 ] && echo "release {release}, {archs}" || printf {release} > $4'
            fake_ptxas(tmp_path / release, script)
        monkeypatch.setenv("PATH", ":".join(str(tmp_path / release) for release in releases))

    places = module._places
    monkeypatch.setattr(module, "_places", lambda: [p for p in places() if tmp_path in p.parents])
    return install


def test_an_old_assembler_that_comes_first_is_passed_over(install):
    install("11.8", "12.4", "12.6", "13.0")
    assert find_ptxas().version == (13, 0) and find_ptxas(12080).version == (12, 6)
    chosen = {v: assemble_with_any(f".version {v}", "sm_90") for v in ("7.8", "8.0", "8.5", "8.6")}
    assert chosen == {"7.8": b"11.8", "8.0": b"12.4", "8.5": b"12.6", "8.6": b"13.0"}
    with pytest.raises(AssemblerError, match=r"CUDA 12.7 or later.* only ptxas 11.8.*nvcc-cu12"):
        assemble_with_any(".version 8.6", "sm_90", 12040)
    install("11.8", "12.4")
    assert find_ptxas().version == (12, 4)


def test_the_chosen_assembler_is_the_first_that_reads_the_newest_ptx_in_use(install):
    install("12.6", "12.8", "13.0")
    assert find_ptxas(13000).version == (12, 8) and find_ptxas(13000).reads(".version 8.6")


@pytest.mark.parametrize(
    ("release", "driver", "arch", "lost", "words"),
    [
        ("12.9", 12020, "sm_90", False, []),
        ("12.2", 12020, "sm_70", False, []),
        ("13.0", None, None, False, []),
        ("12.2", 12040, "sm_90", True, ["ptxas 12.2 is too old", "left out", "nvcc-cu12"]),
        ("12.2", 13000, "sm_90", False, ["slower", "nvcc==13"]),
        ("13.0", 12020, "sm_90", True, ["No suitable ptxas", "left out", "nvcc-cu12"]),
        ("13.0", 13000, "sm_70", False, ["dropped sm_70", "nvcc-cu12"]),
        ("13.0", None, "sm_101", True, ["dropped sm_101", "nvcc-cu12"]),
        ("13.0", 13040, "sm_107", False, ["sm_107 needs", "--upgrade 'nvidia-cuda-nvcc==13.*'"]),
        ("13.0", 14000, "sm_130", False, ["--upgrade 'nvidia-cuda-nvcc==14.*'"]),
    ],
)
def test_advice_names_the_loss_and_the_remedy(install, release, driver, arch, lost, words):
    install(release)
    advice = ptxas_advice(driver, arch)
    assert bool(advice) == bool(words) and all(word in advice for word in words)
    assert lost_families(driver, arch) == ("mma-sp",) * lost


def test_only_sparse_instructions_are_too_new_for_the_oldest_driver():
    for instruction in INSTRUCTIONS:
        needed = module._release_needed(".version {}.{}".format(*instruction.ptx_version))
        assert needed == module.SPARSE_MMA_RELEASE if instruction.sparse else needed <= (12, 2)


def test_the_driver_gets_what_ptxas_cannot_read_and_a_lost_family_is_not_offered(install):
    install("12.2")
    problem = make_problem(np.tile([1, 0, 2, 0], (16, 8)), dtype="f16")
    options = find_target("sm_80"), "sm_80", find_ptxas()
    full, reduced = Builder(*options), Builder(*options, lost=("mma-sp",))
    menus = [
        [pick.candidate for pick in builder.propose(problem, [Ask(1000, None)])[0]]
        for builder in (full, reduced)
    ]
    sparse = [candidate for candidate in menus[0] if candidate not in menus[1]]
    assert sparse == [candidate for candidate in menus[0] if "mma-sp" in candidate.families]
    assert reduced.count_lost(problem, [1000]) == len(sparse)
    assert full.build(problem, sparse[0]).parts == ()
    assert full.build(problem, menus[1][0]).cubin(problem) == b"12.2"
