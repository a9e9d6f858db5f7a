"""Mending mistakes: the history of teaching, undoing, and managing labels and heads."""

import getpass
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from PIL import Image
from support.agents import Agent, wait_for
from support.pictures import encode, write, write_library
from support.programs import Ndpipe
from support.tuning import teach_striped, write_staged
from support.worlds import World


@pytest.fixture
def photos(ndpipe, library):
    ndpipe("label", library)
    return sorted(library.iterdir())


def export(ndpipe):
    return ndpipe("export", "--taught").rows


def taught(ndpipe):
    """Each taught label as "0 cat", or "0 not cat", by its photo's number."""
    return sorted(
        f"{int(os.path.basename(row['path'])[:4])} {'not ' * row['negative']}{row['label']}"
        for row in export(ndpipe)
    )


def history(ndpipe, *columns):
    rows = ndpipe("teach", "--history", "--limit", 0).rows
    return [tuple(row[column] for column in columns) for row in rows]


def kinds(ndpipe):
    return {head["head"]: head["kind"] for head in ndpipe.status()["heads"]}


def change_database(ndpipe, script):
    with closing(sqlite3.connect(ndpipe.state / "catalog.db")) as database:
        database.executescript(script)


def stored_bytes(ndpipe):
    return b"".join(path.read_bytes() for path in ndpipe.state.rglob("*.*"))


def test_the_history_says_who_taught_what_and_when(ndpipe, photos):
    start = datetime.now(UTC).replace(microsecond=0)
    assert ndpipe("teach", "cat", *photos[:3]).stats["batch"] == 1
    assert "batch" not in ndpipe("teach", "cat", photos[0]).stats
    ndpipe("teach", "犬", photos[0], "--replace")
    ndpipe("teach", "sofa", photos[0], "--head", "rooms")
    assert history(ndpipe, "batch", "taught", "removed", "heads", "labels") == [
        (3, 1, 0, ["rooms"], ["sofa"]),
        (2, 1, 1, ["custom"], ["cat", "犬"]),
        (1, 3, 0, ["custom"], ["cat"]),
    ]
    assert "cat, 犬" in ndpipe("teach", "--history", "--format", "table").out
    (row,) = ndpipe("teach", "--history", "--head", "custom", "--limit", 1).rows
    assert (row["batch"], row["by"]) == (2, f"user {getpass.getuser()}")
    assert start <= datetime.fromisoformat(row["time"]) <= datetime.now(UTC)

    origins = ndpipe("teach", "--history", *photos[:2], "--head", "custom").rows
    assert [(row["label"], row["batch"]) for row in origins] == [("犬", 2), ("cat", 1)]
    assert (origins[0]["by"], origins[0]["time"]) == (row["by"], row["time"])


def test_undoing_walks_back_through_every_kind_of_change(ndpipe, photos):
    states = []
    for words in (
        ("teach", "Cat", *photos[:4], "--group", "burst"),
        ("teach", "dog", *photos[:2], "--replace"),
        ("teach", "cat", photos[2], "--not"),
        ("teach", "cat", photos[3], "--group", "other"),
        ("teach", "dog", photos[0], "--remove"),
        ("labels", "rename", "cat", "CAT"),
        ("labels", "merge", "cat", "dog", "pet"),
        ("teach", "--kind", "classes"),
        ("model", "remove", "--head", "custom"),
    ):
        states.append(export(ndpipe))
        ndpipe(*words)
        assert export(ndpipe) != states[-1]
    for number in range(len(states), 0, -1):
        (result,) = ndpipe("teach", "--undo").rows
        assert (result["undoes"], result["kept"]) == (number, 0)
        assert export(ndpipe) == states[number - 1]
    assert "no batch left to undo" in ndpipe("teach", "--undo", code=1).err
    ndpipe("check")


def test_an_undoing_can_be_undone(ndpipe, photos):
    ndpipe("teach", "cat", photos[0])
    ndpipe("teach", "dog", photos[0], "--replace")
    assert ndpipe("teach", "--undo", 2).rows == [
        {"batch": 3, "undoes": 2, "taught": 1, "removed": 1, "kept": 0}
    ]
    assert "batch 2 is undone already" in ndpipe("teach", "--undo", 2, code=1).err
    ndpipe("teach", "--undo", 3)
    assert taught(ndpipe) == ["0 dog"]
    assert history(ndpipe, "undoes", "undone") == [
        (3, False),
        (2, True),
        (None, False),
        (None, False),
    ]
    assert ndpipe("teach", "--undo").rows[0]["undoes"] == 2
    assert taught(ndpipe) == ["0 cat"]


