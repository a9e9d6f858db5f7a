"""export, status, check, gc, backup and forget, and catalogs shared or made by other versions."""

import hashlib
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support.agents import Agent, wait_for
from support.catalogs import KEPT, assert_whole
from support.models import resnet_tensors, write_model
from support.pictures import write, write_library, write_photo
from support.programs import Ndpipe, preload


def stored_bytes(ndpipe):
    return b"".join(path.read_bytes() for path in sorted(ndpipe.state.rglob("*")) if path.is_file())


def traces(row, features):
    halves = features.astype("<f2").tobytes()
    return [row["path"].encode(), bytes.fromhex(row["sha256"]), halves[:24], halves[-24:]]


def test_features_come_with_their_rows_in_order(ndpipe, library, tmp_path):
    shutil.copy(library / "0003.jpg", library / "copy.jpg")
    write(library / "empty.jpg", b"")
    labelled = ndpipe("label", library, code=3)
    assert ndpipe("export", "--labels").rows == labelled.rows
    assert ndpipe("export", "--features", tmp_path / "f.npy").rows == labelled.rows[:-1]
    features = np.load(tmp_path / "f.npy")
    assert (features.shape, features.dtype) == ((7, 32), np.float32)
    assert [i for i in range(7) if (features[i] == features[6]).all()] == [3, 6]
    status = ndpipe.status()
    assert [status[key] for key in ("photos", "distinct", "skipped", "taught")] == [7, 6, 1, 0]


def test_a_cursor_gives_each_change_and_deletion(ndpipe, library):
    ndpipe("label", library)
    everything = ndpipe("export", "--labels", "--since", 0)
    assert len(everything.rows) == 6
    (library / "0005.jpg").touch()
    ndpipe("label", library)
    quiet = ndpipe("export", "--labels", "--since", everything.stats["cursor"])
    assert quiet.rows == []

    (library / "0000.jpg").unlink()
    (library / "0001.jpg").rename(library / "moved.jpg")
    write_photo(library / "0002.jpg", 22)
    ndpipe("label", library)
    ndpipe("gc")
    changes = ndpipe("export", "--labels", "--since", quiet.stats["cursor"])
    deleted = {name: row.get("deleted", False) for name, row in changes.by_name.items()}
    assert deleted == {"0000.jpg": True, "0001.jpg": True, "moved.jpg": False, "0002.jpg": False}

    ndpipe("forget", library / "0003.jpg")
    forgotten = {"deleted": True, "id": everything.by_name["0003.jpg"]["id"]}
    assert ndpipe("export", "--labels", "--since", changes.stats["cursor"]).rows == [forgotten]
    assert "ahead of this catalog" in ndpipe("export", "--labels", "--since", 10**9, code=1).err


@pytest.mark.parametrize("kind", ["backup", "copy", "snapshot"])
def test_a_restored_catalog_refuses_the_cursors_that_it_lost(kind, ndpipe, library, tmp_path):
    def export(cursor, code=0):
        return ndpipe("export", "--labels", "--since", cursor, code=code)

    ndpipe("label", library)
    early, saved = export(0).stats["cursor"], tmp_path / "saved"
    if kind == "backup":
        ndpipe("backup", saved)
    else:
        shutil.copytree(ndpipe.state, saved)
    write_photo(library / "lost.jpg", 50)
    ndpipe("label", library)
    lost = export(early)
    (library / "lost.jpg").unlink()

    if kind == "copy":
        ndpipe.state.rename(tmp_path / "abandoned")
    shutil.copytree(saved, ndpipe.state, dirs_exist_ok=True)
    for number in range(60, 64):
        write_photo(library / f"{number}.jpg", number)
        ndpipe("label", library)
        assert "restored" in export(lost.stats["cursor"], code=1).err
    later = export(early)
    assert sorted(later.by_name) == ["60.jpg", "61.jpg", "62.jpg", "63.jpg"]
    assert export(later.stats["cursor"]).rows == []
    assert later.stats["cursor"] < 2**53
    # A filesystem's snapshot comes back as the very same file.
    if kind != "snapshot":
        assert lost.by_name["lost.jpg"]["id"] not in [row["id"] for row in later.rows]


