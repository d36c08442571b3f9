"""Damage is found, named with its file and a remedy, and the remedy works."""

import os

import numpy as np
import pytest
from click.testing import CliRunner

from autoptx import CacheError, open_cache
from autoptx.cache import schema, upkeep
from autoptx.cache.faults import list_faults
from autoptx.cache.store import Store
from autoptx.cli import main
from tests.cache.samples import A100, A, execute, layout, operator, save
from tests.cache.test_upkeep import document, run

SPOIL_CUBIN = "UPDATE blobs SET size = 1 WHERE digest = (SELECT cubin FROM entries WHERE id = 1)"
SEALED = [
    "UPDATE entries SET n_low = 2 WHERE id = 1",
    "UPDATE entries SET n_high = 8 WHERE id = 1",
    "UPDATE tunings SET align = 8 WHERE id = 1",
    "UPDATE tunings SET generator = generator + 1 WHERE id = 1",
    *(
        f"UPDATE gpus SET {name} = {name} + 1 WHERE id = 1"
        for name in ("sm_count", "major", "minor")
    ),
    "UPDATE gpus SET name = name || 'x' WHERE id = 1",
]
FOUND_WITHOUT_A_SEAL = [
    SPOIL_CUBIN,
    "UPDATE matrices SET norm = norm * 1.001 WHERE m = 6",
    "UPDATE matrices SET nnz = 1 WHERE m = 6",
    "UPDATE matrices SET nonzeros = pattern WHERE m = 6",
    "UPDATE entries SET n_low = 10 WHERE id = 1",
    "UPDATE entries SET seconds = 0 WHERE id = 1",
    "UPDATE tunings SET align = 17 WHERE id = 1",
    "UPDATE gpus SET sm_count = 0 WHERE id = 1",
    "DELETE FROM gpus WHERE id = 1",
    "DELETE FROM tunings WHERE id = 1",
    "DELETE FROM matrices WHERE m = 6",
]


@pytest.fixture
def two(path):
    save(path, A, {"first": (1, 9)})
    save(path, operator(1, (3, 3)), {"second": (1, 9)}, gpu=A100)
    return path


@pytest.mark.parametrize("damage", SEALED + FOUND_WITHOUT_A_SEAL)
def test_verify_finds_it_and_prune_removes_only_what_it_affects(two, damage):
    if damage not in SEALED:
        execute(two, "DROP TABLE seals")
    execute(two, damage)
    advice = run(two, "verify", status=1).stderr
    assert str(two) in advice and "prune --damaged" in advice
    for flags in (["--dry-run"], []):
        assert document(two, "prune", "--damaged", *flags)["removed"] == [{"id": 1}]
    assert list_faults(two) == []
    assert layout(two) == [("second", 1, 9)]


@pytest.mark.parametrize("damage", [*SEALED, SPOIL_CUBIN])
def test_a_lookup_names_the_file_and_the_remedy(two, damage):
    execute(two, damage)
    with pytest.raises(CacheError, match=f"{two} is damaged.*prune --damaged"):
        _ = open_cache(two).find(A, 5, gpu="H100").cubin


def test_damaged_trials_go_and_their_entry_stays(two):
    execute(two, "UPDATE trials SET status = 'oj' WHERE id = 1")
    assert "trial 1" in run(two, "show", status=1).stderr
    run(two, "prune", "--damaged", "1", status=2)
    assert document(two, "prune", "--damaged")["removed"] == []
    assert list_faults(two) == [] and len(layout(two)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("table", ["matrices", "gpus", "tunings", "entries", "trials"])
def test_no_value_in_any_column_is_called_a_bug(path, table):
    save(path)
    sound = path.read_bytes()
    commands = ["cache", "show"], ["report"]
    for column in schema.metadata.tables[table].c.keys():  # noqa: SIM118
        for value in ("x'ff'", "-1", "1e300") if column != "id" else ():
            path.write_bytes(sound)
            execute(path, "DROP TABLE seals")
            execute(path, f"UPDATE {table} SET {column} = {value}")
            # Only the page reads the matrix, or draws from the numbers of a trial.
            for words in commands[: 1 + (table in ("matrices", "trials"))]:
                result = CliRunner().invoke(main, [*words, "--cache", str(path)])
                assert "a bug" not in result.stderr, (column, value)
                assert result.exit_code == 0 or str(path) in result.stderr


@pytest.mark.parametrize(
    "damage", [SPOIL_CUBIN, "UPDATE matrices SET norm = 1", "DELETE FROM blobs"]
)
def test_merge_and_tuning_again_mend_the_destination(two, tmp_path, damage):
    copy = tmp_path / "copy"
    copy.write_bytes(two.read_bytes())
    execute(two, damage)
    upkeep.merge(Store(two), [copy])
    assert list_faults(two) == []
    execute(two, damage)
    save(two, A, {"first": (1, 9)})
    assert np.array_equal(Store(two).matrix(Store(two).entries()[-1].matrix), A)
    assert open_cache(two).find(A * (1 + 1e-15), 5, gpu="H100").cubin == b"cubin first\0"


def test_merge_fails_if_damage_would_remain(two, tmp_path):
    save(tmp_path / "job", operator(2))
    execute(two, SPOIL_CUBIN)
    before = two.read_bytes()
    assert f"{two} is damaged" in run(two, "merge", tmp_path / "job", status=1).stderr
    assert two.read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == [two.name, "job"]
