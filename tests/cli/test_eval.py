"""Measuring a head, and finding wrong labels, on photos that exist only as features."""

import csv
import io

import pytest
from support.worlds import World

PETS = {"cat": 20, "cow": 20, "dog": 20}


@pytest.fixture
def world(ndpipe):
    return World(ndpipe)


def test_a_class_that_the_head_lacks_scores_nothing(ndpipe, world):
    world.add("beach", 100)
    world.teach({"person": 20})
    ndpipe("train")
    paths = world.add("person", 10)
    table = world.table([(path, label) for path in paths for label in ("person", "skis")])
    result = ndpipe("eval", "--csv", table)
    person, skis = result.rows[0]["classes"]
    figures = ("accuracy", "precision", "recall", "average_precision")
    assert [skis[key] for key in figures] == [0, 0, 0, 0]
    assert (person["accuracy"], person["average_precision"]) == (1, 1)
    assert result.rows[0]["mean_average_precision"] == 0.5
    assert result.rows[0]["mean_recall"] == person["recall"] / 2
    assert "no class 'skis'" in result.err and "go by mean average precision" in result.err
    assert all("skis" in row["missed"] for row in ndpipe("eval", "--csv", table, "--rows").rows)


def test_taught_photos_are_set_apart(ndpipe, world):
    taught = world.teach(PETS)
    ndpipe("train")
    assert "all of these photos were taught" in ndpipe("eval", "--csv", world.table(taught)).err
    others = [*world.rows({"cat": 3}), (*world.add("dog", 1), "cat")]
    assert "taught" not in ndpipe("eval", "--csv", world.table(others)).err

    table = world.table(taught + others)
    result = ndpipe("eval", "--csv", table)
    (whole,) = result.rows
    parts = [whole, whole["taught"], whole["untaught"]]
    assert [(part["photos"], part["accuracy"]) for part in parts] == [
        (64, 63 / 64),
        (60, 1),
        (4, 0.75),
    ]
    assert "60 of the 64 photos were taught" in result.err
    rows = ndpipe("eval", "--csv", table, "--rows", "--top", 2).rows
    assert [row["taught"] for row in rows] == [True] * 60 + [False] * 4
    assert [row["right"] for row in rows] == [True] * 63 + [False]
    assert (rows[-1]["labels"], rows[-1]["missed"]) == (["cat"], ["cat"])
    best, second = rows[-1]["predicted"]
    assert best["name"] == "dog" and best["score"] > second["score"] and not second["given"]
    last = ndpipe("eval", "--csv", table, "--rows", "--format", "table").out.splitlines()[-1]
    assert last.startswith(f"wrong  {others[-1][0]}  is cat; gets") and " dog " in last


def test_any_version_that_has_weights(ndpipe, world):
    world.teach({"cat": 20, "dog": 20})
    ndpipe("train")
    world.teach({"cow": 20})
    ndpipe("train", "--no-publish")
    table = world.table(world.rows(PETS))
    results = [ndpipe("eval", "--csv", table, *more).rows[0] for more in ((), ("--version", 2))]
    assert [(row["version"], round(row["accuracy"], 2)) for row in results] == [(1, 0.67), (2, 1)]
    assert "no version 3" in ndpipe("eval", "--csv", table, "--version", 3, code=1).err
    base = ("--head", "base", "--version", 1)
    assert "no version 1" in ndpipe("eval", "--csv", table, *base, code=1).err
    for _ in range(5):
        ndpipe("train", "--force")
    ndpipe("gc")
    assert "dropped" in ndpipe("eval", "--csv", table, "--version", 2, code=1).err


