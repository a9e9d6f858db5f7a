"""Catalogs that release 0.1.0 made, on their way to the present format."""

import fcntl
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from safetensors.numpy import load_file
from support.catalogs import KEPT, assert_whole, read_rows
from support.copies import read_copies
from support.crashes import Scenario, fail_each_call
from support.programs import Ndpipe
from support.tuning import furthest, tensors_of
from support.vocabularies import names_by_photo


@pytest.fixture
def old(tmp_path):
    return Ndpipe(shutil.copytree(KEPT / "format-1/state", tmp_path / "state"))


def query(ndpipe, sql):
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as db:
        return db.execute(sql).fetchall()


def stored_format(ndpipe):
    return query(ndpipe, "PRAGMA user_version")[0][0]


def test_a_migrated_catalog_has_the_tables_of_a_new_one(old, ndpipe, library):
    ndpipe("label", library)
    old("gc")
    tables = "SELECT name, sql FROM sqlite_schema ORDER BY name"
    assert query(old, tables) == query(ndpipe, tables)
    assert stored_format(old) == stored_format(ndpipe) > 1


@pytest.mark.parametrize("kept", sorted(KEPT.glob("deep-*")), ids=lambda path: path.name)
def test_a_deep_version_and_copies_open_whole(kept, tmp_path):
    ndpipe = Ndpipe(shutil.copytree(kept / "state", tmp_path / "state"), kept / "model")
    copies = read_copies(ndpipe.state)
    assert_whole(ndpipe, kept)
    ndpipe("model", "rollback", ndpipe("model", "history").rows[-1]["version"])
    assert stored_format(ndpipe) == ndpipe.status()["format"] > 1
    assert ndpipe("model", "history").rows[-1]["split"] == "layer3.0"
    assert ndpipe("check").rows[0]["copies"] == 15
    assert read_copies(ndpipe.state) == copies

    ours = tensors_of(ndpipe, tmp_path / "ours.safetensors", "--model", ndpipe.model)
    assert furthest(ours, load_file(kept / "version.safetensors")) == 0
    expected = read_rows(kept / "later.jsonl")
    for row, old in zip(
        ndpipe("label", kept / "later", "--head", "custom").rows, expected, strict=True
    ):
        assert row["labels"] == [pytest.approx(label, abs=2e-3) for label in old["labels"]]


@pytest.mark.parametrize("kept", sorted(KEPT.glob("words-*")), ids=lambda path: path.name)
def test_regions_and_a_vocabulary_open_whole(kept, tmp_path):
    ndpipe = Ndpipe(shutil.copytree(kept / "state", tmp_path / "state"))
    assert_whole(ndpipe, kept)
    assert ndpipe("vocabulary", "show").out == (kept / "vocabulary.txt").read_text()
    assert ndpipe("check").rows[0]["features"] == 7

    # Stored regions must score as new ones do, for a word that came after them.
    fresh = Ndpipe(tmp_path / "fresh", kept / "model")
    fresh("label", kept / "photos")
    ndpipe("model", "use", kept / "model")
    found = (each("search", "rouge", "--min-score", 0).by_name for each in (ndpipe, fresh))
    stored, new = ({name: row["match"] for name, row in rows.items()} for rows in found)
    assert stored == pytest.approx(new, abs=2e-3)
    ndpipe("vocabulary", "add", "cyan")
    assert names_by_photo(ndpipe)["cyan.jpg"] == ["cyan"]
    assert ndpipe("label", kept / "photos").stats["computed"] == 0


def test_its_cursors_still_hold(old):
    ((cursor,),) = query(old, "SELECT value FROM counters WHERE name = 'sequence'")
    old("forget", "/srv/photos/dated.png")
    assert [row["deleted"] for row in old("export", "--labels", "--since", cursor).rows] == [True]
    old("export", "--labels", "--since", cursor + 1, code=1)


@pytest.mark.parametrize("over_the_original", [False, True])
def test_a_restored_backup_gives_out_no_id_or_cursor_again(over_the_original, old, tiny, library):
    """The original may have gone on to any of the next ids and cursors."""
    ((cursor,),) = query(old, "SELECT value FROM counters WHERE name = 'sequence'")
    if over_the_original:
        (old.state / "lock").touch()
    old("status")
    for row in old("label", library, "--model", tiny).rows:
        assert row["id"] > 2**40
    assert "restored" in old("export", "--labels", "--since", cursor + 1, code=1).err


def test_reading_a_backup_leaves_it_as_it_is(old, tmp_path):
    def files():
        found = (path for path in old.state.rglob("*") if path.is_file() and path.name != "lock")
        return {path: path.read_bytes() for path in found}

    before = files()
    assert_whole(old)
    for arguments in (("status",), ("search", "entity"), ("check",), ("backup", tmp_path / "b")):
        old(*arguments)
    assert files() == before
    old("forget", "/srv/photos/dated.png")
    assert stored_format(old) > 1


def test_one_that_an_older_program_has_open_is_read_but_not_changed(old):
    before = (old.state / "catalog.db").read_bytes()
    with (old.state / "lock").open("w+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_SH, 1)  # as every program of 0.1.0 does
        assert_whole(old)
        assert "an older NDPipe has it open" in old("gc", code=1).err
        assert (old.state / "catalog.db").read_bytes() == before
    old("gc")
    assert stored_format(old) > 1


def test_commands_that_start_at_once_all_get_the_new_format(old):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: old("compact", "remove"), range(6)))
    assert_whole(old)


def migrating(old, *arguments, kept=KEPT / "format-1"):
    def survived(_):
        assert query(old, "PRAGMA integrity_check") == [("ok",)]
        assert_whole(old, kept)

    def finished():
        assert stored_format(old) > 1

    return Scenario(old, arguments, old.state, survived, finished)


@pytest.mark.parametrize("most", [16, pytest.param(None, marks=pytest.mark.long)])
def test_a_kill_at_each_write_of_the_migration(most, tmp_path):
    old = Ndpipe(shutil.copytree(KEPT / "deep-1/state", tmp_path / "state"))
    fail_each_call(migrating(old, "model", "rollback", 2, kept=KEPT / "deep-1"), "kill", most)


@pytest.mark.parametrize("most", [8, pytest.param(None, marks=pytest.mark.long)])
@pytest.mark.parametrize("mode", ["once", "from"])
def test_failing_each_write_of_the_migration(mode, most, old):
    """With a command that cannot make do with reading."""
    fail_each_call(migrating(old, "model", "rollback", 2), mode, most)