def test_a_cursor_of_another_catalog_is_refused(ndpipe, library, tmp_path):
    other = Ndpipe(tmp_path / "other", ndpipe.model)
    ndpipe("label", library / "0000.jpg")
    other("label", library / "0001.jpg")
    ndpipe("label", library)
    refused = ndpipe("export", "--labels", "--since", other.status()["cursor"], code=1)
    assert "comes from another" in refused.err


@pytest.mark.parametrize("magic", [0x6969, 0x517B, 0xFE534D42, 0xFF534D42], ids=hex)
def test_no_catalog_is_started_on_nfs_or_smb(magic, ndpipe, library, tmp_path):
    share = tmp_path / "share"
    share.mkdir()
    remote = preload("faults", FAULT_FOLDER=share, FAULT_FILESYSTEM=magic)
    there = Ndpipe(share / "deep/state", ndpipe.model)
    assert "network filesystem" in there("label", library, env=remote, code=1).err
    assert list(share.iterdir()) == []

    rows = ndpipe("label", library).rows
    ndpipe("backup", there.state, env=remote)
    assert there("export", "--labels", env=remote).rows == rows


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": (lambda path: flip(path, -30), 1),
    "a cut": (lambda path: path.write_bytes(path.read_bytes()[:-100]), 2),
    "a lost file": (Path.unlink, 6),
    "its header": (lambda path: flip(path, 9), 0),
    "records swapped": (
        lambda path: path.write_bytes((b := path.read_bytes())[:-160] + b[-80:] + b[-160:-80]),
        2,
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_check_finds_damaged_features_and_has_them_computed_again(kind, ndpipe, library):
    damage, lost = DAMAGE[kind]
    rows, sound = ndpipe("label", library).rows, ndpipe.features()
    damage(next(ndpipe.state.glob("features/*.seg")))
    partial = ndpipe.features(code=3 if lost else 0)
    assert len(partial) == 6 - lost
    assert all((sound[path] == row).all() for path, row in partial.items())

    assert ndpipe("check", code=1).rows[0]["damaged"] == lost
    assert ndpipe("export", "--labels").rows == rows
    assert ndpipe.status()["stale"] == lost
    assert ndpipe("label", library).stats["computed"] == lost
    assert ndpipe("check").rows[0]["ok"]
    assert all((sound[path] == row).all() for path, row in ndpipe.features().items())


def test_a_missing_file_of_features_is_called_missing(ndpipe, library, tmp_path):
    ndpipe("label", library)
    with Agent(ndpipe, library) as agent:
        (ndpipe.state / "features").rename(tmp_path / "away")
        wait_for(lambda: ".seg is missing" in agent.log.read_text())


def test_check_reports_a_damaged_database(ndpipe, library):
    ndpipe("label", library)
    with (ndpipe.state / "catalog.db").open("r+b") as file:
        file.seek(4096 * 2)
        file.write(b"\xff" * 4096 * 4)
    assert "backup" in ndpipe("check", code=1).err


def test_gc_reclaims_deleted_photos_and_models_that_serve_none(ndpipe, tmp_path):
    paths = write_library(tmp_path / "p", 200)
    ndpipe("label", tmp_path / "p")
    ndpipe("label", tmp_path / "p", "--fit", "pad")
    for path in paths[:150]:
        path.unlink()
    rows, features = ndpipe("label", tmp_path / "p").rows, ndpipe.features()
    (report,) = ndpipe("gc").rows
    assert (report["photos_removed"], report["models_removed"]) == (150, 1)
    assert report["bytes_freed"] > 350 * 80
    assert [path.stat().st_size for path in ndpipe.state.glob("features/*")] == [64 + 50 * 80]
    assert ndpipe("label", tmp_path / "p").rows == rows
    assert all((features[path] == row).all() for path, row in ndpipe.features().items())
    ndpipe("check")


def test_old_labels_serve_until_new_ones_are_ready(ndpipe, library, tmp_path):
    old, new = ndpipe.model, write_model(tmp_path / "new", resnet_tensors(seed=1))
    ndpipe("label", library)
    ndpipe.model = None
    ndpipe("label", library / "0001.jpg", "--model", new, "--fit", "pad")
    assert ndpipe("label", library).stats["computed"] == 0  # that held for one run
    cursor = ndpipe.status()["cursor"]

    assert "6 photos without features" in ndpipe("model", "use", new).err
    ndpipe("label", library / "0000.jpg")
    ndpipe("gc")
    models = [str(new)] + [str(old)] * 5
    assert [row["model"] for row in ndpipe("export", "--labels").rows] == models
    assert len(ndpipe("export", "--labels", "--since", cursor).rows) == 6
    assert sorted(
        row["model"] for row in ndpipe("search", "entity", "--min-score", 0).rows
    ) == sorted(models)
    assert len(ndpipe("search", "--like", library / "0002.jpg").rows) == 6
    assert ndpipe.status()["stale"] == 5

    assert ndpipe("label", library).stats["computed"] == 5
    assert ndpipe("gc").rows[0]["models_removed"] == 1
    assert ndpipe("model", "list").rows[0] == {
        "model": str(new),
        "fit": "default",
        "default": True,
        "photos": 6,
        "int8": False,
        "copies": False,
    }


def test_the_first_run_sets_the_default_fit(ndpipe, library):
    ndpipe("label", library, "--fit", "pad")
    ndpipe.model = None
    assert ndpipe("label", library).stats["computed"] == 0
    assert ndpipe.status()["fit"] == "pad"


def test_forget_leaves_no_trace_and_spares_another_paths_copy(ndpipe, tmp_path):
    theirs = write_library(tmp_path / "p/secret-customer", 120)
    write_library(tmp_path / "p/secret-customers-neighbour", 120, first=500)
    shutil.copy(theirs[0], tmp_path / "p/shared.jpg")
    write_photo(tmp_path / "p/secret-former-name.jpg", 900)
    erased = []
    for fit in ("crop", "pad"):
        rows = {row["path"]: row for row in ndpipe("label", tmp_path / "p", "--fit", fit).rows}
        features = ndpipe.features("--fit", fit)
        for path in (*theirs[1:], tmp_path / "p/secret-former-name.jpg"):
            erased += traces(rows[str(path)], features[str(path)])
    # One is edited, one deleted and one moved in, so that the catalog has their pasts too.
    write_photo(theirs[1], 901)
    theirs[2].unlink()
    (tmp_path / "p/secret-former-name.jpg").rename(theirs[0].parent / "moved.jpg")
    kept = [
        row
        for row in ndpipe("label", tmp_path / "p").rows
        if "/secret-customer/" not in row["path"]
    ]

    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as other:
        other.execute("SELECT * FROM photos").fetchall()  # keeps the log file in being
        ndpipe("label", tmp_path / "p")
        before = stored_bytes(ndpipe)
        assert all(trace in before for trace in erased)
        assert len(ndpipe("forget", theirs[0].parent, "--dry-run").rows) == 122
        assert ndpipe.status()["photos"] == 241

        result = ndpipe("forget", theirs[0].parent)
        after = stored_bytes(ndpipe)
    assert [row["path"] for row in result.rows if row["shared"]] == [str(theirs[0])]
    assert [trace for trace in (*erased, b"secret-customer/") if trace in after] == []
    assert ndpipe("export", "--labels").rows == kept
    assert len(ndpipe.features()) == 121
    assert theirs[3].exists()
    ndpipe("check")


def test_forget_says_when_nothing_matched(ndpipe, library):
    ndpipe("label", library)
    assert "has no photo there" in ndpipe("forget", f"{library}/000").err
    assert ndpipe.status()["photos"] == 6


def test_a_backup_works_as_a_catalog_and_overwrites_nothing(ndpipe, library, tmp_path):
    rows = ndpipe("label", library).rows
    ndpipe("backup", tmp_path / "backup")
    assert "not empty" in ndpipe("backup", tmp_path / "backup", code=1).err
    assert "not empty" in ndpipe("backup", library, code=1).err
    shutil.rmtree(ndpipe.state)
    assert "no catalog" in ndpipe("backup", tmp_path / "other", code=1).err

    restored = Ndpipe(tmp_path / "backup")
    restored("check")
    again = restored("label", library)
    assert (again.rows, again.stats["bytes_read"]) == (rows, 0)
    with closing(sqlite3.connect(restored.state / "catalog.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.parametrize("rounds", [3, pytest.param(30, marks=pytest.mark.long)])
def test_three_commands_share_a_catalog(rounds, ndpipe, tmp_path):
    """Two label overlapping folders, from the catalog's making on, while a third does the rest."""
    for batch in range(rounds):
        for index, name in enumerate(("a", "b", "both", "doomed")):
            write_library(tmp_path / f"{batch}/{name}", 100, first=1000 * batch + 100 * index)

    def label(name):
        for batch in range(rounds):
            result = ndpipe(
                "label", tmp_path / f"{batch}/{name}", tmp_path / f"{batch}/both", "--top", 12
            )
            assert [len(row["labels"]) for row in result.rows] == [12] * 200

    def meddle():
        for batch in range(rounds):
            ndpipe("label", tmp_path / f"{batch}/doomed")
            ndpipe("backup", tmp_path / f"backup{batch}")
            Ndpipe(tmp_path / f"backup{batch}")("check")
            ndpipe("search", "--like", tmp_path / f"{batch}/doomed/{1000 * batch + 300:04}.jpg")
            ndpipe("forget", tmp_path / f"{batch}/doomed")
            ndpipe.features()
            ndpipe("gc")
            ndpipe("check")

    with ThreadPoolExecutor(3) as pool:
        for task in [pool.submit(label, "a"), pool.submit(label, "b"), pool.submit(meddle)]:
            task.result()
    assert ndpipe("check").rows[0] == {
        "ok": True,
        "photos": 300 * rounds,
        "features": 300 * rounds,
        "damaged": 0,
        "copies": 0,
        "damaged_copies": 0,
    }


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ("PRAGMA user_version = 999", "upgrade NDPipe"),
        ("PRAGMA application_id = 7", "not an NDPipe catalog"),
    ],
)
def test_a_newer_or_foreign_catalog_is_refused_untouched(change, refusal, ndpipe, library):
    ndpipe("label", library)
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as db:
        db.execute(change)
    before = hashlib.sha256(stored_bytes(ndpipe)).digest()
    for arguments in (("label", library), ("gc",), ("check",), ("forget", library), ("status",)):
        assert refusal in ndpipe(*arguments, code=1).err
    assert hashlib.sha256(stored_bytes(ndpipe)).digest() == before


@pytest.mark.parametrize("kept", sorted(KEPT.glob("format-*")), ids=lambda path: path.name)
def test_a_catalog_of_each_format_opens_whole(kept, tmp_path):
    ndpipe = Ndpipe(shutil.copytree(kept / "state", tmp_path / "state"))
    assert_whole(ndpipe, kept)
    ndpipe("model", "rollback", 1)
    assert np.array_equal(list(ndpipe.features().values()), np.load(kept / "features.npy"))
    assert ndpipe("check").rows[0]["ok"]

    # The same model must still lead to the same features, and not have them all computed again.
    for options in (
        ("--fit", "crop"),
        ("--fit", "pad"),
        ("--precision", "int8"),
        ("--copies", "always"),
    ):
        result = ndpipe("label", kept / "photos", "--model", kept / "model", *options)
        assert result.stats["computed"] == 0


def test_the_current_format_has_a_kept_catalog(ndpipe):
    assert (KEPT / f"format-{ndpipe.status()['format']}").is_dir()


@pytest.mark.parametrize(
    "lose", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["removed", "emptied"]
)
def test_a_lost_database_is_not_taken_for_a_new_catalog(lose, ndpipe, library):
    assert "No such file" in ndpipe("check", code=1).err
    ndpipe("label", library)
    lose(ndpipe.state / "catalog.db")
    for arguments in (("check",), ("gc",), ("label", library)):
        assert "missing or empty" in ndpipe(*arguments, code=1).err
    assert list(ndpipe.state.glob("features/*"))


def test_nor_is_one_that_was_deleted_under_an_agent(ndpipe, library, tmp_path):
    (tmp_path / "empty").mkdir()
    with Agent(ndpipe, tmp_path / "empty"):
        (ndpipe.state / "catalog.db").unlink()
        for arguments in (("status",), ("label", library)):
            assert "has it open: stop that" in ndpipe(*arguments, code=1).err
        assert not (ndpipe.state / "catalog.db").exists()


def test_something_that_is_there_is_never_reported_deleted(ndpipe, library):
    os.mkfifo(library / "pipe.jpg")
    ndpipe("label", library, code=3)
    assert ndpipe("label", library, "--exclude", "0000.jpg", code=3).stats["deleted"] == 0