@pytest.mark.parametrize("kind", ["classes", "tags"])
def test_wrong_labels_come_first_whatever_the_head_has_learned(kind, ndpipe, world):
    assert "no taught labels" in ndpipe("suggest", "--wrong").err
    world.add("beach", 50)
    wrong = [(*world.add("dog", 1), "cat"), (*world.add("cat", 1), "cow")]
    ndpipe("teach", "--csv", world.table(world.rows(PETS) + wrong), "--kind", kind)
    rows = ndpipe("suggest", "--wrong", "--limit", 0).rows
    assert len(rows) == 62
    assert {(row["path"], row["label"], row["suggested"]) for row in rows[:2]} == {
        (*wrong[0], "dog"),
        (*wrong[1], "cat"),
    }
    chances = [row["match"] for row in rows]
    assert chances == sorted(chances, reverse=True) and chances[1] > 0.5 > chances[2]
    assert not any(row["suggested"] for row in rows[2:])

    ndpipe("train")
    after = ndpipe("suggest", "--wrong", "--limit", 5).rows
    assert [(row["path"], row["match"]) for row in after] == [
        (row["path"], row["match"]) for row in rows[:5]
    ]


def test_a_photo_does_not_vouch_for_itself(ndpipe, world):
    """Were it in its own mean, a label with one example would fit perfectly."""
    (path,) = world.add("dog", 1)
    ndpipe("teach", "--csv", world.table([*world.rows(PETS), (path, "=dgo")]))
    worst = ndpipe("suggest", "--wrong", "--limit", 1, "--format", "csv").out
    (row,) = csv.DictReader(io.StringIO(worst))
    assert (row["path"], row["label"], row["suggested"]) == (path, "'=dgo", "dog")

    file = ndpipe.state.parent / "worst.csv"
    file.write_text(worst)
    ndpipe("teach", "--remove", "--csv", file)
    assert ndpipe("suggest", "--wrong").rows[0]["match"] < 0.5


def test_one_tag_is_judged_against_the_library_and_so_are_negative_labels(ndpipe, world):
    others = [path for kind in ("beach", "cow", "owl") for path in world.add(kind, 40)]
    *dogs, denied = world.add("dog", 21)
    ndpipe("teach", "dog", *dogs, others[0])
    ndpipe("teach", "dog", denied, *others[40:50], "--not")
    ndpipe("teach", "unknown", others[-1], "--not")
    result = ndpipe("suggest", "--wrong")
    assert {(row["path"], row["negative"], row["suggested"]) for row in result.rows[:2]} == {
        (others[0], False, None),
        (denied, True, "dog"),
    }
    assert "1 label was not judged" in result.err


def test_tags_that_are_alike_are_told_apart_in_a_library_of_other_things(ndpipe, world):
    for kind in ("beach", "car", "owl", "tree"):
        world.add(kind, 150)
    breeds = {name: world.add(f"dog+dog+{name}", 20) for name in ("pug", "collie")}
    rows = [(path, name) for name, paths in breeds.items() for path in paths]
    ndpipe("teach", "--csv", world.table([(rows[0][0], "collie"), *rows[1:]]), "--kind", "tags")
    worst = ndpipe("suggest", "--wrong").rows[0]
    assert (worst["path"], worst["suggested"]) == (rows[0][0], "pug") and worst["match"] > 0.5


def test_other_tags_of_a_photo_are_no_rivals(ndpipe, world):
    world.add("beach", 50)
    taught = world.teach({"dog": 30, "ball": 10, "dog+ball": 10}, "--kind", "tags")
    both = {path for path, _ in taught[40:]}
    rows = ndpipe("suggest", "--wrong", "--limit", 0).rows
    assert len(rows) == 60 and rows[0]["match"] < 0.5
    assert not any(row["suggested"] for row in rows if row["path"] in both)


@pytest.mark.long
def test_the_work_is_bounded(ndpipe, world):
    """100,000 examples times 5,000 labels is too much, so only the worst meet every label."""
    names = [f"label{n}" for n in range(5000)]
    paths = world.store([row for name in names for row in world.draw(name, 20)])
    rows = [(path, names[n // 20]) for n, path in enumerate(paths)]
    wrong = {path: names[n] for n, path in enumerate(paths[50::1000])}
    ndpipe("teach", "--csv", world.table((dict(rows) | wrong).items()))
    result = ndpipe("suggest", "--wrong", "--limit", 0, "--top", 1)
    assert len(result.rows) == 2**33 // (5000 * 32) and "left out" in result.err
    assert len(set(result.paths[:100]) & set(wrong)) >= 95