def test_undoing_leaves_later_changes_alone(ndpipe, photos):
    ndpipe("teach", "cat", *photos[:5])
    wrong = ndpipe("teach", "dog", *photos[:5], "--replace").stats["batch"]
    ndpipe("teach", "owl", photos[0], "--replace")
    ndpipe("teach", "cat", photos[1], "--not")
    ndpipe("teach", "cat", photos[2])
    ndpipe("teach", "cat", photos[2], "--remove")
    ndpipe("teach", "sofa", photos[3])
    result = ndpipe("teach", "--undo", wrong)
    assert taught(ndpipe) == ["0 owl", "1 not cat", "3 cat", "3 sofa", "4 cat"]
    assert result.rows[0]["kept"] == 4 and "4 of the batch's changes stayed" in result.err


def test_a_restored_label_takes_the_present_spelling(ndpipe, photos):
    ndpipe("teach", "hot_dog", photos[0])
    removal = ndpipe("labels", "remove", "Hot-Dog").rows[0]["batch"]
    ndpipe("teach", "Hot dog", photos[1])
    ndpipe("teach", "--undo", removal)
    assert taught(ndpipe) == ["0 Hot dog", "1 Hot dog"]


@pytest.mark.parametrize("words", [("dog", "--replace"), ("Mruczek", "--remove")])
def test_a_batch_is_undone_on_photos_that_were_edited_since(ndpipe, library, photos, words):
    ndpipe("teach", "Mruczek", *photos[:2])
    ndpipe("teach", *words, *photos[:2])
    photos[0].write_bytes(photos[0].read_bytes() + b"edited")
    write(photos[1], encode(Image.new("RGB", (64, 48), "blue")))
    ndpipe("label", library)
    ndpipe("teach", "--undo")
    assert sorted((row["path"], row["label"], row["flagged"]) for row in export(ndpipe)) == [
        (str(photos[0]), "Mruczek", False),
        (str(photos[1]), "Mruczek", True),
    ]
    assert ndpipe("search", "Mruczek", "--head", "custom").paths == [str(photos[0])]
    ndpipe("forget", *photos[:2])
    assert b"Mruczek" not in stored_bytes(ndpipe)


def test_followers_of_the_catalog_and_training_see_an_undoing(ndpipe, photos):
    ndpipe("teach", "cat", *photos[:2])
    cursor = ndpipe("export", "--labels").stats["cursor"]
    ndpipe("teach", "--undo")
    changed = ndpipe("export", "--labels", "--since", cursor).paths
    assert sorted(changed) == list(map(str, photos[:2]))
    assert ndpipe.status()["heads"][0]["pending"] == 4


def test_forget_leaves_no_trace_in_the_history(ndpipe, library, photos):
    ndpipe("teach", "Grandmother Zofia", photos[0], "--group", "hospital visit")
    photos[0].write_bytes(photos[0].read_bytes() + b"edited")
    ndpipe("label", library)
    ndpipe("labels", "rename", "Grandmother Zofia", "Babcia")
    ndpipe("teach", "sofa", *photos[:2], "--replace")
    ndpipe("forget", photos[0])
    stored = stored_bytes(ndpipe)
    assert not any(word in stored for word in (b"Zofia", b"Babcia", b"hospital"))
    assert history(ndpipe, "batch", "taught", "removed") == [(3, 1, 0)]
    assert ndpipe("teach", "--undo").rows[0]["batch"] == 4
    assert export(ndpipe) == []


def test_the_history_outlasts_gc_backup_and_repair(ndpipe, photos, tmp_path):
    ndpipe("teach", "cat", *photos[:2])
    ndpipe("teach", "--kind", "classes")
    ndpipe("labels", "remove", "cat")
    before = ndpipe("teach", "--history").rows
    ndpipe("gc")
    ndpipe("backup", tmp_path / "backup")
    database = ndpipe.state / "catalog.db"
    database.write_bytes(bytes(100) + database.read_bytes()[100:])
    ndpipe("repair")
    for catalog in (ndpipe, Ndpipe(tmp_path / "backup")):
        assert catalog("teach", "--history").rows == before
        catalog("teach", "--undo")
        assert (taught(catalog), kinds(catalog)) == (["0 cat", "1 cat"], {"custom": "classes"})


