"""The examples in the help, the README and the manual do what they say."""

import re
import shutil
from pathlib import Path

import pytest

from autoptx.lookup.gpu import Gpu
from autoptx.problem.function_file import save_function
from autoptx.problem.results import Baseline
from tests.cli.conftest import ROOT, all_commands, examples, run, spawn
from tests.saved.samples import weighted

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need PyFR, a cluster or a GPU, or they run until they are stopped.
NOT_RUN = "pyfr ", "--scheduler", "--run", "--watch"


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(f"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_commands(search):
    Path("jobs.toml").write_text(blocks("docs/commands.md", "toml")[0])
    Path("misses").mkdir()
    save_function(weighted(), "stiffness.npz")
    run("tune m6.mtx --cache job-1.sqlite")
    helps = [run(f"{command} --help").stdout for command in all_commands()]
    manual = [block for page in PAGES for block in blocks(page, "sh")]
    commands = dict.fromkeys([*examples("".join(helps + manual)), "tune jobs.toml"])
    assert len(commands) > 25
    for command in commands:
        if not any(word in command for word in NOT_RUN):
            run(command.partition(" #")[0].replace("job-*", "job-1"))


def test_the_readme_shows_the_table_that_tune_prints(search):
    command, title, headings, *rows = blocks("README.md", "console")[0].splitlines()
    shutil.copy("m0.mtx", title.split()[0])
    search.gpu = Gpu("NVIDIA H200", (9, 0), 132)
    search.baselines = (Baseline(10**6, "cuBLAS", 8e-5, 4e-5),)
    printed = run(command.removeprefix("$ autoptx ")).stdout.splitlines()

    def without_numbers(line):
        return re.sub(r"[0-9]+", "0", line).split()

    assert list(map(without_numbers, (title, headings))) == list(map(without_numbers, printed[:2]))
    assert {len(row.split()) for row in rows} == {len(printed[2].split())}


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_solvers_lines_find_a_kernel_and_call_it(search, page):
    run("tune m0.mtx")
    # With no GPU, the call gets as far as looking at the arrays.
    setting = (
        "import autoptx\n"
        "a = b = c = autoptx.load_matrix('m0.mtx')\n"
        "autoptx.tune = lambda *_, **__: None\n"
    )
    printed = spawn(python=("-c", setting + blocks(page, "python")[0])).stderr
    assert "UsageError: b is not on a GPU" in printed.splitlines()[-1]


def test_one_rank_reads_the_cache_for_all(search):
    run("tune m0.mtx")
    run("cache export -o solver.sqlite")
    run("cache reader -o reader.py")
    setting = (
        "from pathlib import Path\n"
        "from types import SimpleNamespace\n"
        "comm = SimpleNamespace(rank=0, bcast=bytes)\n"
        "a, n = [[1, 0, 0.1], [0, -2, 0]], 4096\n"
    )
    script = setting + blocks("docs/cache.md", "python")[0] + "print(kernel.candidate)"
    assert spawn(python=("-c", script)).stdout == "made-up\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.is_file()
        if anchor:
            headings = re.findall("^#+ (.*)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