def test_the_history_is_bounded(ndpipe, photos):
    ndpipe("teach", "cat", photos[0])
    change_database(
        ndpipe,
        """WITH RECURSIVE n (i) AS (VALUES (2) UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
        INSERT INTO batches SELECT i, i, 'user x', 'teach', 0, 0, 1 FROM n""",
    )
    ndpipe("teach", "dog", photos[1])
    assert history(ndpipe, "batch") == [(number,) for number in range(1001, 1, -1)]
    assert "has no batch 1:" in ndpipe("teach", "--undo", 1, code=1).err
    (origin,) = ndpipe("teach", "--history", photos[0]).rows
    assert (origin["batch"], origin["by"]) == (None, f"user {getpass.getuser()}")

    change_database(ndpipe, "UPDATE batches SET size = 200000")
    assert ndpipe("teach", "--undo", "1,001").rows[0]["removed"] == 1
    assert len(history(ndpipe, "batch")) == 10


def test_rename_merge_and_remove(ndpipe, photos):
    ndpipe("teach", "kitten", *photos[:3])
    ndpipe("teach", "cat", photos[0], photos[3], "--not")
    ndpipe("teach", "tom cat", photos[1], photos[4])
    ndpipe("teach", "tom cat", photos[5], "--not")
    ndpipe("teach", "kitten", photos[0], "--head", "other")
    assert "labels merge" in ndpipe("labels", "rename", "kitten", "Cat", code=1).err
    assert ndpipe("labels", "rename", "KITTEN", "kitty").rows == [
        {"batch": 6, "taught": 3, "removed": 3}
    ]
    ndpipe("labels", "merge", "kitty", "tom_cat", "cat")
    assert ndpipe("labels", "remove", "kitten", "--head", "other").rows[0]["removed"] == 1
    assert taught(ndpipe) == ["0 cat", "1 cat", "2 cat", "3 not cat", "4 cat", "5 not cat"]


def test_mistaken_commands_change_nothing(ndpipe, library, photos):
    ndpipe("teach", "cat", photos[0])
    for words, code, message in (
        (("labels", "remove", "cat", "dog"), 1, "has no taught label 'dog'"),
        (("labels", "merge", "dog", "cat"), 1, "has no taught label 'dog'"),
        (("labels", "rename", "cat", "dog", "--head", "pets"), 1, "no head named 'pets'"),
        (("labels", "rename", "cat", " "), 2, "the label is empty"),
        (("labels", "rename", "cat", "dog", "--head", "base"), 2, "model's own"),
        (("model", "remove"), 2, "needs --head"),
        (("model", "remove", "--head", "base"), 2, "model's own"),
        (("model", "remove", "--head", "pets"), 1, "no head named 'pets'"),
        (("teach", "--undo", "cat"), 2, "no batch's number"),
        (("teach", "--undo", 1, 2), 2, "one batch at a time"),
        (("teach", "--undo", 7), 1, "has no batch 7"),
        (("teach", "--undo", "--head", "pets"), 1, "no batch left"),
        (("teach", "--undo", "--history"), 2, "no other way"),
        (("teach", "--undo", "--folders", library), 2, "no other way"),
        (("teach", "--kind", "tags", "--replace"), 2, "needs one of"),
    ):
        assert message in ndpipe(*words, code=code).err
    assert (taught(ndpipe), history(ndpipe, "batch")) == (["0 cat"], [(1,)])


def test_a_renamed_label_is_predicted_after_training(ndpipe):
    world = World(ndpipe)
    world.teach({"ant": 8, "bee": 8})
    (untaught,) = world.add("ant", 1)
    ndpipe("train")
    assert "run 'ndpipe train --head custom'" in ndpipe("labels", "rename", "ant", "emmet").err
    assert "ant" in world.scores()[untaught]
    ndpipe("train")
    assert set(world.scores()[untaught]) <= {"emmet", "bee"}
    assert "emmet" in world.scores()[untaught]


def test_removing_a_head_spares_the_others(ndpipe):
    world = World(ndpipe)
    for head in ("custom", "other"):
        world.teach({"ant": 8, "bee": 8}, "--head", head)
        ndpipe("train", "--head", head)
    ndpipe("train", "--no-publish")
    labels, others = export(ndpipe), world.scores("other")
    cursor = ndpipe("export", "--labels").stats["cursor"]

    result = ndpipe("model", "remove", "--head", "custom")
    assert result.rows == [{"batch": 3, "taught": 0, "removed": 16, "versions": 2}]
    assert "teach --undo 3" in result.err
    assert (kinds(ndpipe), world.scores("other")) == ({"other": "classes"}, others)
    assert [row["head"] for row in ndpipe("model", "history").rows] == ["other"]
    changed = ndpipe("export", "--labels", "--since", cursor).rows
    assert len(changed) == 32
    assert "custom" not in {label["head"] for row in changed for label in row["labels"]}
    ndpipe("check")
    ndpipe("teach", "--undo", 3)
    assert export(ndpipe) == labels


def test_removing_a_deep_head_frees_its_caches(ndpipe, tmp_path):
    ndpipe.model = write_staged(tmp_path / "staged")
    teach_striped(ndpipe, tmp_path / "taught", range(12))
    before = set(ndpipe.state.glob("features/*"))
    ndpipe("train", "--split", "layer3", "--steps", 2, "--force")
    assert set(ndpipe.state.glob("features/*")) > before
    ndpipe("model", "remove", "--head", "custom")
    assert set(ndpipe.state.glob("features/*")) == before
    ndpipe("check")


def test_an_agent_goes_on_labelling_when_a_head_is_removed(ndpipe, library, photos):
    for head in ("first", "second"):
        ndpipe("teach", "cat", *photos[:3], "--head", head, "--kind", "classes")
        ndpipe("teach", "dog", *photos[3:], "--head", head)
        ndpipe("train", "--head", head)
    with Agent(ndpipe, library):
        write_library(library, 1, first=50)
        wait_for(lambda: ndpipe.status()["photos"] == 7)
        ndpipe("model", "remove", "--head", "first")
        write_library(library, 1, first=60)
        wait_for(lambda: ndpipe.status()["photos"] == 8)
    assert [(head["head"], head["stale"]) for head in ndpipe.status()["heads"]] == [("second", 0)]


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ("0000.jpg,a\n0001.jpg,b\n0001.jpg,B\n0000.jpg,b,true", "classes"),
        ("0000.jpg,a\n0001.jpg,A", "tags"),
        ("0000.jpg,a\n0001.jpg,b\n0000.jpg,b", "tags"),
        ("0000.jpg,a\n0001.jpg,b\n0002.jpg,b,true", "tags"),
        ("0000.jpg,a,,tags\n0001.jpg,b,,tags", "tags"),
        ("0000.jpg,a,,portrait\n0001.jpg,b,,landscape", "classes"),
    ],
)
def test_the_kind_of_a_csv(ndpipe, library, photos, rows, kind):
    table = write(library / "labels.csv", f"path,label,negative,kind\n{rows}\n".encode())
    assert f"the new head 'custom' has {kind}" in ndpipe("teach", "--csv", table).err
    assert kinds(ndpipe) == {"custom": kind}


def test_a_head_keeps_the_kind_of_its_first_teaching(ndpipe, library, photos, tmp_path):
    for name, photo in zip(("cat", "dog"), photos, strict=False):
        shutil.copy(photo, write(tmp_path / "classes" / name / "0.jpg", b""))
    ndpipe("teach", "cat", library / "missing.jpg", "--head", "folders", code=3)
    ndpipe("teach", "--folders", tmp_path / "classes", "--head", "folders")
    assert "--kind classes --head custom" in ndpipe("teach", "cat", photos[0]).err
    assert "has both the labels" in ndpipe("teach", "owl", photos[0], "--head", "folders").err
    remarks = ndpipe("teach", "owl", photos[0]).err
    assert "has both" not in remarks and "new head" not in remarks
    ndpipe("teach", "--folders", tmp_path / "classes")
    assert kinds(ndpipe) == {"custom": "tags", "folders": "classes"}

    table = write(
        tmp_path / "taught.csv", ndpipe("export", "--taught", "--format", "csv").out.encode()
    )
    again = Ndpipe(tmp_path / "again")
    again("teach", "--csv", table, "--model", ndpipe.model)
    assert kinds(again) == kinds(ndpipe)


def test_a_chosen_kind_counts_as_a_change_and_needs_no_labels(ndpipe, library):
    ndpipe("teach", "--kind", "classes", "--head", "pets")
    ndpipe("label", library)
    assert "new head" not in ndpipe("teach", "cat", library / "0000.jpg", "--head", "pets").err
    assert kinds(ndpipe) == {"pets": "classes"}
    ndpipe("teach", "--kind", "tags", "--head", "pets")
    assert [(head["kind"], head["pending"]) for head in ndpipe.status()["heads"]] == [("tags", 3)]


def test_a_head_from_release_0_1_0_has_no_kind_until_one_is_chosen(ndpipe, photos):
    ndpipe("teach", "cat", photos[0])
    change_database(ndpipe, "UPDATE courses SET kind = 0")
    ndpipe("teach", "dog", photos[1])
    assert kinds(ndpipe) == {"custom": None}
    ndpipe("teach", "--kind", "tags")
    assert kinds(ndpipe) == {"custom": "tags"}
    ndpipe("teach", "--undo")
    assert kinds(ndpipe) == {"custom": None}
